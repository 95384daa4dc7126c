"""Options, test sets, timing and Markdown tables that the benchmarks share."""

import argparse
import subprocess
import sys
import timeit
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from workers import REPOSITORY_ROOT, SETUP_HINT, WorkerError

from facedetect import Evaluation, FacedetectError, read_picture
from facedetect.datasets import Photo, read_photos
from facedetect.io.discovery import find_images
from facedetect.io.output_transaction import OutputTransaction
from facedetect.visualization.plots import require_matplotlib, save_figure

TEST_DATA_DIRECTORY = REPOSITORY_ROOT.parent / "shared" / "data"  # FDDB and the other small sets
TRAINING_DATA_DIRECTORY = REPOSITORY_ROOT.parent / "data"  # also holds YuNet's weights
FACEDETECT_COMMAND = str(Path(sys.executable).with_name("facedetect"))

_SCORE_BIN_EDGES = (0, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99, np.inf)
# A child's peak memory starts at its parent's, so a small intermediate process measures it.
_MEASURE_SCRIPT = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
"""


class TestSet(NamedTuple):
    """A labeled set, and the settings at which detectors are compared on it."""

    title: str
    annotation_pattern: str  # a glob, relative to the data directory
    min_size: int  # pixels
    false_positive_count: int

    def read_annotations(self, data_directory: Path) -> list[Photo]:
        """Return the labels of every image in the set."""
        paths = sorted(data_directory.glob(self.annotation_pattern))
        if not paths:
            pattern = data_directory / self.annotation_pattern
            raise FacedetectError(f"{pattern}: no such file; check --data. {SETUP_HINT}")
        return [annotation for path in paths for annotation in read_photos(path)]


FDDB = TestSet("FDDB folds 1–5", "fddb/folds/FDDB-fold-0[1-5]-ellipseList.txt", 24, 142)
CMU_MIT = TestSet("CMU+MIT", "cmu_mit/boxes.json", 16, 50)


class ResourceUsage(NamedTuple):
    """What one run of a command used."""

    wall_seconds: float
    cpu_seconds: float
    peak_megabytes: float  # of the largest process


def run_benchmark(main: Callable[[], None]) -> None:
    """Call `main`, and exit with a one-line message if an input or a peer is missing."""
    try:
        main()
    except (FacedetectError, WorkerError) as error:
        sys.exit(str(error))


def make_parser(
    description: str | None,
    data_directory: Path = TEST_DATA_DIRECTORY,
    models: Sequence[str] = ("default", "fast"),
) -> argparse.ArgumentParser:
    """Return a parser with --data, and with --model unless `models`, its default, is empty."""
    parser = argparse.ArgumentParser(
        description=description,
        epilog=SETUP_HINT,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "--data",
        type=Path,
        default=data_directory,
        help="the directory of the data sets (%(default)s)",
    )
    if models:
        parser.add_argument(
            "--model", dest="models", nargs="*", default=models, metavar="NAME|PATH"
        )
    return parser


def add_every_option(parser: argparse.ArgumentParser) -> None:
    """Add --every, which subsamples the images."""
    parser.add_argument("--every", type=int, default=1, metavar="N", help="use every Nth image")


def add_plot_options(parser: argparse.ArgumentParser) -> None:
    """Add --plot and --overwrite, which `check_plot_path` and `save_plot` read."""
    parser.add_argument("--plot", type=Path, metavar="FILE", help="save the curves as an image")
    parser.add_argument("--overwrite", action="store_true", help="replace an existing --plot file")


def check_plot_path(args: argparse.Namespace) -> None:
    """Raise FacedetectError unless --plot may be written. Call it before measuring."""
    if args.plot:
        require_matplotlib()
        OutputTransaction(overwrite=args.overwrite).check_path(args.plot)


@contextmanager
def save_plot(args: argparse.Namespace, **layout: Any) -> Iterator[list[Any]]:
    """Yield the axes of a figure with the `layout` of `save_figure`, and save it to --plot."""
    with (
        OutputTransaction(overwrite=args.overwrite) as transaction,
        save_figure(args.plot, transaction, **layout) as panels,
    ):
        yield panels


def measure_seconds(function: Callable[[], object], repeat_count: int = 3) -> float:
    """Return the wall time of the fastest of `repeat_count` calls."""
    return min(timeit.repeat(function, number=1, repeat=repeat_count))


def measure_command(*command: object, repeat_count: int = 1, **options: Any) -> ResourceUsage:
    """Return the usage of the fastest run of `command`. `options` are those of `subprocess`."""
    arguments = [sys.executable, "-c", _MEASURE_SCRIPT, *map(str, command)]
    outputs = (subprocess.check_output(arguments, **options) for _ in range(repeat_count))
    return min(ResourceUsage(*map(float, output.split())) for output in outputs)


def read_pixels(path: Path) -> np.ndarray:
    """Return an image as uint8: (height, width) if it is gray, and otherwise RGB."""
    image = read_picture(path)
    return np.array(image if image.mode in ("L", "RGB") else image.convert("RGB"))


def read_image_sample(directory: Path, every: int = 1) -> list[Image.Image]:
    """Return one in `30 * every` of the images in `directory`, as RGB."""
    paths = list(find_images(directory))[5 :: 30 * every]
    return [Image.open(path).convert("RGB") for path in paths]


def convert_to_arrays(
    images: Iterable[Image.Image], mode: str, size: tuple[int, int] | None
) -> list[np.ndarray]:
    """Return `images` in a Pillow `mode`, resized to the (width, height) `size` if one is given."""
    resized = (image.resize(size or image.size, Image.Resampling.BILINEAR) for image in images)
    return [np.array(image.convert(mode)) for image in resized]


def make_mosaic(tiles: list[np.ndarray], width: int, height: int) -> np.ndarray:
    """Return an image that repeats `tiles`, which have one shape, in row-major order."""
    tile_height, tile_width = tiles[0].shape[:2]
    grid_shape = -(-height // tile_height), -(-width // tile_width)
    grid = np.resize(np.array(tiles), (*grid_shape, *tiles[0].shape))
    return np.vstack([np.hstack(row) for row in grid])[:height, :width].copy()


def format_model_name(model: str) -> str:
    """Return a model's name or file stem as Markdown code."""
    return f"`{Path(model).stem}`"


