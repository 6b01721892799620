"""Plots side by side in a file, for the command line."""

import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bmmjax._runtime.atomic_files import replacing
from bmmjax.plots.style import SIZE

# matplotlib's own font has no Chinese, Japanese or Korean.
_WIDE_FONTS = ("Noto Sans CJK JP", "Microsoft YaHei", "Malgun Gothic", "Hiragino Sans", "Arial Unicode MS")


def write_figure(path: Path, panels: Sequence[Callable[[Axes], Any]]) -> None:
    """Each panel draws on the axes that it is given. The name's ending is the format."""
    installed, kind = set(font_manager.get_font_names()), path.suffix.lower()[1:]
    fonts = ["sans-serif", *(name for name in _WIDE_FONTS if name in installed)]
    rows = 1 if len(panels) <= 3 else 2
    columns = -(-len(panels) // rows)
    with (
        matplotlib.rc_context({"font.family": fonts, "svg.fonttype": "none"}),
        warnings.catch_warnings(record=True) as caught,
        replacing(path) as temporary,
    ):
        warnings.filterwarnings("always", "Glyph|Matplotlib currently does not support")
        figure = Figure((SIZE[0] * columns, SIZE[1] * rows), layout="constrained")
        for number, draw in enumerate(panels, start=1):
            draw(figure.add_subplot(rows, columns, number))
        figure.savefig(temporary, format=kind, dpi=150)
    others = [w for w in caught if not str(w.message).startswith(("Glyph", "Matplotlib currently"))]
    for warning in others:
        warnings.warn(warning.message, stacklevel=2)
    if len(others) < len(caught) and kind != "svg":
        warnings.warn(f"No installed font has all the letters of {path}. An .svg keeps them.", stacklevel=2)
