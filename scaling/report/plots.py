"""Saves plots as PNG, SVG and PDF, all in one style. A plot is drawn only if what it shows has changed."""

import contextlib
import io
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure

from scaling.analysis.curves.summary import Summary
from scaling.record.serial import write_atomically
from scaling.report import plot_cache
from scaling.report.curve_plots import COLOURS, GREY, MARKERS, count_axis, draw
from scaling.report.fonts import cover_letters

__all__ = ["COLOURS", "GREY", "MARKERS", "count_axis", "draw"]  # Other charts are made with these too.

NAMES = ("throughput", "speedup", "efficiency", "epoch_time")
FORMATS = ("png", "svg")
UNDATED = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}  # metadata that keeps the date out of a file
STYLE: dict[Any, Any] = {
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "legend.fontsize": 9,
    "text.parse_math": False,  # a user's "$" is a dollar sign
    "text.usetex": False,
    "pdf.fonttype": 42,  # many who take applications refuse Type 3 fonts
    "svg.hashsalt": "scaling",  # the same figures give the same file
}


def save_plots(summary: Summary, folder: Path) -> None:
    """Write the plots of throughput, speedup, efficiency and time per epoch into `folder`."""
    # Plots are cached by their inputs, so pass on only the parts of the summary that they show.
    shown = Summary(summary.curves, published=summary.published)
    for name in NAMES:
        suffixes = FORMATS if name == "epoch_time" else (*FORMATS, "pdf")
        save(folder, name, suffixes, draw, shown, name)


def save(
    folder: Path, name: str, suffixes: Sequence[str], make_figure: Callable[..., Figure | None], *inputs: Any
) -> None:
    """Write the plot `make_figure(*inputs)` to `folder/name.suffix` for each suffix.

    If `make_figure` returns None, there is nothing to show, and those files are deleted.
    """
    images = images_of(folder, name, suffixes, make_figure, *inputs)
    if not images:
        delete(folder, name, suffixes)
    for suffix, image in images.items():
        write_atomically(folder / f"{name}.{suffix}", image)  # two jobs may end at once


def delete(folder: Path, name: str, suffixes: Sequence[str]) -> None:
    """Delete the files `folder/name.suffix` of a plot that no longer has anything to show."""
    for suffix in suffixes:
        (folder / f"{name}.{suffix}").unlink(missing_ok=True)


def images_of(
    folder: Path, name: str, suffixes: Sequence[str], make_figure: Callable[..., Figure | None], *inputs: Any
) -> dict[str, bytes]:
    """Return the images of the plot `make_figure(*inputs)` by suffix, or {} if `make_figure` returns None.

    The images are cached in `folder` under `name`, and drawn again only when the inputs or the code have changed. So
    `make_figure` must get all its data from its arguments, whether they are in `inputs` or bound to it already.
    """
    fingerprint = plot_cache.fingerprint_of([make_figure, inputs])
    cached = {suffix: plot_cache.load(folder, name, fingerprint, suffix) for suffix in suffixes}
    images = {suffix: image for suffix, image in cached.items() if image}
    missing = [suffix for suffix in suffixes if suffix not in images]
    if not missing:
        return images
    with style():
        figure = make_figure(*inputs)
        if figure is None:
            return {}
        for suffix in missing:
            images[suffix] = render(figure, suffix)
            plot_cache.keep(folder, name, fingerprint, suffix, images[suffix])
    return images


@contextlib.contextmanager
def style() -> Iterator[None]:
    """Apply our matplotlib style for the length of the block.

    matplotlib's warnings about letters that a font lacks are silenced, since `cover_letters` gives one for them all.
    """
    with mpl.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def render(figure: Figure, suffix: str) -> bytes:
    """Return a figure as the bytes of a "png", "svg" or "pdf" file."""
    image = io.BytesIO()
    cover_letters(figure)
    figure.savefig(image, format=suffix, dpi=300, bbox_inches="tight", metadata=UNDATED.get(suffix))
    return image.getvalue()
