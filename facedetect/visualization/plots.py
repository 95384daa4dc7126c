"""Creating and encoding figures with matplotlib, an optional dependency."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure  # not pyplot, which would look for a display

from facedetect.errors import FacedetectError
from facedetect.io.output_transaction import OutputTransaction
from facedetect.io.paths import StrPath

_DOTS_PER_INCH = 90


def require_matplotlib() -> None:
    """Raise FacedetectError unless matplotlib is installed."""
    if not find_spec("matplotlib"):
        raise FacedetectError("plots need matplotlib: pip install matplotlib")


def make_figure(
    *, rows: int = 1, columns: int = 1, panel_inches: tuple[float, float] = (5, 3.6)
) -> Figure:
    """Return a figure with a grid of axes, each of (width, height) `panel_inches`.

    Its `axes` attribute lists them in row-major order.
    """
    require_matplotlib()
    panel_width, panel_height = panel_inches
    figure = Figure((panel_width * columns, panel_height * rows), layout="constrained")
    figure.subplots(rows, columns)
    return figure


def use_integer_x_ticks(axes: Axes) -> None:
    """Restrict the ticks of the x axis to integers."""
    axes.locator_params(axis="x", integer=True)


def encode_figure(figure: Figure) -> bytes:
    """Return `figure` as a PNG file."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=_DOTS_PER_INCH)
    return buffer.getvalue()


@contextmanager
def save_figure(
    path: StrPath, transaction: OutputTransaction, **layout: Any
) -> Iterator[list[Axes]]:
    """Yield the axes of `make_figure(**layout)`, and save it to `path` when the block ends."""
    figure = make_figure(**layout)
    yield figure.axes
    with transaction.open_temporary(path) as temporary_path:
        figure.savefig(temporary_path, dpi=_DOTS_PER_INCH)
