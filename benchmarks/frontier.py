"""Recall against time: facedetect by --min-size, and YuNet in two runtimes by the frame's scale.

    python benchmarks/frontier.py --cache peers.sqlite --plot docs/frontier.png --overwrite

Recall is measured on FDDB's images at their own size. Time is CPU time on one thread, from 448x352
BGR frames that are cropped from those images to boxes and landmarks. It includes color conversion,
bilinear resizing, decoding and non-maximum suppression. Each detector is timed at the threshold
that gives its recall. The detectors' repeats are interleaved, and each frame's fastest repeat
counts. Run it on an idle machine.
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from common import (
    FDDB,
    add_every_option,
    add_plot_options,
    check_plot_path,
    format_model_name,
    make_parser,
    print_table,
    read_pixels,
    run_benchmark,
    save_plot,
)
from detectors import (
    YUNET_SCORE_FLOOR,
    add_peer_options,
    convert_to_bgr,
    format_yunet_settings,
    make_cached_yunet,
    make_yunet,
)
from peer_cache import cache_results
from peers import DetectFunction
from PIL import Image, ImageOps
from workers import ONNXRUNTIME_PYTHON, Worker, time_call

from facedetect import Detector
from facedetect.datasets import Photo
from facedetect.evaluation.matching import convert_faces_to_rows
from facedetect.evaluation.scoring import score_detections

FRAME_SIZE = 448, 352
MIN_SIZES = (24, 28, 32, 40, 48, 56)
# YuNet pads its input to multiples of 32 pixels. These scales need little padding.
YUNET_SCALES = (1, 0.7, 0.5, 0.42, 0.35, 0.28, 0.25, 0.2, 0.14)
RUNTIME_TITLES = {"opencv": "OpenCV", "onnxruntime": "onnxruntime"}
RUNTIME_COLORS = {"opencv": "darkgray", "onnxruntime": "black"}

type Timer = Callable[[list[np.ndarray]], list[float]]  # maps BGR frames to CPU seconds


@dataclass
class OperatingPoint:
    """A detector at one setting, with its measurements.

    Attributes:
        setting: facedetect's min_size, or the scale of YuNet's input.
        detect: Maps a BGR image to its detections at any score.
        make_timer: Maps a score threshold to a Timer of the detector.
    """

    setting: float
    detect: DetectFunction
    make_timer: Callable[[float], Timer]
    recall: float = 0.0
    threshold: float = 0.0
    milliseconds: float = 0.0


type Curves = dict[str, list[OperatingPoint]]  # by model, or by YuNet's runtime


def make_local_timer(detect: Callable[[np.ndarray], object]) -> Timer:
    """Return a Timer of a function in this process."""
    return lambda frames: [time_call(detect, frame)[1] for frame in frames]


def make_model_point(model: str, min_size: int) -> OperatingPoint:
    """Return an unmeasured point for a facedetect model."""
    detector = Detector(model, min_size=min_size, min_score=0, threads=1)

    def detect(bgr: np.ndarray) -> np.ndarray:
        return convert_faces_to_rows(detector.detect(bgr[..., ::-1]))

    def make_timer(min_score: float) -> Timer:
        timed = Detector(detector.model, min_size=min_size, min_score=min_score, threads=1)
        return make_local_timer(lambda bgr: timed.detect(bgr[..., ::-1]))

    return OperatingPoint(min_size, detect, make_timer)


def make_opencv_point(args: argparse.Namespace, scale: float) -> OperatingPoint:
    """Return an unmeasured point for YuNet in OpenCV."""

    def make_timer(min_score: float) -> Timer:
        return make_local_timer(make_yunet(args.yunet, scale, min_score))

    return OperatingPoint(scale, make_cached_yunet(args, scale, YUNET_SCORE_FLOOR), make_timer)


def make_onnxruntime_point(
    args: argparse.Namespace, scale: float, worker: Worker
) -> OperatingPoint:
    """Return an unmeasured point for YuNet in onnxruntime."""
    settings = "onnxruntime " + format_yunet_settings(args.yunet, scale, YUNET_SCORE_FLOOR)
    time_detections = partial(worker.call, str(args.yunet), scale)
    time_detections(YUNET_SCORE_FLOOR, [])  # fails now if the environment is missing

    def detect(bgr: np.ndarray) -> np.ndarray:
        ((detections, _),) = time_detections(YUNET_SCORE_FLOOR, [bgr])
        return detections

    def make_timer(min_score: float) -> Timer:
        # One request holds all frames, so that the worker's CPU caches stay warm between them.
        return lambda frames: [seconds for _, seconds in time_detections(min_score, frames)]

    return OperatingPoint(scale, cache_results(detect, args.cache, settings), make_timer)


def measure_recall(
    points: list[OperatingPoint], annotations: list[Photo], false_positive_count: int
) -> None:
    """Set each point's recall at `false_positive_count`, and the threshold that gives it."""
    detections: list[list[np.ndarray]] = [[] for _ in points]
    for annotation in annotations:
        bgr = convert_to_bgr(read_pixels(annotation.path))
        for point, rows in zip(points, detections, strict=True):
            rows.append(point.detect(bgr)[:, :5])
    for point, rows in zip(points, detections, strict=True):
        evaluation = score_detections(annotations, rows)
        curve = evaluation.curve
        thresholds = curve.thresholds[curve.false_positives <= false_positive_count]
        point.recall = evaluation.recall_at(false_positive_count)
        point.threshold = float(thresholds.min(initial=1))


