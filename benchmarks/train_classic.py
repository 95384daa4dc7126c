"""`facedetect train --classic` compared with opencv_traincascade: CPU time, memory and FDDB recall.

    python benchmarks/train_classic.py --cache DIRECTORY --traincascade PATH

Both train 10 stages with a 19x19 window, a hit rate of 0.995 and a false-alarm rate of 0.5, on
CBCL's faces and the first 600 backgrounds. opencv_traincascade is in conda-forge's
libopencv=3.4.9 and takes minutes, so --cache stores its cascade and measurements. It may stop a
stage or two early, once its false-alarm rate is below the target for 10 stages.
"""

import json
import os
import shutil
import struct
import subprocess
import tarfile
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import (
    FACEDETECT_COMMAND,
    FDDB,
    ResourceUsage,
    add_every_option,
    make_parser,
    measure_command,
    print_table,
    run_benchmark,
)
from PIL import Image

from facedetect import Detector, Evaluation, FacedetectError
from facedetect.datasets import Photo
from facedetect.evaluation.matching import convert_faces_to_rows
from facedetect.evaluation.scoring import score_detections
from facedetect.model.serialization import load_model
from facedetect.model.types import Model

WINDOW_SIZE = 19
STAGE_COUNT = 10
BACKGROUND_COUNT = 600
SAMPLES_PER_STAGE = 2000  # of each class, for opencv_traincascade
BOX_SCALE = 1.4  # CBCL's crops span brow to mouth, which is too tight to match FDDB's labels
FALSE_POSITIVE_COUNTS = (50, 142, 284)


def prepare_training_set(data_directory: Path, directory: Path) -> None:
    """Create the subdirectories faces and backgrounds in `directory`."""
    with tarfile.open(data_directory / "cbcl_train.tar.xz") as archive:
        archive.extractall(directory / "cbcl", filter="data")
    next((directory / "cbcl").rglob("face")).rename(directory / "faces")
    (directory / "backgrounds").mkdir()
    for path in sorted((data_directory / "backgrounds").glob("*.webp"))[:BACKGROUND_COUNT]:
        Image.open(path).convert("L").save(directory / "backgrounds" / f"{path.stem}.pgm")


def train_opencv(
    program: str, directory: Path, cache_directory: Path
) -> tuple[Path, ResourceUsage]:
    """Run opencv_traincascade in `directory` unless it is cached; return its cascade and usage."""
    model_path = cache_directory / "traincascade.xml"
    usage_path = cache_directory / "traincascade.json"
    if not usage_path.exists():
        program_path = shutil.which(program)
        if not program_path:
            raise FacedetectError(f"{program}: not found; install conda-forge's libopencv=3.4.9")
        faces = [np.array(Image.open(path), "<i2") for path in sorted(directory.glob("faces/*"))]
        header = struct.pack("<iihh", len(faces), WINDOW_SIZE**2, 0, 0)
        records = [face.tobytes() for face in faces]  # in a .vec file, each follows a zero byte
        (directory / "faces.vec").write_bytes(b"\0".join([header, *records]))
        backgrounds = sorted(directory.glob("backgrounds/*"))
        (directory / "backgrounds.txt").write_text("".join(f"{path}\n" for path in backgrounds))
        options = (
            f"-data . -vec faces.vec -bg backgrounds.txt -w {WINDOW_SIZE} -h {WINDOW_SIZE}"
            f" -numStages {STAGE_COUNT} -numPos {SAMPLES_PER_STAGE} -numNeg {SAMPLES_PER_STAGE}"
            " -numThreads 1"
        )
        usage = measure_command(os.path.abspath(program_path), *options.split(), cwd=directory)
        cache_directory.mkdir(parents=True, exist_ok=True)
        shutil.copy(directory / "cascade.xml", model_path)
        usage_path.write_text(json.dumps(usage))
    return model_path, ResourceUsage(*json.loads(usage_path.read_text()))


def train_facedetect(directory: Path) -> tuple[Path, ResourceUsage]:
    """Run `facedetect train --classic` in `directory`; return its cascade and usage."""
    command = [FACEDETECT_COMMAND, "train", "faces", "backgrounds", "--classic"]
    command += ["--window", f"{WINDOW_SIZE}x{WINDOW_SIZE}", "--jobs", "1"]
    # This run compiles the kernels. Its one-stage cascade fails validation, so its status is 1.
    subprocess.run([*command, "--stages", "1", "-o", "warm-up.xml"], cwd=directory, check=False)
    model_path = directory / "facedetect.xml"
    usage = measure_command(*command, "--stages", STAGE_COUNT, "-o", model_path, cwd=directory)
    return model_path, usage


def evaluate_model(model: Model, annotations: list[Photo]) -> Evaluation:
    """Evaluate a cascade whose boxes are enlarged by BOX_SCALE."""
    side = WINDOW_SIZE * BOX_SCALE
    offset = (WINDOW_SIZE - side) / 2
    model = model.replace_step(0, replace(model.scan, box=(offset, offset, side, side)))
    detector = Detector(model, min_size=40, min_score=0)
    detections = [
        convert_faces_to_rows(detector.detect(annotation.path)) for annotation in annotations
    ]
    return score_detections(annotations, detections)


def main() -> None:
    parser = make_parser(__doc__, models=())
    add_every_option(parser)
    parser.add_argument("--traincascade", default="opencv_traincascade", metavar="PATH")
    parser.add_argument("--cache", type=Path, help="a directory that stores the peer's result")
    parser.add_argument("--peers", nargs="*", choices=["opencv"], default=["opencv"])
    args = parser.parse_args()
    annotations = FDDB.read_annotations(args.data)[:: args.every]
    counts = [round(count / args.every) for count in FALSE_POSITIVE_COUNTS]
    results = {}
    rows = []
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        prepare_training_set(args.data, directory)
        if args.peers:
            results["opencv_traincascade"] = train_opencv(
                args.traincascade, directory, args.cache or directory
            )
        results["facedetect --classic"] = train_facedetect(directory)
        for title, (model_path, usage) in results.items():
            model = load_model(model_path)
            evaluation = evaluate_model(model, annotations)
            rows.append(
                [
                    title,
                    f"{usage.cpu_seconds:.1f}",
                    f"{usage.peak_megabytes:,.0f}",
                    len(model.scan.stage_sizes),
                    model.scan.stage_sizes.sum(),
                    *(f"{evaluation.recall_at(count):.3f}" for count in counts),
                ]
            )
    recall_titles = [f"Recall at {count} false positives" for count in counts]
    print_table(["Trainer", "CPU seconds", "Peak MB", "Stages", "Stumps", *recall_titles], rows)


if __name__ == "__main__":
    run_benchmark(main)