def format_mean(values: np.ndarray, format_spec: str = ".3f") -> str:
    """Return the formatted mean, or "-" if there are no values."""
    return format(values.mean(), format_spec) if len(values) else "-"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, each row as soon as it is available."""
    print()
    for row in chain([header, ["---"] * len(header)], rows):
        print("|", " | ".join(map(str, row)), "|", flush=True)


def make_bin_masks(values: np.ndarray, edges: Sequence[float]) -> dict[str, np.ndarray]:
    """Return a mask of `values` for each half-open interval between `edges`, keyed by its label."""
    return {
        f"{low:g}–{high:g}" if high < np.inf else f"from {low:g}": (low <= values) & (values < high)
        for low, high in pairwise(edges)
    }


def print_calibration(set_title: str, evaluations: Mapping[str, Evaluation]) -> None:
    """Print the precision in each score interval, for the detectors that key `evaluations`."""
    header = [f"Score on {set_title}"]
    rows: dict[str, list[str]] = {}
    for title, evaluation in evaluations.items():
        header += [f"{title}: boxes", "Precision"]
        true_scores = evaluation.objects.scores[np.isfinite(evaluation.objects.scores)]
        scores = np.concatenate([true_scores, evaluation.false_detections.scores])
        is_face = np.arange(len(scores)) < len(true_scores)
        for label, mask in make_bin_masks(scores, _SCORE_BIN_EDGES).items():
            rows.setdefault(label, [label]).extend([f"{mask.sum():,}", format_mean(is_face[mask])])
    print_table(header, rows.values())