def make_frames(annotations: list[Photo], frame_count: int) -> list[np.ndarray]:
    """Return landscape images, scaled and cropped to FRAME_SIZE without distortion, as BGR."""
    step = max(len(annotations) // (3 * frame_count), 1)  # about half of the images are landscape
    images = (Image.fromarray(read_pixels(annotation.path)) for annotation in annotations[::step])
    landscapes = [image for image in images if image.width > image.height][:frame_count]
    return [convert_to_bgr(np.array(ImageOps.fit(image, FRAME_SIZE))) for image in landscapes]


def measure_time(points: list[OperatingPoint], frames: list[np.ndarray], repeat_count: int) -> None:
    """Set each point's mean time per frame."""
    timers = [point.make_timer(point.threshold) for point in points]
    seconds = np.array([[timer(frames) for timer in timers] for _ in range(repeat_count)])
    for point, frame_seconds in zip(points, seconds.min(axis=0), strict=True):
        point.milliseconds = frame_seconds.mean() * 1e3


def interpolate_milliseconds(recall: float, points: list[OperatingPoint]) -> float:
    """Return the time at `recall`, log-linear along the Pareto front of `points`; NaN beyond it."""
    front: list[OperatingPoint] = []
    for point in sorted(points, key=lambda point: point.milliseconds):
        if not front or point.recall > front[-1].recall:
            front.append(point)
    recalls = [point.recall for point in front]
    log_times = np.log([point.milliseconds for point in front])
    return float(np.exp(np.interp(recall, recalls, log_times, left=np.nan, right=np.nan)))


def iterate_model_rows(model_curves: Curves, yunet_curves: Curves) -> Iterator[list[str]]:
    """Yield each model point, with each runtime's time at its recall and the ratio to that."""
    for model, points in model_curves.items():
        for point in points:
            row = [format_model_name(model), f"{point.setting:g}", *format_measurements(point)]
            for yunet_points in yunet_curves.values():
                milliseconds = interpolate_milliseconds(point.recall, yunet_points)
                if np.isfinite(milliseconds):
                    row += [f"{milliseconds:.2f}", f"{milliseconds / point.milliseconds:.2f}×"]
                else:
                    row += ["-", "-"]
            yield row


def format_measurements(point: OperatingPoint) -> list[str]:
    """Return the table cells of the recall and the time."""
    return [f"{point.recall:.3f}", f"{point.milliseconds:.2f}"]


def print_tables(model_curves: Curves, yunet_curves: Curves, false_positive_count: int) -> None:
    """Print the table of facedetect's models, and that of YuNet."""
    model_header = ["Model", "`--min-size`", f"Recall at {false_positive_count} false positives"]
    model_header.append("ms")
    yunet_header = ["YuNet's input scale"]
    for runtime in yunet_curves:
        title = RUNTIME_TITLES[runtime]
        model_header += [f"YuNet in {title}, ms", "Speed-up"]
        yunet_header += [f"{title}: recall", "ms"]
    print_table(model_header, iterate_model_rows(model_curves, yunet_curves))
    yunet_rows = [
        [
            f"{points[0].setting:g}",
            *(cell for point in points for cell in format_measurements(point)),
        ]
        for points in zip(*yunet_curves.values(), strict=True)
    ]
    if yunet_rows:
        print_table(yunet_header, yunet_rows)


def draw_curve(
    panel: Any, points: list[OperatingPoint], label: str, color: str | None = None
) -> None:
    """Draw one detector's points, each labeled with its setting."""
    positions = [(point.milliseconds, point.recall) for point in points]
    (line,) = panel.plot(*np.transpose(positions), "o-", markersize=4, label=label, color=color)
    for point, position in zip(points, positions, strict=True):
        panel.annotate(
            f"{point.setting:g}",
            position,
            xytext=(4, -10),
            textcoords="offset points",
            color=line.get_color(),
            fontsize=8,
        )


def plot_curves(
    model_curves: Curves, yunet_curves: Curves, false_positive_count: int, args: argparse.Namespace
) -> None:
    """Save every curve in one panel."""
    with save_plot(args, panel_inches=(8, 4.8)) as (panel,):
        for model, points in model_curves.items():
            draw_curve(panel, points, f"facedetect {Path(model).stem}, by --min-size")
        for runtime, points in yunet_curves.items():
            label = f"YuNet in {RUNTIME_TITLES[runtime]}, by input scale"
            draw_curve(panel, points, label, RUNTIME_COLORS[runtime])
        panel.set(
            xscale="log",
            xlabel=f"milliseconds for a {FRAME_SIZE[0]}×{FRAME_SIZE[1]} frame, on one thread",
            ylabel=f"recall on {FDDB.title} at {false_positive_count} false positives",
        )
        panel.xaxis.get_major_locator().set_params(subs=(1, 2, 3, 5))
        panel.xaxis.set_major_formatter("{x:g}")
        panel.xaxis.set_minor_formatter("")
        panel.grid(alpha=0.3)
        panel.legend(loc="lower right")


def main() -> None:
    parser = make_parser(__doc__)
    add_every_option(parser)
    add_peer_options(parser)
    add_plot_options(parser)
    parser.add_argument("--min-size", type=int, nargs="+", default=MIN_SIZES, help="for facedetect")
    parser.add_argument("--scales", type=float, nargs="+", default=YUNET_SCALES, help="for YuNet")
    parser.add_argument(
        "--peers",
        nargs="*",
        choices=RUNTIME_TITLES,
        default=list(RUNTIME_TITLES),
        help="the runtimes for YuNet",
    )
    parser.add_argument("--frames", type=int, default=50, help="the maximum number of timed frames")
    parser.add_argument("--repeats", type=int, default=5, help="how often each frame is timed")
    args = parser.parse_args()
    check_plot_path(args)
    annotations = FDDB.read_annotations(args.data)
    false_positive_count = round(FDDB.false_positive_count / args.every)
    model_curves = {
        model: [make_model_point(model, min_size) for min_size in args.min_size]
        for model in args.models
    }
    with Worker(ONNXRUNTIME_PYTHON, "onnxruntime_worker.py") as worker:
        factories: dict[str, Callable[..., OperatingPoint]] = {
            "opencv": make_opencv_point,
            "onnxruntime": partial(make_onnxruntime_point, worker=worker),
        }
        yunet_curves = {
            runtime: [factories[runtime](args, scale) for scale in args.scales]
            for runtime in args.peers
        }
        curves = [*model_curves.values(), *yunet_curves.values()]
        points = [point for curve in curves for point in curve]
        measure_recall(points, annotations[:: args.every], false_positive_count)
        measure_time(points, make_frames(annotations, args.frames), args.repeats)
    print_tables(model_curves, yunet_curves, false_positive_count)
    if args.plot:
        plot_curves(model_curves, yunet_curves, false_positive_count, args)


if __name__ == "__main__":
    run_benchmark(main)
