"""What the plots share: colours, axes, and users' text as plain text."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.legend import Legend
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter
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


def colours(positions: NDArray) -> NDArray:
    """As RGBA, along a new last axis."""
    return to_rgba_array(COLOURS)[positions % len(COLOURS)]


def look(position: int) -> dict[str, Any]:
    """A colour and a marker. The pair repeats only after 144 groups."""
    return {"color": colour(position), "marker": MARKERS[position % len(MARKERS)]}


def dots(count: int) -> dict[str, Any]:
    """Many points are drawn smaller and fainter, and as pixels even in a PDF."""
    size = float(np.clip(900 / np.sqrt(count + 1) - 8, 5, 26))
    return {"s": size, "alpha": 0.85 if count < 1000 else 0.55, "linewidths": 0, "rasterized": count > 2000}


def sample_rows(count: int, most: int = MOST_POINTS) -> NDArray:
    """The positions of at most `most` rows, in order. The random choice is the same every time."""
    return np.sort(np.random.default_rng(0).choice(count, min(count, most), replace=False))


def as_label(value: Any, longest: int = 40) -> str:
    """A label on one line, with control characters spelled out."""
    text = spelled_out(str(value).removesuffix(" 00:00:00"))
    return text if len(text) <= longest else f"{text[: longest - 1]}…"


def prepare(ax: Axes | None, title: str, x: Any, y: Any) -> Axes:
    """The given axes or new ones, with a title and the names of x and y."""
    if ax is None:
        import matplotlib.pyplot as plt

        _, ax = plt.subplots(figsize=SIZE, layout="constrained")
    ax.set_title(as_label(title, 70), loc="left", fontsize="medium", fontweight="bold", **PLAIN)
    ax.set_xlabel(as_label(x, 60), **PLAIN)
    ax.set_ylabel(as_label(y, 50), **PLAIN)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def whole_ticks(axis: Any) -> None:
    axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def heat_map(ax: Axes, shares: NDArray, label: str) -> None:
    ax.figure.colorbar(ax.imshow(shares, cmap="Blues", vmin=0, vmax=1), ax=ax, label=label)
    ax.spines[["top", "right"]].set_visible(True)


def plain_numbers(axis: Any) -> None:
    """1,000 in place of a power of ten on a logarithmic axis."""
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
    low, high = axis.get_view_interval()
    is_narrow = low > 0 and high < 8 * low
    axis.set_minor_formatter(axis.get_major_formatter() if is_narrow else NullFormatter())


def scatter_groups(ax: Axes, x: Any, y: Any, groups: NDArray, names: Sequence[Any]) -> list[tuple[Any, Any]]:
    """Draw each group's points in its colour and marker, and return the entries of their legend."""
    return [
        (ax.scatter(x[groups == k], y[groups == k], **look(k), **dots(len(groups))), name)
        for k, name in enumerate(names)
    ]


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
        text.set(text=as_label(label), **PLAIN)
    for handle in box.legend_handles:
        if handle is not None and hasattr(handle, "set_sizes"):
            handle.set(sizes=[28], alpha=1)
    if title is not None:
        box.set_title(as_label(title, 30))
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
        text = as_label(name, 24)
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
    options: dict[str, Any] = {"ha": "right" if dx < 0 else "left", "va": "center", "fontsize": 8} | PLAIN
    ax.annotate(text, point, (dx, dy), textcoords="offset points", arrowprops=line if dy else None, **options)
