"""The live loop: take the latest frame, track its faces, display it and record it."""

import os
import time
from collections import deque
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing
from dataclasses import replace
from fractions import Fraction
from functools import partial
from itertools import count
from pathlib import Path
from typing import NamedTuple, Self

from facedetect.anonymization.gap_filling import TrackGapFiller
from facedetect.anonymization.high_recall import make_high_recall_factory
from facedetect.anonymization.redaction import RedactionStyle
from facedetect.anonymization.video_redaction import redact_frame
from facedetect.detection.detector import Detector
from facedetect.io.live_source import LiveSource
from facedetect.io.output_transaction import OutputTransaction
from facedetect.io.video_frame import VideoFrame
from facedetect.io.video_writer import VideoWriter, check_video_output
from facedetect.processing.window import PreviewWindow
from facedetect.tracking.tracked_frame import TrackedFrame, read_frame_planes
from facedetect.tracking.tracker import DEFAULT_SPREAD, TrackedFace, Tracker
from facedetect.visualization.heat_map import compute_heat_map
from facedetect.visualization.overlay import annotate_frame

# Shorter than for a file, because a recording buffers `_MAX_GAP_FRAMES` frames in memory.
_MAX_GAP_FRAMES = 30
_HOLD_FRAMES = 15
_STATUS_INTERVAL_SECONDS = 0.5  # long enough to read the status line


def process_live_source(
    source: str,
    make_detector: Callable[..., Detector],
    *,
    style: RedactionStyle,
    hide: bool = False,
    window: PreviewWindow | None = None,
    output: str | None = None,
    overwrite: bool = False,
    landmarks: bool = False,
    should_stop: Callable[[], bool],
    print_message: Callable[[str], None],
) -> Generator[TrackedFrame]:
    """Yield the faces in each frame that is not dropped, until the source ends or the user quits.

    Args:
        source: A camera's index or device file, a stream's URL, or a video file.
        make_detector: Returns a detector, given the keywords `high_recall` and `min_size`.
        style: How faces are redacted while redaction is on.
        hide: Whether redaction is initially on. The key "b" toggles it.
        window: Displays the frames and supplies key presses.
        output: The file to record to.
        overwrite: Whether a recording that ends normally may replace an existing `output`.
        landmarks: Whether the recording shows landmarks as well as boxes.
        should_stop: Polled continually. If it returns True, the recording ends normally.
        print_message: Reports the name of a snapshot or of a recovered recording.
    """
    transaction = OutputTransaction(overwrite=overwrite, inputs=[source])
    if output is not None:
        check_video_output(output, transaction)
    plain_detector = make_detector()
    get_high_recall_detector = make_high_recall_factory(partial(make_detector, high_recall=True))
    tracker = Tracker(plain_detector, memory=_MAX_GAP_FRAMES)
    meter = _FrameRateMeter()
    show_heat_map = False
    gap_filler = recorder = None
    # In this order, the camera is released before the recording is finished.
    with transaction, ExitStack() as stack, closing(LiveSource(source)) as live_source:
        for frame in live_source:
            if frame:
                size = frame.view.size
                if gap_filler is None:
                    gap_filler = TrackGapFiller(*size, gap=_MAX_GAP_FRAMES, hold=_HOLD_FRAMES)
                gap_filler.frame_size = size
                if output and not recorder:
                    writer = VideoWriter(
                        output,
                        transaction,
                        frame.view,
                        live_source.frame_rate,
                        threads=plain_detector.threads,
                    )
                    recorder = _Recorder(writer, output, gap_filler, landmarks, print_message)
                    stack.enter_context(recorder)
                tracker.detector = get_high_recall_detector(*size) if hide else plain_detector
                tracker.spread = 1 if hide else DEFAULT_SPREAD
                active_style = style if hide else None

                planes = read_frame_planes(tracker.detector, frame)
                start_time = time.perf_counter()
                faces = tracker.update_planes(planes)
                meter.add_frame(time.perf_counter() - start_time)
                gap_filler.add_frame(faces)
                if hide:
                    faces = gap_filler.get_faces(gap_filler.frame_count - 1)
                if recorder:
                    recorder.add_frame(frame, faces, active_style)
                if window:
                    heat_map = None
                    if show_heat_map:
                        display_size = window.get_display_size(frame.view)
                        heat_map = compute_heat_map(tracker.scheduler, display_size)
                    window.show_frame(frame, faces, meter.status, active_style, heat_map)
                yield TrackedFrame.from_frame(frame, faces)

            key = window.poll_key() if window else ""
            if key == "q" or should_stop():
                return
            if key == "b":
                hide = not hide
            elif key == "v":
                show_heat_map = not show_heat_map
            elif key == "s" and window and (message := window.save_snapshot()):
                print_message(message)


