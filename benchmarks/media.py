"""Phone photographs, a crowd, and 1080p and 4K video, through the API and the command, on one core.

All times are CPU time. The codec time is that of decoding the same file, and with `--blur` of
encoding it too. The command's time includes its start-up.
"""

import argparse
import subprocess
import tempfile
from collections import deque
from collections.abc import Callable
from contextlib import closing
from fractions import Fraction
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import av
from common import (
    FACEDETECT_COMMAND,
    TRAINING_DATA_DIRECTORY,
    convert_to_arrays,
    format_model_name,
    make_mosaic,
    make_parser,
    measure_command,
    print_table,
    read_image_sample,
    run_benchmark,
)
from PIL import Image
from workers import time_call

from facedetect import Detector, annotate_video, read_picture, track_video
from facedetect.anonymization.high_recall import HighRecallDetector
from facedetect.anonymization.redaction import RedactionStyle
from facedetect.io.image_formats import get_format_from_suffix
from facedetect.io.image_writer import encode_image
from facedetect.io.output_transaction import OutputTransaction
from facedetect.io.video_reader import VideoReader
from facedetect.io.video_writer import VideoWriter
from facedetect.processing.images import ImageProcessor, ImageTask


class ClipFormat(NamedTuple):
    """The size and length of a test video."""

    size: tuple[int, int]
    frame_count: int
    blur_frame_count: int  # lower, since hiding takes much longer


CLIP_FORMATS = {"1080p": ClipFormat((1920, 1080), 48, 8), "4K": ClipFormat((3840, 2160), 24, 3)}
COLUMN_TITLES = ["Codec alone, ms", "API, ms", "Command, total s", "Command, MB"]
BLUR_ROW_TITLE = "The same with `--blur`"


def measure_cpu_seconds(function: Callable[[], object]) -> float:
    """Return the lowest CPU time of five calls, or of as many as start within a second."""
    times: list[float] = []
    while len(times) < 5 and sum(times) < 1:
        times.append(time_call(function)[1])
    return min(times)


def measure_cells(
    model: str,
    run_codec: Callable[[], object],
    run_api: Callable[[], object],
    arguments: list[str | Path],
    frame_count: int = 1,
) -> list[str]:
    """Return the cells under COLUMN_TITLES. `arguments` are those of the command."""
    seconds = measure_cpu_seconds(run_codec), measure_cpu_seconds(run_api)
    options = "--model", model, "--jobs", 1
    usage = measure_command(FACEDETECT_COMMAND, *arguments, *options, stderr=subprocess.DEVNULL)
    return [
        *(f"{value / frame_count * 1e3:,.1f}" for value in seconds),
        f"{usage.cpu_seconds:.2f}",
        f"{usage.peak_megabytes:.0f}",
    ]


def transcode_image(path: Path) -> None:
    """Decode an image, and encode it in memory in the same format."""
    encode_image(read_picture(path), get_format_from_suffix(path.name))


def print_images(model: str, args: argparse.Namespace, temporary_directory: Path) -> None:
    """Print the table of 12-megapixel images."""
    paths = {
        "HEIC": args.data / "formats" / "heif" / "arrow.heic",
        "JPEG": temporary_directory / "phone.jpg",
        "Crowd, JPEG": temporary_directory / "crowd.jpg",
    }
    read_picture(paths["HEIC"]).save(paths["JPEG"], quality=92)
    tiles = convert_to_arrays(read_image_sample(args.data / "fddb" / "images"), "RGB", (200, 240))
    Image.fromarray(make_mosaic(tiles, 4032, 3024)).save(paths["Crowd, JPEG"], quality=92)

    detector = Detector(model, threads=1)
    processor = ImageProcessor(
        detector=HighRecallDetector(model, threads=1),
        base_directory=".",
        encodes_output=True,
        redaction_style=RedactionStyle(),
    )
    rows = []
    for title, path in paths.items():
        detect = partial(detector.detect, path)
        cells = measure_cells(model, partial(read_picture, path), detect, [path])
        rows.append([f"{title}, {len(detect())} faces", *cells])
        output_path = temporary_directory / f"blurred{path.suffix}"
        cells = measure_cells(
            model,
            partial(transcode_image, path),
            partial(processor, ImageTask(str(path))),
            [path, "--blur", "-o", output_path, "--overwrite"],
        )
        rows.append([BLUR_ROW_TITLE, *cells])
    print_table([f"12 megapixels, {format_model_name(model)}", *COLUMN_TITLES], rows)


