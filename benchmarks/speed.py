"""Detection speed: compared with alt2 and dlib, by memory layout, on large images, and at start-up.

Run it on an idle machine. Every time is the fastest of several repeats. All parts but `peers` use
only the first model. frontier.py compares with YuNet.
"""

import argparse
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from common import (
    FACEDETECT_COMMAND,
    add_every_option,
    convert_to_arrays,
    format_model_name,
    make_mosaic,
    make_parser,
    measure_command,
    measure_seconds,
    print_table,
    read_image_sample,
    run_benchmark,
)
from peers import measure_peer_seconds
from PIL import Image
from workers import REPOSITORY_ROOT

from facedetect import Detector
from facedetect.detection.detector import SearchConfig

PORTRAIT_PATH = REPOSITORY_ROOT / "docs" / "astronaut.jpg"
MOSAIC_SIZES = (640, 480), (2000, 1500), (8000, 6000)
FRAME_SIZES = (448, 352), (1920, 1080)
# The Pillow mode, the image size (None for the original) and min_size.
PEER_CASES = {
    "Grey 640×480, from 24 px": ("L", (640, 480), 24),
    "Colour 640×480, from 24 px": ("RGB", (640, 480), 24),
    "Colour 640×480, from 80 px": ("RGB", (640, 480), 80),
    "Grey, own size, from 24 px": ("L", None, 24),
    "Colour, own size, from 24 px": ("RGB", None, 24),
}


def format_time(seconds: float, alt2_seconds: float) -> str:
    """Return a time in milliseconds, with the speedup over alt2 unless that is NaN."""
    if np.isnan(seconds):
        return "-"
    speedup = "" if np.isnan(alt2_seconds) else f" ({alt2_seconds / seconds:.1f}×)"
    return f"{seconds * 1e3:.2f} ms{speedup}"


def print_peer_comparison(args: argparse.Namespace) -> None:
    """Print each detector's mean time on a sample of FDDB."""
    images = read_image_sample(args.data / "fddb" / "images", args.every)
    rows = []
    for title, (mode, size, min_size) in PEER_CASES.items():
        arrays = convert_to_arrays(images, mode, size)
        model_times = []
        for model in args.models:
            detect = Detector(model, min_size=min_size, threads=1).detect
            times = [measure_seconds(partial(detect, pixels)) for pixels in arrays]
            model_times.append(float(np.mean(times)))
        peer_times = {
            peer: measure_peer_seconds(peer, arrays, min_size, repeat_count=3)
            for peer in args.peers
        }
        alt2_seconds = peer_times.get("alt2", np.nan)
        times = [*model_times, *peer_times.values()]
        rows.append([title, *(format_time(seconds, alt2_seconds) for seconds in times)])
    names = [*map(format_model_name, args.models), *args.peers]
    print_table([f"One thread, {len(images)} images", *names], rows)


def make_memory_layouts(rgb: np.ndarray) -> dict[str, np.ndarray]:
    """Return the same image in each memory layout that callers commonly have."""
    alpha = np.full_like(rgb[..., 0], 255)
    return {
        "RGB": rgb,
        "`bgr[..., ::-1]`": rgb[..., ::-1].copy()[..., ::-1],
        "RGBA": np.dstack([rgb, alpha]),
        "`bgra[..., 2::-1]`": np.dstack([rgb[..., ::-1], alpha])[..., 2::-1],
        "Channels first": np.moveaxis(rgb, 2, 0).copy(),
        "A crop, `rgb[8:-8, 8:-8]`": np.pad(rgb, ((8, 8), (8, 8), (0, 0)))[8:-8, 8:-8],
        "Upside down, `rgb[::-1]`": rgb[::-1].copy()[::-1],
        "Mirrored, `rgb[:, ::-1]`": rgb[:, ::-1].copy()[:, ::-1],
        "Every other pixel, `rgb[::2, ::2]`": rgb.repeat(2, 0).repeat(2, 1)[::2, ::2],
        "`np.rot90(rgb)`": np.rot90(np.rot90(rgb, -1).copy()),
        "Fortran order": np.asfortranarray(rgb),
        "`float32`, 0 to 1": rgb / np.float32(255),
    }


