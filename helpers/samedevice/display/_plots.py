"""Plots that carry alt text."""

import base64
import io
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from itertools import cycle
from typing import Any

import torch

from .._extras import needs

with needs("course"):
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's colours, which most colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#000000", "#e69f00")
_DASHES = ("-", "--", "-.", ":")
_MARKERS = "os^Dv"
_PIXELS_PER_INCH = 96
_SHARPNESS = 1.5


@dataclass(frozen=True)
class Picture:
    """A PNG image and its description."""

    png: bytes
    alt: str
    width: int

    def __repr__(self) -> str:
        return f"Picture: {self.alt}"

    def _repr_html_(self) -> str:
        # JupyterLab gives a plain PNG output no alt text, and hides SVG until it is trusted.
        data = base64.b64encode(self.png).decode()
        return (
            f'<img src="data:image/png;base64,{data}" alt="{escape(self.alt)}" '
            f'width="{self.width}" style="max-width:100%;border-radius:6px">'
        )


def picture(figure: Figure, *, alt: str) -> Picture:
    """Turn any Matplotlib figure into a picture. `alt` says what a reader should see in it."""
    if not alt.strip():
        raise ValueError("alt is empty: say in a sentence what the picture shows.")
    png = io.BytesIO()
    # An opaque background keeps dark text readable in a dark theme.
    figure.savefig(png, format="png", dpi=_PIXELS_PER_INCH * _SHARPNESS, facecolor="white")
    return Picture(png.getvalue(), alt, round(figure.get_figwidth() * _PIXELS_PER_INCH))


def new_figure(width: float, height: float) -> Figure:
    """A figure of that size in inches, unknown to pyplot so that no notebook shows it twice."""
    figure = Figure(figsize=(width, height))
    figure.set_layout_engine("constrained", w_pad=0.08, h_pad=0.08)
    return figure


def plot_lines(
    lines: Mapping[str, Iterable[Any]],
    *,
    xlabel: str,
    ylabel: str,
    alt: str,
    x: Iterable[Any] | None = None,
    title: str = "",
    levels: Mapping[str, float] | None = None,
    ylim: tuple[float, float] | None = None,
    log_y: bool = False,
) -> Picture:
    """Draw named curves, each with its own colour, dashes and marker.

    `x` defaults to 1, 2, 3, ... `levels` adds named horizontal lines, such as chance or a limit.
    """
    figure = new_figure(7.2, 3.4)
    axes = _labelled_axes(figure, xlabel, ylabel, title)
    shared_x = None if x is None else [float(value) for value in x]
    styles = zip(cycle(_COLOURS), cycle(_DASHES), cycle(_MARKERS))
    for (name, line), (colour, dashes, marker) in zip(lines.items(), styles, strict=False):
        y = [_number(value) for value in line]
        axes.plot(
            range(1, len(y) + 1) if shared_x is None else shared_x,
            y,
            label=name,
            color=colour,
            linestyle=dashes,
            marker=marker,
            markersize=4,
            markevery=max(1, len(y) // 12),
        )
    for name, level in (levels or {}).items():
        axes.axhline(level, color="#555555", linewidth=1, linestyle=":")
        axes.text(1.01, level, name, transform=axes.get_yaxis_transform(), va="center")
    if shared_x is None or all(value.is_integer() for value in shared_x):
        axes.locator_params(axis="x", integer=True)
    if log_y:
        axes.set_yscale("log")
    if ylim is not None:
        axes.set_ylim(ylim)
    axes.grid(alpha=0.25)
    figure.legend(loc="outside lower center", ncols=min(len(lines), 3), frameon=False)
    return picture(figure, alt=alt)


def plot_bars(
    bars: Mapping[str, Any], *, xlabel: str, ylabel: str, alt: str, title: str = ""
) -> Picture:
    """Draw one horizontal bar a name, with its value written beside it."""
    figure = new_figure(7.2, 1.1 + 0.36 * len(bars))
    axes = _labelled_axes(figure, xlabel, ylabel, title)
    values = [_number(value) for value in bars.values()]
    drawn = axes.barh(list(bars), values, color=_COLOURS[0], height=0.65)
    labels = [f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}" for value in values]
    axes.bar_label(drawn, labels, padding=4)
    axes.margins(x=0.12)
    axes.invert_yaxis()
    return picture(figure, alt=alt)


def plot_images(
    images: Iterable[torch.Tensor], titles: Sequence[object], *, alt: str, columns: int = 10
) -> Picture:
    """Draw 2-D tensors in grey on one shared scale, each under its title. Darker is larger."""
    pixels = [image.detach().cpu().float() for image in images]
    if not pixels or len(pixels) != len(titles) or any(image.dim() != 2 for image in pixels):
        raise ValueError(
            "plot_images needs one or more 2-D tensors and a title for each, but got shapes "
            f"{[tuple(image.shape) for image in pixels]} and {len(titles)} titles."
        )
    values = torch.cat([image.flatten() for image in pixels]).nan_to_num(0, 0, 0)
    low, high = values.min().item(), values.max().item()
    columns = min(columns, len(pixels))
    rows = math.ceil(len(pixels) / columns)
    side = min(7.2 / columns, 2.0)
    figure = new_figure(side * columns, (side + 0.3) * rows)
    for place, (image, title) in enumerate(zip(pixels, titles, strict=True), start=1):
        axes = figure.add_subplot(rows, columns, place, xticks=[], yticks=[])
        axes.imshow(image.tolist(), cmap="gray_r", vmin=low, vmax=high)
        axes.set_title(str(title), fontsize=10)
    return picture(figure, alt=alt)


def _labelled_axes(figure: Figure, xlabel: str, ylabel: str, title: str) -> Axes:
    axes = figure.add_subplot(xlabel=xlabel, ylabel=ylabel)
    axes.set_title(title, loc="left", fontsize=11, fontweight="bold")
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _number(value: Any) -> float:
    return float(value.detach() if isinstance(value, torch.Tensor) else value)
