"""Tracking on three clips of a person facing a camera: jitter, lag, time and memory."""

import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from common import FACEDETECT_COMMAND, format_model_name, make_parser, print_table, run_benchmark
from peers import measure_peer_seconds

from facedetect import Detector, Face, Tracker
from facedetect.detection.detector import SearchConfig
from facedetect.io.image_reader import ImagePlanes
from facedetect.io.video_reader import VideoReader
from facedetect.tracking.tracked_frame import read_frame_planes

MIN_SIZE = 24
CLIP_HEADER = [
    "Model",
    "Clip",
    "Ids",
    "Frames with a box",
    "Jitter untracked, px",
    "Jitter tracked, px",
    "Lag, px",
    "alt2, ms",
    "Full scan, ms",
    "Tracking, ms",
    "Speed-up over alt2",
]


def time_passes[T](
    make_function: Callable[[], Callable[[ImagePlanes], T]],
    frames: list[ImagePlanes],
    repeat_count: int,
) -> tuple[list[T], float]:
    """Apply a new function to `frames` in each pass.

    Returns:
        The result for each frame, and the fastest pass's CPU seconds per frame.
    """
    pass_seconds = []
    for _ in range(repeat_count):
        function = make_function()
        start = time.process_time()
        results = [function(frame) for frame in frames]
        pass_seconds.append(time.process_time() - start)
    return results, min(pass_seconds) / len(frames)


def get_best_boxes(frame_faces: Sequence[Sequence[Face]]) -> np.ndarray:
    """Return the center and size of each frame's highest-scoring face; NaN where there is none."""
    boxes = np.full((len(frame_faces), 4), np.nan)
    for index, faces in enumerate(frame_faces):
        if faces:
            face = max(faces, key=lambda face: face.score)
            boxes[index] = face.x + face.w / 2, face.y + face.h / 2, face.w, face.h
    return boxes


def compute_jitter(boxes: np.ndarray) -> float:
    """Return the mean absolute change between consecutive frames, in pixels."""
    return float(np.nanmean(np.abs(np.diff(boxes, axis=0))))


def compute_lag(tracked_boxes: np.ndarray, detected_boxes: np.ndarray) -> float:
    """Return the mean distance in pixels from a centered five-frame average of the detections."""
    windows = np.lib.stride_tricks.sliding_window_view(detected_boxes[:, :2], 5, axis=0)
    return float(np.nanmean(np.hypot(*(tracked_boxes[2:-2, :2] - windows.mean(axis=2)).T)))


def measure_clip(path: Path, model: str, repeat_count: int) -> list[object]:
    """Return the cells under CLIP_HEADER. Decoding is not timed."""
    detector = Detector(model, min_size=MIN_SIZE, threads=1)
    with closing(VideoReader(path)) as reader:
        frames = [read_frame_planes(detector, frame) for frame in reader]
    detected, scan_seconds = time_passes(
        lambda: SearchConfig.from_detector(detector).find_faces, frames, repeat_count
    )
    tracked, tracking_seconds = time_passes(
        lambda: Tracker(detector).update_planes, frames, repeat_count
    )
    alt2_seconds = measure_peer_seconds("alt2", [frame.pixels for frame in frames], MIN_SIZE)
    detected_boxes, tracked_boxes = get_best_boxes(detected), get_best_boxes(tracked)
    detected_jitter, tracked_jitter = compute_jitter(detected_boxes), compute_jitter(tracked_boxes)
    return [
        format_model_name(model),
        path.stem,
        len({face.id for faces in tracked for face in faces}),
        f"{np.mean(list(map(bool, tracked))):.1%}",
        f"{detected_jitter:.2f}",
        f"{tracked_jitter:.2f} ({tracked_jitter / detected_jitter:.0%})",
        f"{compute_lag(tracked_boxes, detected_boxes):.1f}",
        f"{alt2_seconds * 1e3:.0f}",
        f"{scan_seconds * 1e3:.2f}",
        f"{tracking_seconds * 1e3:.2f}",
        f"{alt2_seconds / tracking_seconds:.0f}×",
    ]


def write_looped_clip(source: Path, target: Path, frame_count: int) -> None:
    """Repeat a clip, at a quarter of its area to shorten the run."""
    with av.open(source) as input_file:
        frames = [frame.reformat(320, 240, "yuv420p") for frame in input_file.decode(video=0)]
    with av.open(target, "w") as output_file:
        options = {"preset": "ultrafast"}
        stream = output_file.add_stream("libx264", 30, options, width=320, height=240)
        for index in range(frame_count):
            frame = frames[index % len(frames)]
            frame.pts = index
            frame.time_base = Fraction(1, 30)
            output_file.mux(stream.encode(frame))
        output_file.mux(stream.encode(None))


def iterate_memory_rows(clip_path: Path, model: str, frame_count: int) -> Iterator[list[str]]:
    """Yield the command's resident memory while it tracks, draws and encodes a video (Linux)."""
    sampled_counts = {frame_count * tenths // 10 for tenths in (1, 3, 5, 7, 10)}
    with tempfile.TemporaryDirectory() as directory:
        input_path = Path(directory, "long.mp4")
        # The extra frames keep the process alive until the last sample.
        write_looped_clip(clip_path, input_path, frame_count + 2000)
        command = [FACEDETECT_COMMAND, "video", str(input_path), "--model", model, "--json"]
        command += ["-o", f"{directory}/output.mp4"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            assert process.stdout
            for count, _ in enumerate(process.stdout, 1):
                if count in sampled_counts:
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    kilobytes = int(status.split("VmRSS:")[1].split()[0])
                    yield [f"{count:,}", f"{kilobytes / 1024:.1f}"]


def main() -> None:
    parser = make_parser(__doc__, models=["default"])
    parser.add_argument("--repeats", type=int, default=5, help="how often each clip is timed")
    parser.add_argument(
        "--frames", type=int, default=20_000, help="the length of the memory test; 0 skips it"
    )
    args = parser.parse_args()
    paths = sorted((args.data / "video").glob("*.mkv"))
    if not paths:
        parser.error(f"no .mkv files in {args.data / 'video'}")
    rows = (measure_clip(path, model, args.repeats) for model in args.models for path in paths)
    print_table(CLIP_HEADER, rows)
    for model in args.models if args.frames else ():
        header = [f"Frames, {format_model_name(model)}", "Memory, MB"]
        print_table(header, iterate_memory_rows(paths[0], model, args.frames))


if __name__ == "__main__":
    run_benchmark(main)
