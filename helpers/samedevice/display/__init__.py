"""Pictures, tables and controls for notebooks.

Everything stays readable in light and dark themes and in a notebook that is not yet trusted.
"""

from ._device_map import plot_placements
from ._lanes import plot_lanes, plot_strips
from ._plots import picture, plot_bars, plot_images, plot_lines
from ._tables import attempt, table
from ._timeline import plot_trace
from ._widgets import explore, progress

__all__ = [
    "attempt",
    "explore",
    "picture",
    "plot_bars",
    "plot_images",
    "plot_lanes",
    "plot_lines",
    "plot_placements",
    "plot_strips",
    "plot_trace",
    "progress",
    "table",
]