def write_scaled_clip(source: Path, target: Path, size: tuple[int, int], frame_count: int) -> None:
    """Write the first frames of `source` to `target`, at the (width, height) `size`."""
    with av.open(source) as input_file, av.open(target, "w") as output_file:
        stream = output_file.add_stream("libx264", 25, {"preset": "superfast"})
        stream.width, stream.height = size
        for index, frame in enumerate(islice(input_file.decode(video=0), frame_count)):
            frame = frame.reformat(*size, "yuv420p", dst_color_range=1)
            frame.pts = index
            frame.time_base = Fraction(1, 25)
            output_file.mux(stream.encode(frame))
        output_file.mux(stream.encode(None))


def decode_video(path: Path) -> None:
    """Decode every frame, and discard it."""
    with closing(VideoReader(path, threads=1)) as reader:
        deque(reader, maxlen=0)


def transcode_video(path: Path, output_path: Path) -> None:
    """Decode every frame, and encode it unchanged."""
    with (
        OutputTransaction(overwrite=True) as transaction,
        closing(VideoReader(path, threads=1)) as reader,
        closing(VideoWriter.from_reader(reader, output_path, transaction)) as writer,
    ):
        for frame in reader:
            writer.write_frame(frame, frame.to_yuv())


def print_videos(model: str, args: argparse.Namespace, temporary_directory: Path) -> None:
    """Print the table of 1080p and 4K videos."""
    detector = Detector(model, threads=1)
    high_recall_detector = HighRecallDetector(model, threads=1)
    clip_path = temporary_directory / "clip.mp4"
    output_path = temporary_directory / "blurred.mp4"

    def measure_tracking(frame_count: int) -> list[str]:
        return measure_cells(
            model,
            lambda: decode_video(clip_path),
            lambda: list(track_video(clip_path, detector=detector)),
            ["video", clip_path],
            frame_count,
        )

    def measure_blurring(frame_count: int) -> list[str]:
        return measure_cells(
            model,
            lambda: transcode_video(clip_path, output_path),
            lambda: annotate_video(
                clip_path, output_path, hide="blur", detector=high_recall_detector, overwrite=True
            ),
            ["video", clip_path, "--blur", "-o", output_path, "--overwrite"],
            frame_count,
        )

    sources = {"Street": args.street, "One person": args.data / "video" / "book.mkv"}
    rows = []
    for scene, source in sources.items():
        for name, (size, frame_count, blur_frame_count) in CLIP_FORMATS.items():
            write_scaled_clip(source, clip_path, size, frame_count)
            rows.append([f"{scene}, {name}", frame_count, *measure_tracking(frame_count)])
            if source == args.street:  # hiding searches every frame in full, whatever it shows
                write_scaled_clip(source, clip_path, size, blur_frame_count)
                rows.append([BLUR_ROW_TITLE, blur_frame_count, *measure_blurring(blur_frame_count)])
    title = f"Video, {format_model_name(model)}; ms per frame"
    print_table([title, "Frames", *COLUMN_TITLES], rows)


PARTS = {"photos": print_images, "videos": print_videos}


def main() -> None:
    parser = make_parser(__doc__, models=["default"])
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument(
        "--street",
        type=Path,
        default=TRAINING_DATA_DIRECTORY / "video" / "street.mp4",
        help="a video of a crowd",
    )
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        for model in args.models:
            for part in args.only:
                PARTS[part](model, args, Path(directory))


if __name__ == "__main__":
    run_benchmark(main)
