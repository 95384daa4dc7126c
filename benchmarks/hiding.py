"""What `--blur` hides, and what else it blurs, at default settings, compared with deface.

    python benchmarks/hiding.py --deface .venv-onnxruntime/bin/python --cache peers.sqlite

Each tool searches the image, and applies its blur to a test pattern of the same size: a
checkerboard of single black and white pixels. The remaining contrast shows how strongly each pixel
is blurred. A face is hidden when 90% of the ellipse over its central 70% has lost 90% of its
contrast. Excess is the fraction of the image that has lost 10%, outside the faces' boxes
enlarged by 60% on each side.

The videos have no labels, so theirs are model-labelled: a clear face is one of 32 px or more that
YuNet scores 0.9, and excess is measured outside all boxes that it scores 0.5.
"""

import argparse
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import views
from common import (
    FDDB,
    TEST_DATA_DIRECTORY,
    TRAINING_DATA_DIRECTORY,
    add_every_option,
    format_mean,
    format_model_name,
    make_parser,
    print_table,
    read_pixels,
    run_benchmark,
)
from detectors import add_peer_options, convert_to_bgr, make_cached_yunet
from held_out import MASK_LABELS, MAX_THUMBNAIL_SIZE, read_held_out_backgrounds, select_held_out
from peer_cache import cache_results
from workers import Worker

from facedetect import Face, hide_faces
from facedetect.anonymization.high_recall import HighRecallDetector, make_high_recall_factory
from facedetect.anonymization.image_search import search_frames
from facedetect.anonymization.redaction import RedactionStyle
from facedetect.datasets import Photo, read_photos
from facedetect.datasets.format_detection import ALL_CLASSES
from facedetect.io.video_reader import VideoReader
from facedetect.processing.video import process_video

PART_TITLES = {
    "fddb": FDDB.title,
    "wider": f"WIDER FACE, from {views.MIN_FACE_SIZE} px",
    "masks": "Masked faces",
    "close-ups": "Close-ups from brow to lip",
    "edges": f"Faces with {views.TRUNCATED_FRACTION:.0%} past an edge",
    "backgrounds": "Face-free photographs",
    "video": "Video",
}
# In the other parts the image is nearly all face, or not every face has a label.
EXCESS_PARTS = ("fddb", "wider", "backgrounds", "video")
ELLIPSE_SCALE = 0.7  # the measured ellipse's axes, over the box's sides
MIN_HIDDEN_FRACTION = 0.9  # of that ellipse
BOX_MARGIN = 0.6  # on each side of a box; blur within it is not excess
HIDDEN_CONTRAST_LOSS = 0.9
BLURRED_CONTRAST_LOSS = 0.1
SEVERE_EXCESS = 0.1  # fraction of a face-free image
FRAME_STEP = 5  # every frame is searched, but only one in this many is measured

type Tool = Callable[[np.ndarray], np.ndarray]  # maps an image to its blurred test pattern
type Sample = tuple[Photo, np.ndarray]


class Measurement(NamedTuple):
    """One tool's result on one image."""

    is_hidden: list[bool]  # for each face that is not ignored
    excess: float  # the fraction of the image that is blurred outside the faces


def make_pattern(shape: tuple[int, ...]) -> np.ndarray:
    """Return a one-pixel checkerboard with the height and width of `shape`."""
    rows, columns = (np.arange(side).astype(np.uint8) % 2 for side in shape[:2])
    return (rows[:, None] ^ columns) * np.uint8(255)


def make_blurred_pattern(shape: tuple[int, ...], faces: Iterable[Face]) -> np.ndarray:
    """Return the test pattern with `faces` hidden at default settings."""
    pattern = make_pattern(shape)
    hide_faces(pattern, faces)
    return pattern


def get_margin_slice(start: float, length: float, limit: int) -> slice:
    """Return one axis of a box, enlarged by BOX_MARGIN and clipped to [0, limit]."""
    bounds = [start - BOX_MARGIN * length, start + (1 + BOX_MARGIN) * length + 1]
    return slice(*np.clip(bounds, 0, limit).astype(int))