def print_layouts(args: argparse.Namespace) -> None:
    """Print the time to convert each memory layout to gray and chroma planes."""
    search = SearchConfig.from_detector(Detector(args.models[0], threads=1))
    rows: dict[str, list[str]] = {}
    for width, height in FRAME_SIZES:
        (rgb,) = convert_to_arrays([Image.open(PORTRAIT_PATH)], "RGB", (width, height))
        for title, pixels in make_memory_layouts(rgb).items():
            seconds = measure_seconds(partial(search.read_planes, pixels), 15)
            rows.setdefault(title, [title]).append(f"{seconds / width / height * 1e9:.2f}")
    sizes = [f"{width}×{height}" for width, height in FRAME_SIZES]
    print_table(["Conversion to planes, ns per pixel", *sizes], rows.values())


def print_large_images(args: argparse.Namespace) -> None:
    """Print the time per pixel on mosaics, the gain from two threads, and the peak memory."""
    portraits = read_image_sample(args.data / "fddb" / "images")
    backgrounds = read_image_sample(args.data / "backgrounds")
    tile_sets = {
        "Grey background": convert_to_arrays(backgrounds[:12], "L", (160, 120)),
        "Grey crowd": convert_to_arrays(portraits, "L", (80, 96)),
        "Colour crowd": convert_to_arrays(portraits, "RGB", (80, 96)),
    }
    model = args.models[0]
    serial_detector = Detector(model, min_size=24, threads=1)
    parallel_detector = Detector(model, min_size=24, threads=2)
    sizes = [size for size in MOSAIC_SIZES if np.prod(size) <= args.megapixels * 1e6]
    rows = []
    for title, tiles in tile_sets.items():
        for width, height in sizes:
            mosaic = make_mosaic(tiles, width, height)
            area = width * height
            serial_seconds = measure_seconds(partial(serial_detector.detect, mosaic))
            parallel_seconds = measure_seconds(partial(parallel_detector.detect, mosaic))
            faces = serial_detector.detect(mosaic)
            rows.append(
                [
                    f"{title}, {area / 1e6:.1f} megapixels",
                    f"{len(faces):,}",
                    f"{serial_seconds / area * 1e9:.1f}",
                    f"{serial_seconds / parallel_seconds:.2f}×",
                    "yes" if faces == parallel_detector.detect(mosaic) else "NO",
                ]
            )
    title = f"{format_model_name(model)}, from 24 px"
    print_table([title, "Faces", "ns per pixel", "Speed-up on two threads", "Same result"], rows)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "large.jpg")
        Image.fromarray(mosaic).save(path)
        usage = measure_command(FACEDETECT_COMMAND, "--model", model, "--min-size", 24, path)
    print(f"\n`facedetect` needs {usage.peak_megabytes:.0f} MB for the last image, as a JPEG.")


def print_startup(args: argparse.Namespace) -> None:
    """Print the wall time of short processes, first with an empty kernel cache."""
    command = [FACEDETECT_COMMAND, "--model", args.models[0], PORTRAIT_PATH]
    with tempfile.TemporaryDirectory() as cache_directory:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache_directory}
        measure = partial(measure_command, env=environment, repeat_count=15)
        usages = {
            "First `facedetect image.jpg`, compiling": measure(*command, repeat_count=1),
            "`facedetect image.jpg`": measure(*command),
            '`python -c "import numba"`': measure(sys.executable, "-c", "import numba"),
            "`facedetect --help`": measure(FACEDETECT_COMMAND, "--help"),
        }
    rows = [[title, f"{usage.wall_seconds:.2f}"] for title, usage in usages.items()]
    print_table(["Whole process", "Seconds"], rows)


PARTS = {
    "peers": print_peer_comparison,
    "layouts": print_layouts,
    "large": print_large_images,
    "start": print_startup,
}


def main() -> None:
    parser = make_parser(__doc__)
    add_every_option(parser)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--peers", nargs="*", choices=["alt2", "dlib"], default=["alt2", "dlib"])
    parser.add_argument("--megapixels", type=int, default=48, help="the maximum size of an image")
    args = parser.parse_args()
    for part in args.only:
        PARTS[part](args)


if __name__ == "__main__":
    run_benchmark(main)
