"""Writing H.264 video that browsers play, with each frame at its own time."""

import math
import os
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from facedetect.errors import FacedetectError
from facedetect.io.audio import AudioCopier
from facedetect.io.output_transaction import OutputTransaction
from facedetect.io.paths import StrPath
from facedetect.io.source_names import get_display_name, is_url
from facedetect.io.video_frame import LIMITED_RANGE, FrameView, VideoFrame, make_letterbox_graph
from facedetect.io.video_reader import VideoReader

_CONTAINER_FORMATS = frozendict({".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska"})
# Without B-frames, frames are stored in presentation order and each keeps its exact duration.
_X264_OPTIONS = frozendict(preset="veryfast", crf="20", bf="0")
_X264_INTERMEDIATE_OPTIONS = _X264_OPTIONS | {"crf": "14"}  # for frames that are encoded again
_DEFAULT_TIME_BASE = Fraction(1, 90_000)
_MAX_TICKS_PER_SECOND = 2_000_000  # a finer time base would overflow MP4's counters


def check_video_output(path: StrPath, transaction: OutputTransaction) -> None:
    """Raise FacedetectError unless `transaction` may write a video to `path`."""
    if is_url(os.fspath(path)):
        raise FacedetectError(f"{get_display_name(os.fspath(path))}: the output must be a file")
    transaction.check_path(path)
    if Path(path).suffix.lower() not in _CONTAINER_FORMATS:
        suffixes = " ".join(_CONTAINER_FORMATS)
        raise FacedetectError(f"{path}: cannot write this type of file; choose from {suffixes}")
    if not (directory := Path(path).parent).is_dir():
        raise FacedetectError(f"{path}: cannot write: no directory {directory}")


