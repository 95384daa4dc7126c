"""The latest frame of a live source. Older frames are dropped, so latency stays bounded."""

import re
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import av

from facedetect.errors import FacedetectError
from facedetect.io.camera import Camera
from facedetect.io.source_names import get_display_name, is_url
from facedetect.io.video_frame import FrameView, VideoFrame
from facedetect.io.video_reader import DEFAULT_FRAME_RATE, READ_TIMEOUT_SECONDS, VideoReader

_POLL_INTERVAL_SECONDS = 0.01  # lets the caller handle key presses while it waits for a frame
_CLOSE_TIMEOUT_SECONDS = 1.0  # a stalled source may never return from a read


class LiveSource:
    """Reads a source on a background thread. A source with timestamps is played in real time.

    Args:
        source: A camera's index or device file, a stream's URL, or a video file.

    Attributes:
        frame_rate: The nominal number of frames per second, valid from the first frame.
    """

    def __init__(self, source: str) -> None:
        self.frame_rate = DEFAULT_FRAME_RATE
        self._source = source
        self._name = get_display_name(source)
        self._device = _parse_camera_device(source)
        # macOS requests camera permission only on the main thread. Elsewhere the background
        # thread opens the camera, so that a driver that hangs causes a timeout.
        needs_main_thread = sys.platform == "darwin" and self._device is not None
        self._opened_source = self._open_source() if needs_main_thread else None
        self._state_changed = threading.Condition()
        self._latest_frame: VideoFrame | None = None
        self._error: Exception | None = None
        self._has_ended = False
        # When the next frame is expected. Opening a stream has a timeout of its own.
        self._expected_time = time.monotonic() + READ_TIMEOUT_SECONDS
        self._first_frame_processed = threading.Event()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._read_frames, daemon=True)
        self._thread.start()

    def __iter__(self) -> Iterator[VideoFrame | None]:
        """Yield the latest frame, or None after each poll interval without a new frame."""
        while True:
            with self._state_changed:
                self._state_changed.wait_for(
                    lambda: self._latest_frame or self._has_ended, _POLL_INTERVAL_SECONDS
                )
                frame = self._latest_frame
                has_ended = self._has_ended
                self._latest_frame = None
            if frame is None and has_ended:
                if self._error:
                    raise self._error
                return
            if frame is None and time.monotonic() > self._expected_time + READ_TIMEOUT_SECONDS:
                raise FacedetectError(
                    f"{self._name}: no frame for {READ_TIMEOUT_SECONDS} s; "
                    "check its connection and try again"
                )
            yield frame
            if frame:
                self._first_frame_processed.set()

    def close(self) -> None:
        """Stop the background thread, which releases the source."""
        self._closed.set()
        self._first_frame_processed.set()
        self._thread.join(_CLOSE_TIMEOUT_SECONDS)

    def _open_source(self) -> Camera | VideoReader:
        if self._device is not None:
            return Camera(self._device)
        return VideoReader(self._source, live=is_url(self._source))

    def _read_frames(self) -> None:
        try:
            with closing(self._opened_source or self._open_source()) as source:
                self._name = source.name
                self._expected_time = time.monotonic()
                for frame in self._iterate_frames(source):
                    if self._closed.is_set():
                        break
                    with self._state_changed:
                        self._latest_frame = frame
                        self._expected_time = time.monotonic()
                        self._state_changed.notify()
        except Exception as error:  # raised again on the caller's thread
            self._error = error
        with self._state_changed:
            self._has_ended = True
            self._state_changed.notify()

    def _iterate_frames(self, source: Camera | VideoReader) -> Iterator[VideoFrame]:
        if isinstance(source, Camera):
            return _assign_arrival_times(_iterate_camera_frames(source))
        self.frame_rate = source.frame_rate
        if source.has_timestamps:
            return self._play_in_real_time(source)
        return _assign_arrival_times(source)

    def _play_in_real_time(self, reader: VideoReader) -> Iterator[VideoFrame]:
        start_time = None
        for frame in reader:
            if start_time is not None:
                self._expected_time = start_time + float(frame.time)
                self._closed.wait(self._expected_time - time.monotonic())
            yield frame
            if start_time is None:
                self._first_frame_processed.wait()  # the first frame is slow: it loads the kernels
                start_time = time.monotonic() - float(frame.time)


def _parse_camera_device(source: str) -> int | str | None:
    """Return the camera index or device file that `source` names; None for a URL or a video."""
    if re.fullmatch(r"[0-9]{1,4}", source):
        return int(source)
    is_device = source.startswith(("/dev/video", "/dev/v4l/")) or Path(source).is_char_device()
    return source if is_device else None


def _iterate_camera_frames(camera: Camera) -> Iterator[VideoFrame]:
    view = None
    for index, pixels in enumerate(camera):
        decoded = av.VideoFrame.from_ndarray(pixels, "bgr24" if pixels.ndim == 3 else "gray")
        view = FrameView.from_frame(decoded, view)
        yield VideoFrame(index, Fraction(0), 1 / DEFAULT_FRAME_RATE, decoded, view)


def _assign_arrival_times(frames: Iterable[VideoFrame]) -> Iterator[VideoFrame]:
    start_ns = 0
    for frame in frames:
        start_ns = start_ns or time.monotonic_ns()
        elapsed_microseconds = (time.monotonic_ns() - start_ns) // 1000
        yield replace(frame, time=Fraction(elapsed_microseconds, 1_000_000))
