"""Drawings made of named rows: who does what when, and strips of small images."""

from collections.abc import Mapping, Sequence

import torch

from .._extras import needs
from ._plots import Picture, new_figure, picture

with needs("course"):
    from matplotlib.axes import Axes

Lane = Sequence[tuple[str, float]]

_BUSY = {"facecolor": "#d3e7f5", "edgecolor": "#0072b2"}
_IDLE = {"facecolor": "#fbe9dc", "edgecolor": "#d55e00", "linestyle": "--"}


def plot_lanes(panels: Mapping[str, Mapping[str, Lane]], *, alt: str) -> Picture:
    """Sketch who does what in which order, one panel under another.

    A lane is a list of `(label, length)`, laid end to end. An empty label leaves a gap, and one
    in brackets, such as "(waits)", is drawn as time lost.
    """
    if not panels or not all(panels.values()):
        raise ValueError('plot_lanes needs a dict such as {"title": {"GPU": [("forward", 2)]}}.')
    heights = [len(lanes) for lanes in panels.values()]
    figure = new_figure(7.2, 0.4 + 0.45 * len(panels) + 0.5 * sum(heights))
    grid = figure.subplots(len(panels), sharex=True, squeeze=False, height_ratios=heights)
    for axes, (title, lanes) in zip(grid[:, 0], panels.items(), strict=True):
        for row, lane in enumerate(lanes.values()):
            _draw_lane(axes, row, lane)
        axes.set_title(title, loc="left", fontsize=11, fontweight="bold")
        axes.set_yticks(range(len(lanes)), list(lanes))
        axes.set(xticks=[], ylim=(len(lanes) - 0.5, -0.5), frame_on=False, xmargin=0.01)
        axes.use_sticky_edges = False
        axes.tick_params(length=0)
    grid[-1, 0].set_xlabel("order of events →   (a sketch, not a measurement)")
    return picture(figure, alt=alt)


def _draw_lane(axes: Axes, row: int, lane: Lane) -> None:
    start = 0.0
    for label, length in lane:
        if label:
            style = _IDLE if label.startswith("(") else _BUSY
            axes.barh(row, length, left=start, height=0.84, **style)  # type: ignore[arg-type]
            axes.text(start + length / 2, row, label, ha="center", va="center", fontsize=8.5)
        start += length


def plot_strips(strips: Mapping[str, torch.Tensor], *, xlabel: str, alt: str) -> Picture:
    """Draw each `[count, height, width]` tensor as a row of numbered images. Darker is larger.

    Each strip has its own scale, from 0 to its largest value.
    """
    shapes = {tuple(strip.shape) for strip in strips.values()}
    if len(shapes) != 1 or len(shape := next(iter(shapes))) != 3 or 0 in shape:
        raise ValueError(
            "plot_strips needs tensors of one shape [count, height, width], but got "
            f"{shapes or 'none'}."
        )
    count = shape[0]
    figure = new_figure(7.2, 0.6 + min(4.8 / count, 1.0) * 1.1 * len(strips))
    grid = figure.subplots(len(strips), sharex=True, squeeze=False)
    for axes, (name, strip) in zip(grid[:, 0], strips.items(), strict=True):
        pixels = torch.cat(list(strip.detach().cpu().float()), dim=1)
        darkest = pixels.max().item() or 1
        extent = (-0.5, count - 0.5, 0, shape[1] / shape[2])
        axes.imshow(pixels.tolist(), cmap="gray_r", vmin=0, vmax=darkest, extent=extent)
        for image in range(1, count):
            axes.axvline(image - 0.5, color="#999999", linewidth=0.6)
        axes.set_ylabel(name, rotation=0, ha="right", va="center")
        axes.set(xticks=range(count), yticks=[])
        axes.tick_params(length=0)
    grid[-1, 0].set_xlabel(xlabel)
    return picture(figure, alt=alt)
