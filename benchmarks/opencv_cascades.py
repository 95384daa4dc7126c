"""CascadeClassifier compared with OpenCV's own: how often the results are identical, and the speed.

    python benchmarks/opencv_cascades.py

That compares with OpenCV 4.14. To add OpenCV 5's contrib build to the same run:

    python3 -m venv .venv-contrib
    .venv-contrib/bin/pip install "opencv-contrib-python-headless>=5"
    python benchmarks/opencv_cascades.py --contrib .venv-contrib/bin/python

The cascades are the 17 in OpenCV's wheel and scikit-image's LBP cascade. Each runs on the same FDDB
images, which cycle through five settings. Speed is CPU time on one thread, at 640x480, with scale
factor 1.1, from 24 pixels.
"""

import shutil
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import skimage.data
from common import FDDB, make_parser, print_table, run_benchmark
from opencv_oracle import list_stock_cascades, start_oracle
from PIL import Image
from workers import OPENCV4_PYTHON, SETUP_HINT, time_call

from facedetect import CascadeClassifier

COMPARED_SETTINGS: list[dict[str, Any]] = [
    {},
    {"scaleFactor": 1.3, "minNeighbors": 5},
    {"scaleFactor": 1.05, "minNeighbors": 2, "minSize": (60, 60)},
    {"scaleFactor": 1.2, "minNeighbors": 0, "minSize": (30, 30), "maxSize": (150, 150)},
    {"scaleFactor": 1.15, "minNeighbors": 1, "maxSize": (80, 80)},
]
TIMED_SETTINGS = {"scaleFactor": 1.1, "minNeighbors": 3, "minSize": (24, 24)}
REPEAT_COUNT = 2  # the fastest counts

type Oracle = Callable[..., tuple[Any, float]]
type Case = tuple[np.ndarray, dict[str, Any]]  # a BGR image, and detectMultiScale2's options


def open_evenly_spaced(paths: list[Path], count: int) -> list[Image.Image]:
    """Return `count` of the images, at equal intervals in `paths`."""
    return [Image.open(paths[index * len(paths) // count]) for index in range(count)]


def write_lbp_cascade(directory: Path) -> Path:
    """Return a copy of scikit-image's cascade without a misspelled tag that OpenCV rejects."""
    text = Path(skimage.data.lbp_frontal_face_cascade_filename()).read_text()
    path = directory / "lbp_frontalface.xml"
    path.write_text(text.replace("featuhre", "feature"))
    return path


def count_identical(path: Path, cases: list[Case], oracles: list[Oracle]) -> tuple[int, list[int]]:
    """Return the number of boxes, and for each oracle the number of identical results."""
    classifier = CascadeClassifier(path, threads=1)
    box_count = 0
    identical_counts = [0] * len(oracles)
    for image, settings in cases:
        result = classifier.detectMultiScale2(image, **settings)
        box_count += len(result[0])
        for index, call_opencv in enumerate(oracles):
            expected, _ = call_opencv(path, "detectMultiScale2", image, **settings)
            if all(map(np.array_equal, result, expected, strict=True)):
                identical_counts[index] += 1
    return box_count, identical_counts


def measure_milliseconds(path: Path, frames: list[np.ndarray], oracles: list[Oracle]) -> np.ndarray:
    """Return the mean time per frame of facedetect, and then of each oracle."""
    classifier = CascadeClassifier(path, threads=1)
    seconds = []
    for frame in frames * REPEAT_COUNT:
        seconds.append(time_call(classifier.detectMultiScale, frame, **TIMED_SETTINGS)[1])
        for call_opencv in oracles:
            seconds.append(call_opencv(path, "detectMultiScale", frame, **TIMED_SETTINGS)[1])
    return np.reshape(seconds, (REPEAT_COUNT, len(frames), -1)).min(axis=0).mean(axis=0) * 1e3


def measure_cascade(
    path: Path, cases: list[Case], frames: list[np.ndarray], oracles: list[Oracle]
) -> list[str]:
    """Return one cascade's table row."""
    box_count, identical_counts = count_identical(path, cases, oracles)
    own_time, *oracle_times = measure_milliseconds(path, frames, oracles)
    row = [f"`{path.stem.removeprefix('haarcascade_')}`", f"{box_count:,}", f"{own_time:.1f}"]
    for count, oracle_time in zip(identical_counts, oracle_times, strict=True):
        row += [f"{count} of {len(cases)}", f"{oracle_time:.1f}", f"{oracle_time / own_time:.1f}×"]
    return row


def main() -> None:
    parser = make_parser(__doc__, models=())
    parser.add_argument("--photos", type=int, default=100, help="the number of compared images")
    parser.add_argument("--frames", type=int, default=10, help="the number of timed images")
    parser.add_argument(
        "--every-setting", action="store_true", help="compare all five settings on each image"
    )
    parser.add_argument("--only", default="", metavar="TEXT", help="cascades with this in the name")
    parser.add_argument("--contrib", metavar="PYTHON", help="an interpreter with OpenCV 5 contrib")
    args = parser.parse_args()
    interpreters = list(filter(None, (OPENCV4_PYTHON, args.contrib)))
    for interpreter in interpreters:
        if not shutil.which(interpreter):
            parser.error(f"{interpreter}: no such interpreter. {SETUP_HINT}")

    paths = sorted(annotation.path for annotation in FDDB.read_annotations(args.data))
    frames = [
        np.array(image.convert("L").resize((640, 480)))
        for image in open_evenly_spaced(paths, args.frames)
    ]
    cases: list[Case] = []
    for index, image in enumerate(open_evenly_spaced(paths, args.photos)):
        bgr = np.array(image.convert("RGB"))[..., ::-1]
        if args.every_setting:
            cases += [(bgr, settings) for settings in COMPARED_SETTINGS]
        else:
            cases.append((bgr, COMPARED_SETTINGS[index % len(COMPARED_SETTINGS)]))

    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        oracles = [stack.enter_context(start_oracle(interpreter)) for interpreter in interpreters]
        header = ["Cascade", "Boxes", "facedetect, ms"]
        for call_opencv in oracles:
            version, _ = call_opencv(None, "getVersionString")
            header += [f"Identical to OpenCV {version}", f"OpenCV {version}, ms", "Speed-up"]
        rows = (
            measure_cascade(path, cases, frames, oracles)
            for path in (*list_stock_cascades(), write_lbp_cascade(directory))
            if args.only in path.name
        )
        print_table(header, rows)


if __name__ == "__main__":
    run_benchmark(main)