class VideoWriter:
    """Encodes frames, and optionally a file's audio. No metadata or other stream is copied.

    `close` passes a playable file of the frames written so far to the transaction. If there are
    no frames, or writing failed, it passes nothing.

    The video has the width of the widest frame and the height of the tallest. If a later frame is
    larger than the first, `close` encodes the video again at the final size.

    Args:
        path: The output file. Its suffix selects the container format.
        transaction: The run's transaction, which decides whether `path` is replaced.
        view: The first frame's view, for its size and color tags.
        frame_rate: The nominal number of frames per second.
        threads: The number of encoder threads; None uses every core.
        time_base: The unit of the source's timestamps, in seconds.
        audio_path: The file whose audio tracks are copied.
        size: The (width, height) to use instead of the view's.
    """

    def __init__(
        self,
        path: StrPath,
        transaction: OutputTransaction,
        view: FrameView,
        frame_rate: Fraction,
        *,
        threads: int | None = None,
        time_base: Fraction = _DEFAULT_TIME_BASE,
        audio_path: str | None = None,
        size: tuple[int, int] | None = None,
    ) -> None:
        check_video_output(path, transaction)
        self._path = path
        self._transaction = transaction
        self._color_tags = view.color_tags
        self._threads = threads
        self._frame_rate = frame_rate.limit_denominator(65535)
        width, height = size or view.size
        self._size = self._initial_size = width + width % 2, height + height % 2
        self._letterbox_sizes: tuple[tuple[int, int], tuple[int, int]] | None = None
        # A multiple of the source's tick rate keeps its timestamps exact.
        tick_rate = time_base.denominator * math.ceil(1000 / time_base.denominator)
        is_representable = tick_rate < _MAX_TICKS_PER_SECOND
        self._time_base = Fraction(1, tick_rate) if is_representable else _DEFAULT_TIME_BASE
        self._pending_durations: deque[int] = deque()  # of the frames buffered in the encoder
        self._last_timestamp = -1
        self._audio = None
        self._containers = ExitStack()
        self._output_file = ExitStack()  # closing it passes the file to the transaction
        self.is_open = True
        with self._discard_on_error():
            self._temporary_path = self._output_file.enter_context(transaction.open_temporary(path))
            container_format = _CONTAINER_FORMATS[Path(path).suffix.lower()]
            options = {} if container_format == "matroska" else {"movflags": "+faststart"}
            self._container = av.open(
                f"file:{self._temporary_path}", "w", container_format, options
            )
            self._containers.callback(self._container.close)
            self._stream = self._container.add_stream(
                "libx264", self._frame_rate, time_base=self._time_base
            )
            self._set_encoder(self._stream.codec_context, _X264_OPTIONS)
            if audio_path:
                self._audio = AudioCopier(audio_path, self._container)
                self._containers.callback(self._audio.close)

    @classmethod
    def from_reader(
        cls,
        reader: VideoReader,
        path: StrPath,
        transaction: OutputTransaction,
        size: tuple[int, int] | None = None,
    ) -> VideoWriter:
        """Return a writer with the timing, color tags and audio of the file that `reader` reads."""
        return cls(
            path,
            transaction,
            reader.view,
            reader.frame_rate,
            threads=reader.threads,
            time_base=reader.time_base,
            audio_path=reader.source,
            size=size,
        )

    def write_frame(self, frame: VideoFrame, yuv: np.ndarray) -> None:
        """Encode `yuv`, which has the layout of `frame.to_yuv()`, at the time of `frame`."""
        with self._discard_on_error():
            # A new frame has none of a decoded frame's side data, such as captions or camera data.
            output_frame = self._make_output_frame(yuv)
            timestamp = max(round(frame.time / self._time_base), self._last_timestamp + 1)
            output_frame.pts = self._last_timestamp = timestamp
            output_frame.time_base = self._time_base
            self._pending_durations.append(round(frame.duration / self._time_base))
            self._encode_frame(output_frame)
            if self._audio:
                self._audio.copy_until(frame.time + frame.duration)

    def copy_remaining_audio(self) -> None:
        """Copy the audio that continues after the last frame."""
        with self._discard_on_error():
            if self._audio:
                self._audio.copy_until(math.inf)

    def close(self, path: StrPath | None = None) -> None:
        """Finish the file, and pass it to the transaction.

        Args:
            path: A file in the same directory to save the video as, instead of the original path.
        """
        if not self.is_open or self._last_timestamp < 0:
            self.discard()
            return
        self.is_open = False
        with self._discard_on_error():
            self._encode_frame(None)
            if self._audio:
                self._audio.flush_encoders()
            self._containers.close()
        if self._size != self._initial_size:
            try:
                self._reencode_video(path or self._path)
            except BaseException:  # the first pass has every frame, and may be the only copy
                self._publish_file(path)
                raise
            self.discard()
        else:
            self._publish_file(path)

    def discard(self) -> None:
        """Stop writing, and delete the unfinished file."""
        self.is_open = False
        with suppress(av.FFmpegError, OSError):  # closing fails for the same reason as writing
            self._containers.close()
        # `open_temporary` deletes its file if its block ends with an exception.
        self._output_file.__exit__(FacedetectError, FacedetectError("discarded"), None)

    def _publish_file(self, path: StrPath | None) -> None:
        if path is None:
            self._output_file.close()
            return
        with self._transaction.open_temporary(path) as temporary_path:
            self._temporary_path.replace(temporary_path)
        self.discard()

    def _reencode_video(self, path: StrPath) -> None:
        """Write the finished temporary file to `path`, with the final size throughout."""
        with closing(VideoReader(self._temporary_path, threads=self._threads)) as reader:
            writer = VideoWriter.from_reader(reader, path, self._transaction, self._size)
            try:
                for frame in reader:
                    writer.write_frame(frame, frame.to_yuv())
                writer.copy_remaining_audio()
            except BaseException:
                writer.discard()
                raise
            writer.close()

    def _make_output_frame(self, yuv: np.ndarray) -> av.VideoFrame:
        """Return `yuv` as a frame of the output size, which first grows if it is too small."""
        frame_size = yuv.shape[1], len(yuv) * 2 // 3
        size = max(frame_size[0], self._size[0]), max(frame_size[1], self._size[1])
        if size != self._size:
            self._encode_frame(None)
            self._size = size
            # An encoder without a stream writes its headers in band. FFmpeg reads those, but not
            # every player does, hence `_reencode_video`.
            self._set_encoder(av.CodecContext.create("libx264", "w"), _X264_INTERMEDIATE_OPTIONS)
        if frame_size == size:
            return av.VideoFrame.from_numpy_buffer(yuv, "yuv420p")
        frame = av.VideoFrame.from_ndarray(yuv, "yuv420p")  # has the padding that filters need
        if self._letterbox_sizes != (frame_size, size):
            self._letterbox_sizes = frame_size, size
            self._letterbox_graph = make_letterbox_graph(frame, *size)
        self._letterbox_graph.vpush(frame)
        return self._letterbox_graph.vpull()

    def _set_encoder(self, encoder: av.VideoCodecContext, options: frozendict[str, str]) -> None:
        encoder.options.update(options)
        encoder.framerate = self._frame_rate
        encoder.time_base = self._time_base
        encoder.width, encoder.height = self._size
        encoder.thread_type = "FRAME"
        encoder.thread_count = self._threads or 0
        encoder.pix_fmt = "yuv420p"
        encoder.color_range = LIMITED_RANGE
        encoder.colorspace, encoder.color_primaries, encoder.color_trc = self._color_tags
        self._encoder = encoder

    def _encode_frame(self, frame: av.VideoFrame | None) -> None:
        """Encode `frame`, or flush the encoder if it is None."""
        for packet in self._encoder.encode(frame):
            packet.stream = self._stream
            packet.duration = self._pending_durations.popleft()
            self._container.mux(packet)

    @contextmanager
    def _discard_on_error(self) -> Iterator[None]:
        try:
            yield
        except (av.FFmpegError, OSError) as error:
            self.discard()
            raise FacedetectError(f"{self._path}: cannot write: {error.strerror}") from error
        except BaseException as error:
            # After KeyboardInterrupt an open writer can still be closed, keeping its frames.
            if isinstance(error, Exception) or not self.is_open or self._last_timestamp < 0:
                self.discard()
            raise