def measure_pattern(annotation: Photo, pattern: np.ndarray) -> Measurement:
    """Compare a blurred test pattern with the labels of its image."""
    contrast = np.abs(np.diff(pattern.astype(np.int16), axis=1))
    contrast = np.pad(contrast, ((0, 0), (0, 1)), "edge")
    is_excess = contrast <= 255 * (1 - BLURRED_CONTRAST_LOSS)
    is_hidden = []
    for (x, y, w, h), is_ignored in zip(annotation.boxes, annotation.ignored, strict=True):
        rows = get_margin_slice(y, h, pattern.shape[0])
        columns = get_margin_slice(x, w, pattern.shape[1])
        is_excess[rows, columns] = False
        ys, xs = np.ogrid[rows, columns]
        ellipse = np.hypot((xs + 0.5 - x) / w - 0.5, (ys + 0.5 - y) / h - 0.5) <= ELLIPSE_SCALE / 2
        if not is_ignored and ellipse.any():
            is_erased = contrast[rows, columns][ellipse] <= 255 * (1 - HIDDEN_CONTRAST_LOSS)
            is_hidden.append(is_erased.mean() >= MIN_HIDDEN_FRACTION)
    return Measurement(is_hidden, is_excess.mean())


def make_image_tool(model: str) -> Tool:
    """Return the Tool that hides what `facedetect --blur` does."""
    detector = HighRecallDetector(model, threads=1)
    return lambda pixels: make_blurred_pattern(
        pixels.shape, search_frames(detector, pixels)[0].faces
    )


def make_video_tool(model: str, path: Path) -> Tool:
    """Return a Tool that must be called on the frames of `iterate_video_samples`, in order."""
    get_detector = make_high_recall_factory(partial(HighRecallDetector, model, threads=1))
    with closing(VideoReader(path, threads=1)) as reader:
        frames = list(process_video(reader, get_detector, hide=RedactionStyle()))
    measured_frames = iter(frames[::FRAME_STEP])
    return lambda pixels: make_blurred_pattern(pixels.shape, next(measured_frames).faces)


def make_deface_tool(worker: Worker, cache_path: Path | None) -> Tool:
    """Return the Tool that runs deface in `worker`."""
    return cache_results(
        lambda pixels: worker.call(pixels, make_pattern(pixels.shape)), cache_path, "deface"
    )


def read_annotations(part: str, args: argparse.Namespace) -> list[Photo]:
    """Return the images from which the samples of `part` are made."""
    if part == "fddb":
        return FDDB.read_annotations(args.test_data)
    if part == "close-ups":
        return read_photos(args.data / "mtfl" / "testing.txt")[::4]
    if part == "backgrounds":
        return read_held_out_backgrounds(args.data / "backgrounds")
    directory = args.data / ("masks" if part == "masks" else "wider")
    annotations = select_held_out(read_photos(directory, labels=ALL_CLASSES))
    annotations = list(map(views.ignore_small_faces, annotations))
    if part == "masks":
        return list(map(ignore_unmasked_faces, annotations))
    return annotations[::4]


def ignore_unmasked_faces(annotation: Photo) -> Photo:
    """Return a copy in which the faces without a mask are ignored."""
    is_masked = np.isin(annotation.attributes["label"], MASK_LABELS)
    return replace(annotation, ignored=annotation.ignored | ~is_masked)


def iterate_image_samples(part: str, args: argparse.Namespace) -> Iterator[Sample]:
    """Yield the labels and pixels of each image of `part`."""
    for annotation in read_annotations(part, args)[:: args.every]:
        pixels = read_pixels(annotation.path)
        if part == "close-ups":
            for view in views.iterate_close_up(annotation, pixels):
                yield view.annotation, view.pixels
        elif part == "edges":
            # At most two faces per image, so that crowds do not dominate the result.
            selected = annotation.select(np.flatnonzero(views.get_clear_mask(annotation))[:2])
            for view in views.iterate_truncated(selected, pixels):
                yield view.annotation, view.pixels
        elif part != "backgrounds" or max(pixels.shape[:2]) > MAX_THUMBNAIL_SIZE:
            yield annotation, pixels


