"""What the plots share: colours, axes, and users' text as plain text."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.legend import Legend
from matplotlib.ticker import FuncFormatter, NullFormatter
from numpy.typing import NDArray

from bmmjax._runtime.wording import spelled_out

# Okabe and Ito's palette, with the pairs that are easiest to tell apart first and a darker yellow. Further
# groups take colours from Paul Tol's.
COLOURS = (
    *("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000", "#C9BC1F"),
    *("#332288", "#882255", "#44BB99", "#777777", "#EE8866", "#225522", "#AA4499", "#99DDFF"),
)
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*", "<")
LINES = ("--", ":", "-.", (0, (6, 1, 1, 1, 1, 1)), (0, (8, 3)))
GREY, LIGHT_GREY, DARK_GREY = "#8C8C8C", "#D0D0D0", "#333333"
SIZE = (6.0, 4.4)
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
MOST_POINTS = 10_000
_MOST_ENTRIES = 16


def colour(position: int) -> str:
    return COLOURS[position % len(COLOURS)]


def look(position: int) -> dict[str, Any]:
    """A colour and a marker. The pair repeats only after 144 groups."""
    return {"color": colour(position), "marker": MARKERS[position % len(MARKERS)]}


def dots(count: int) -> dict[str, Any]:
    """Many points are drawn smaller and fainter, and as pixels even in a PDF."""
    size = float(np.clip(900 / np.sqrt(count + 1) - 8, 5, 26))
    return {"s": size, "alpha": 0.85 if count < 1000 else 0.55, "linewidths": 0, "rasterized": count > 2000}


def some_of(count: int, most: int = MOST_POINTS) -> NDArray:
    """All positions or, of too many, always the same random ones."""
    return np.sort(np.random.default_rng(0).choice(count, min(count, most), replace=False))


def shown(value: Any, longest: int = 40) -> str:
    """A label on one line, with control characters spelled out."""
    text = spelled_out(str(value).removesuffix(" 00:00:00"))
    return text if len(text) <= longest else f"{text[: longest - 1]}…"


def prepare(ax: Axes | None, title: str, x: Any, y: Any) -> Axes:
    if ax is None:
        import matplotlib.pyplot as plt

        _, ax = plt.subplots(figsize=SIZE, layout="constrained")
    ax.set_title(shown(title, 70), loc="left", fontsize="medium", fontweight="bold", **PLAIN)
    ax.set_xlabel(shown(x, 60), **PLAIN)
    ax.set_ylabel(shown(y, 50), **PLAIN)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def plain_numbers(axis: Any) -> None:
    """1,000 in place of a power of ten on a logarithmic axis."""
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
    low, high = axis.get_view_interval()
    is_narrow = low > 0 and high < 8 * low
    axis.set_minor_formatter(axis.get_major_formatter() if is_narrow else NullFormatter())


def legend(ax: Axes, entries: Sequence[tuple[Any, Any]], title: Any = None, beside: bool = False) -> Legend:
    """A legend of (artist, label) pairs, inside the axes or `beside` them."""
    if len(entries) > _MOST_ENTRIES:
        title = f"{title or ''} ({_MOST_ENTRIES} of {len(entries)})".strip()
    handles, labels = zip(*entries[:_MOST_ENTRIES], strict=True)
    place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if beside else {"loc": "best"}
    # The labels are set afterwards, since matplotlib would hide those that begin with an underscore.
    box = ax.legend(
        handles, ["-"] * len(labels), fontsize="small", edgecolor="none", alignment="left", **place
    )
    for text, label in zip(box.get_texts(), labels, strict=True):
        text.set(text=shown(label), **PLAIN)
    for handle in box.legend_handles:
        if handle is not None and hasattr(handle, "set_sizes"):
            handle.set(sizes=[28], alpha=1)
    if title is not None:
        box.set_title(shown(title, 30))
        box.get_title().set(size="small", **PLAIN)
    return box


def name_points(
    ax: Axes, x: NDArray, y: NDArray, names: Sequence[Any], sides: tuple[int, ...] = (1, -1)
) -> None:
    """Name the first points, each in the nearest place that is free of points and names, if there is one."""
    ax.autoscale_view()
    to_points = 72 / ax.figure.dpi
    corner, (width, height) = np.reshape(ax.bbox.bounds, (2, 2)) * to_points
    spots = ax.transData.transform(np.column_stack([x, y])) * to_points - corner
    taken = [(left - 2, bottom - 2, left + 2, bottom + 2) for left, bottom in spots]
    reaches = [(5, 0), *((dx, dy) for dy in (10, -10, 20, -20, 30) for dx in (5, 16, 28))]
    offsets = [(side * dx, dy) for dx, dy in reaches for side in sides]
    for number, name in enumerate(names):
        text = shown(name, 24)
        length = 3 + sum(8 if char in "mwMW" or char > "\u2e80" else 5 for char in text)
        for dx, dy in offsets:
            left, bottom = spots[number] + (dx - length * (dx < 0), dy - 5)
            right, top = left + length, bottom + 10
            is_free = not any(left < c and a < right and bottom < d and b < top for a, b, c, d in taken)
            if is_free and left > 0 and right < width and bottom > 0 and top < height:
                taken.append((left, bottom, right, top))
                _write_name(ax, text, (x[number], y[number]), dx, dy)
                break


def _write_name(ax: Axes, text: str, point: tuple[float, float], dx: int, dy: int) -> None:
    line = {"arrowstyle": "-", "color": GREY, "linewidth": 0.5, "shrinkA": 0, "relpos": (int(dx < 0), 0.5)}
    place: dict[str, Any] = {
        "ha": "right" if dx < 0 else "left",
        "va": "center",
        "textcoords": "offset points",
    }
    ax.annotate(text, point, (dx, dy), fontsize=8, arrowprops=line if dy else None, **place, **PLAIN)
