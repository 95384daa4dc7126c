"""The command on directories, timed as a process: throughput, large JPEGs and scaling."""

import argparse
import math
import os
import sys
import tempfile
from functools import partial
from itertools import cycle, islice
from pathlib import Path

from common import (
    FACEDETECT_COMMAND,
    ResourceUsage,
    add_every_option,
    format_model_name,
    make_parser,
    measure_command,
    measure_seconds,
    print_table,
    run_benchmark,
)
from PIL import Image
from workers import OPENCV4_PYTHON

from facedetect import Detector, read_picture
from facedetect.io.discovery import find_images

FILES_PER_DIRECTORY = 500
# One process per core is faster than OpenCV's own threads, so that is the baseline.
OPENCV_SCRIPT = """
import multiprocessing, sys, cv2
cv2.setNumThreads(1)
cascade = cv2.CascadeClassifier(cv2.data.haarcascades + "haarcascade_frontalface_alt2.xml")
def detect(path):
    return cascade.detectMultiScale(cv2.imread(path, cv2.IMREAD_GRAYSCALE), 1.1, minSize=(24, 24))
with multiprocessing.get_context("fork").Pool(2) as pool:
    for boxes in pool.imap(detect, sys.argv[1:], 8):
        print(boxes)
"""
DECODE_SCRIPT = """
import sys
from PIL import Image
for path in sys.argv[1:]:
    Image.open(path).load()
"""


def measure_facedetect(
    model: str, job_count: int, path: str | Path, repeat_count: int = 1
) -> ResourceUsage:
    """Return the usage of the command on a file or directory."""
    options = "--model", model, "--jobs", job_count
    return measure_command(FACEDETECT_COMMAND, *options, path, repeat_count=repeat_count)


def list_fddb_images(args: argparse.Namespace) -> list[str]:
    """Return the paths that --every selects."""
    return list(find_images(args.data / "fddb" / "images"))[:: args.every]


def create_link_directory(parent: Path, targets: list[str], link_count: int) -> Path:
    """Return a new directory in `parent` with symbolic links that cycle through `targets`."""
    directory = Path(tempfile.mkdtemp(dir=parent))
    for index, target in enumerate(islice(cycle(targets), link_count)):
        link = directory / str(index // FILES_PER_DIRECTORY) / f"{index}.jpg"
        link.parent.mkdir(exist_ok=True)
        link.symlink_to(os.path.abspath(target))
    return directory


def print_throughput(model: str, args: argparse.Namespace, temporary_directory: Path) -> None:
    """Print the images per second with one job and with two."""
    paths = list_fddb_images(args)
    runs = {}  # the file count and the seconds, by title
    if args.peers:
        usage = measure_command(OPENCV4_PYTHON, "-c", OPENCV_SCRIPT, *paths)
        runs["OpenCV 4.14 alt2, two processes"] = len(paths), usage.wall_seconds
    startup_seconds = measure_facedetect(model, 1, paths[0], repeat_count=3).wall_seconds
    file_count = len(paths)
    while True:  # add files until startup is a small part of the time even with two jobs
        directory = create_link_directory(temporary_directory, paths, file_count)
        two_job_seconds = measure_facedetect(model, 2, directory, repeat_count=2).wall_seconds
        if two_job_seconds >= args.seconds:
            break
        work_seconds = max(two_job_seconds - startup_seconds, two_job_seconds / 2)
        file_count = math.ceil(file_count * 1.2 * args.seconds / work_seconds)
    one_job_seconds = measure_facedetect(model, 1, directory, repeat_count=2).wall_seconds
    runs[f"{format_model_name(model)}, `--jobs 1`"] = file_count, one_job_seconds
    runs[f"{format_model_name(model)}, `--jobs 2`"] = file_count, two_job_seconds

    rates = [count / seconds for count, seconds in runs.values()]
    rows = [
        [title, f"{count:,}", f"{seconds:.2f}", f"{rate:.0f}", f"{rate / rates[0]:.2f}×"]
        for (title, (count, seconds)), rate in zip(runs.items(), rates, strict=True)
    ]
    print_table(["FDDB's images", "Files", "Seconds", "Images per second", "Speed-up"], rows)
    net_speedup = (one_job_seconds - startup_seconds) / (two_job_seconds - startup_seconds)
    print(
        f"\nWithout the {startup_seconds:.2f} s of start-up,",
        f"two jobs are {net_speedup:.2f} times as fast as one.",
    )


def print_large_jpegs(model: str, args: argparse.Namespace, temporary_directory: Path) -> None:
    """Print the time for a 12-megapixel JPEG, and that of decoding it at full size."""
    path = temporary_directory / "phone.jpg"
    read_picture(args.data / "formats" / "heif" / "arrow.heic").save(path, quality=92)
    file_count = math.ceil(100 / args.every)
    directory = create_link_directory(temporary_directory, [str(path)], file_count)
    usages = (
        measure_facedetect(model, 1, directory),
        measure_command(sys.executable, "-c", DECODE_SCRIPT, *find_images(directory)),
    )
    functions = partial(Detector(model, threads=1).detect, path), lambda: Image.open(path).load()
    header = [
        "A phone's 12-megapixel JPEG, one core",
        f"Decode and detect with {format_model_name(model)}",
        "Pillow's full decode",
    ]
    process_cells = [f"{usage.wall_seconds / file_count * 1e3:.0f}" for usage in usages]
    library_cells = [f"{measure_seconds(function, 5) * 1e3:.0f}" for function in functions]
    rows = [
        [f"Process for {file_count} files, ms per file", *process_cells],
        ["Library call, ms", *library_cells],
    ]
    print_table(header, rows)


def print_scaling(model: str, args: argparse.Namespace, temporary_directory: Path) -> None:
    """Print the time per file and the memory, for two file counts a factor of 10 apart."""
    rows = []
    for file_count in (math.ceil(count / args.every) for count in (1500, 15_000)):
        directory = create_link_directory(temporary_directory, list_fddb_images(args), file_count)
        usage = measure_facedetect(model, 2, directory)
        milliseconds = usage.wall_seconds / file_count * 1e3
        rows.append([f"{file_count:,}", f"{milliseconds:.2f}", f"{usage.peak_megabytes:.0f}"])
    title = f"Files, {format_model_name(model)}, `--jobs 2`"
    print_table([title, "ms per file", "Peak MB of the largest process"], rows)


PARTS = {"jobs": print_throughput, "large": print_large_jpegs, "scaling": print_scaling}


def main() -> None:
    parser = make_parser(__doc__, models=["default"])
    add_every_option(parser)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--peers", nargs="*", choices=["alt2"], default=["alt2"])
    parser.add_argument(
        "--seconds", type=float, default=10, help="the minimum duration of the two-job run"
    )
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        for model in args.models:
            for part in args.only:
                PARTS[part](model, args, Path(directory))


if __name__ == "__main__":
    run_benchmark(main)