class _BufferedFrame(NamedTuple):
    frame: VideoFrame
    faces: list[TrackedFace]
    style: RedactionStyle | None  # None if redaction was off


class _Recorder:
    """Delays frames, so that a face can be redacted in frames before its first detection.

    Leaving its `with` block finishes the recording. A failed run must not replace an existing
    file, but a live recording cannot be repeated, so it is then saved under a new name.
    """

    def __init__(
        self,
        writer: VideoWriter,
        output: str,
        gap_filler: TrackGapFiller,
        landmarks: bool,
        print_message: Callable[[str], None],
    ) -> None:
        self._writer = writer
        self._output = Path(output)
        self._gap_filler = gap_filler
        self._landmarks = landmarks
        self._print_message = print_message
        self._buffer: deque[_BufferedFrame] = deque()
        self._start_time: Fraction | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        has_failed = exception_type is not None
        try:
            while self._buffer and self._writer.is_open:
                self._write_oldest_frame()
        except BaseException:
            has_failed = True
            raise
        finally:
            recovery_path = self._choose_recovery_path() if has_failed else None
            self._writer.close(recovery_path)
            if recovery_path and recovery_path.exists():
                self._print_message(
                    f"{self._output} is unchanged; the recording so far is in {recovery_path}"
                )

    def add_frame(
        self, frame: VideoFrame, faces: list[TrackedFace], style: RedactionStyle | None
    ) -> None:
        """Buffer `frame`, which must already have been added to the gap filler."""
        if self._start_time is None:
            self._start_time = frame.time
        frame = replace(frame, time=frame.time - self._start_time)
        self._buffer.append(_BufferedFrame(frame, faces, style))
        if len(self._buffer) > self._gap_filler.gap:
            self._write_oldest_frame()

    def _write_oldest_frame(self) -> None:
        index = self._gap_filler.frame_count - len(self._buffer)
        frame, faces, style = self._buffer.popleft()
        if style:
            yuv = redact_frame(frame, self._gap_filler.get_faces(index), style)
        else:
            yuv = annotate_frame(frame, faces, landmarks=self._landmarks)
        self._writer.write_frame(frame, yuv)

    def _choose_recovery_path(self) -> Path | None:
        """Return an unused path beside the output, or None if the output has no content."""
        output = self._output
        if not (output.is_symlink() or output.is_file() and output.stat().st_size):
            return None
        paths = (output.with_stem(f"{output.stem}-partial-{number}") for number in count(1))
        return next(path for path in paths if not os.path.lexists(path))


class _FrameRateMeter:
    """Formats the mean frame rate and detection time of each interval as `status`."""

    def __init__(self) -> None:
        self.status = "measuring"
        self._interval_start: float | None = None
        self._frame_count = 0
        self._detection_seconds = 0.0

    def add_frame(self, detection_seconds: float) -> None:
        now = time.perf_counter()
        if self._interval_start is None:  # the first frame's time includes loading the kernels
            self._interval_start = now
            return
        self._frame_count += 1
        self._detection_seconds += detection_seconds
        if (elapsed_seconds := now - self._interval_start) >= _STATUS_INTERVAL_SECONDS:
            frame_rate = self._frame_count / elapsed_seconds
            detection_ms = 1000 * self._detection_seconds / self._frame_count
            self.status = f"{frame_rate:.0f} frames/s    detection {detection_ms:.1f} ms"
            self._interval_start = now
            self._frame_count = 0
            self._detection_seconds = 0.0