def iterate_video_samples(path: Path, args: argparse.Namespace) -> Iterator[Sample]:
    """Yield one frame in FRAME_STEP, labeled by YuNet."""
    detect = make_cached_yunet(args, 1, 0.5)
    with closing(VideoReader(path, threads=1)) as reader:
        for frame in reader:
            if frame.index % FRAME_STEP == 0:
                pixels = frame.to_rgb()
                rows = detect(convert_to_bgr(pixels))
                is_clear = (rows[:, 4] >= 0.9) & (rows[:, 3] >= 32)
                yield Photo(path, rows[:, :4], ~is_clear), pixels


def format_excess(part: str, measurements: Sequence[Measurement]) -> str:
    """Return the table cell of the mean excess, which is empty where it is undefined."""
    if part not in EXCESS_PARTS:
        return ""
    fractions = np.array([measurement.excess for measurement in measurements])
    cell = format_mean(fractions, ".1%")
    if part == "backgrounds":
        severe_rate = format_mean(fractions > SEVERE_EXCESS, ".1%")
        cell += f" ({severe_rate} of images over {SEVERE_EXCESS:.0%})"
    return cell


def measure_row(title: str, part: str, samples: Iterable[Sample], tools: list[Tool]) -> list[str]:
    """Run every tool on `samples`, and return their table row."""
    columns: list[list[Measurement]] = [[] for _ in tools]
    for annotation, pixels in samples:
        for tool, column in zip(tools, columns, strict=True):
            column.append(measure_pattern(annotation, tool(pixels)))
    hidden_masks = [
        np.array([is_hidden for measurement in column for is_hidden in measurement.is_hidden])
        for column in columns
    ]
    return [
        title,
        f"{len(columns[0]):,}",
        f"{len(hidden_masks[0]):,}",
        *(format_mean(mask, ".1%") for mask in hidden_masks),
        *(format_excess(part, column) for column in columns),
    ]


def iterate_rows(args: argparse.Namespace, peer_tools: list[Tool]) -> Iterator[list[str]]:
    """Yield a row for each selected set of images, and for each video."""
    for part in args.only:
        title = PART_TITLES[part]
        if part != "video":
            tools = [*map(make_image_tool, args.models), *peer_tools]
            yield measure_row(title, part, iterate_image_samples(part, args), tools)
            continue
        for path in [args.data / "video/street.mp4", *sorted(args.test_data.glob("video/*.mkv"))]:
            tools = [*(make_video_tool(model, path) for model in args.models), *peer_tools]
            samples = iterate_video_samples(path, args)
            yield measure_row(f"{title}: {path.stem}", part, samples, tools)


def main() -> None:
    parser = make_parser(__doc__, TRAINING_DATA_DIRECTORY, models=["default"])
    add_every_option(parser)
    add_peer_options(parser)
    parser.add_argument(
        "--test-data", type=Path, default=TEST_DATA_DIRECTORY, help="holds fddb and video"
    )
    parser.add_argument("--deface", type=Path, metavar="PYTHON", help="an interpreter with deface")
    parser.add_argument("--only", nargs="+", choices=PART_TITLES, default=list(PART_TITLES))
    args = parser.parse_args()
    if not args.models and not args.deface:
        parser.error("nothing to measure: give --model or --deface")
    with ExitStack() as stack:
        names = list(map(format_model_name, args.models))
        peer_tools = []
        if args.deface:
            worker = stack.enter_context(Worker(args.deface, "deface_worker.py"))
            peer_tools.append(make_deface_tool(worker, args.cache))
            names.append("deface")
        header = ["At default settings", "Images", "Faces"]
        header += [f"{measure}: {name}" for measure in ("Hidden", "Excess") for name in names]
        print_table(header, iterate_rows(args, peer_tools))


if __name__ == "__main__":
    run_benchmark(main)
