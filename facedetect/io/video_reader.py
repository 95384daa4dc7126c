"""Decoding a video file or a stream into frames, in presentation order and with their times."""

import heapq
import os
import stat
import struct
from collections.abc import Iterator
from fractions import Fraction
from itertools import chain

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition

from facedetect.errors import FacedetectError
from facedetect.io.media_container import (
    TimestampNormalizer,
    convert_to_fraction,
    get_start_time,
    open_container,
)
from facedetect.io.paths import StrPath
from facedetect.io.source_names import get_display_name
from facedetect.io.video_frame import Crop, FrameView, Layer, VideoFrame, is_convertible

READ_TIMEOUT_SECONDS = 10  # for a camera or a stream
DEFAULT_FRAME_RATE = Fraction(30)  # for a source that states none
_MAX_FRAME_RATE = 1000
_STREAM_PROBE_MICROSECONDS = 500_000  # delays a stream's first frame
# FFmpeg only estimates the duration of other formats.
_FORMATS_WITH_DURATION = ("mov", "matroska", "avi", "flv")
# FFmpeg's native decoders ignore the alpha channel of these codecs.
_ALPHA_DECODERS = frozendict(vp8="libvpx", vp9="libvpx-vp9")


class DamagedVideoError(FacedetectError):
    """Raised after the last decodable frame of a damaged or truncated file."""


class VideoReader:
    """The frames of the main video stream of a file or URL. Iterate over it once.

    A damaged file yields every frame that can be decoded, then raises DamagedVideoError.

    Args:
        source: A path, or a URL if `live`.
        live: Whether `source` is a network stream.
        threads: The number of decoder threads; None uses every core.
        layer: What the pixels of a frame with an alpha channel show.

    Attributes:
        name: `source` for use in messages, without credentials.
        frame_rate: The average number of frames per second.
        time_base: The unit of the stream's timestamps, in seconds.
        estimated_frame_count: 0 if it is unknown.
        has_timestamps: False for a real-time stream, whose timestamps may be synthetic.
        view: The first frame's view. Later frames may have other views.
    """

    def __init__(
        self,
        source: StrPath,
        *,
        live: bool = False,
        threads: int | None = None,
        layer: Layer = Layer.COMPOSITE,
    ) -> None:
        self.source = os.fspath(source)
        self.name = get_display_name(self.source)
        self.threads = threads
        self._is_live = live
        self._is_damaged = False
        self._container = self._open_stream() if live else self._open_file()
        try:
            self._stream = stream = self._select_video_stream()
            self._layer = Layer.COLOR if self._has_padding_as_alpha() else layer
            self._decoder = _make_decoder(stream)
            # Frame threading delays a live stream by one frame per thread.
            self._decoder.thread_type = "SLICE" if live else "AUTO"
            self._decoder.thread_count = threads or 0

            rates = map(convert_to_fraction, (stream.average_rate, stream.guessed_rate))
            valid_rates = (rate for rate in rates if 0 < rate <= _MAX_FRAME_RATE)
            self.frame_rate = next(valid_rates, DEFAULT_FRAME_RATE)
            self.time_base = convert_to_fraction(stream.time_base) or 1 / self.frame_rate
            duration = (self._container.duration or 0) / av.time_base
            self.estimated_frame_count = stream.frames or round(duration * self.frame_rate)
            self.has_timestamps = not live or duration > 0 or self._container.format.name == "hls"

            self._frames = self._iterate_frames()
            self._first_frame = [next(self._frames)]  # a list, so that `__iter__` can release it
            self.view = self._first_frame[0].view
        except BaseException:
            self._container.close()
            raise

    def __iter__(self) -> Iterator[VideoFrame]:
        return chain([self._first_frame.pop()], self._frames)

    def close(self) -> None:
        """Close the file or the connection."""
        self._container.close()

    # The errors of PyAV and the operating system quote the whole source, so none is chained.

    def _open_stream(self) -> InputContainer:
        options = {"analyzeduration": str(_STREAM_PROBE_MICROSECONDS)}
        if self.source.startswith("rtsp:"):  # behind NAT or Docker, UDP fails without an error
            options["rtsp_flags"] = "prefer_tcp"
        try:
            return av.open(
                self.source, "r", container_options=options, timeout=READ_TIMEOUT_SECONDS
            )
        except (av.FFmpegError, OSError) as error:
            raise FacedetectError(
                f"{self.name}: {_describe_error(error)}; "
                "check the URL, and that the stream is running"
            ) from None

    def _open_file(self) -> InputContainer:
        try:
            if not stat.S_ISREG(os.stat(self.source).st_mode):
                raise FacedetectError(f"{self.name}: not a file; name one video file")
            return open_container(self.source)
        except (FileNotFoundError, PermissionError, NotADirectoryError) as error:
            raise FacedetectError(f"{self.name}: {error.strerror}") from None
        except av.FFmpegError, OSError:
            raise FacedetectError(
                f"{self.name}: not a video, or a damaged one; check that it plays, or copy it again"
            ) from None

    def _select_video_stream(self) -> av.VideoStream:
        streams = [
            stream
            for stream in self._container.streams.video
            if stream.codec_context is not None
            and Disposition.attached_pic not in stream.disposition
        ]
        if not streams or self._container.format.name == "tty":  # FFmpeg would play a text file
            raise FacedetectError(f"{self.name}: contains no video that can be decoded")
        is_heif = "mif1" in self._container.metadata.get("compatible_brands", "")
        if is_heif and any(
            stream.codec_context.pix_fmt and stream.codec_context.pix_fmt.startswith("gray")
            for stream in streams[1:]
        ):
            raise FacedetectError(
                f"{self.name}: stores its alpha channel as a separate stream; "
                "process it as an image, with `facedetect FILE`"
            )
        return max(
            streams,
            key=lambda stream: (
                Disposition.default in stream.disposition,
                stream.codec_context.width,
            ),
        )

    def _has_padding_as_alpha(self) -> bool:
        """Return whether this is uncompressed 32-bit AVI whose fourth byte is always 0.

        Screen recorders write that byte as padding, but FFmpeg reports it as alpha.
        """
        codec = self._stream.codec_context
        encoding = self._container.format.name, codec.name, codec.pix_fmt
        if self._is_live or encoding != ("avi", "rawvideo", "bgra"):
            return False
        try:
            with open_container(self.source) as container:
                packets = container.demux(self._stream.index)
                return not any(np.frombuffer(packet, np.uint8)[3::4].any() for packet in packets)
        except av.FFmpegError:  # decoding reports the damage
            return False

    def _iterate_frames(self) -> Iterator[VideoFrame]:
        normalizer = TimestampNormalizer(get_start_time(self._container))
        codec = self._stream.codec_context
        crop = _read_crop(codec)
        # The stream's own decoder attaches the container's display matrix to every frame.
        display_matrix = None
        if self._decoder is not codec:
            display_matrix = codec.coded_side_data.get("display_matrix")
        # A pixel aspect ratio that only the container states is constant. The codec's may change.
        pixel_aspect = convert_to_fraction(self._stream.sample_aspect_ratio)
        is_aspect_constant = pixel_aspect != convert_to_fraction(codec.sample_aspect_ratio)
        view = None
        frame_count = 0
        for decoded, timestamp in self._decode_packets():
            if not is_convertible(decoded.format.name):
                raise FacedetectError(
                    f"{self.name}: cannot read the pixel format {decoded.format.name}; "
                    "export the video in another format"
                )
            # Between key frames, the decoder's state may already describe a later frame.
            if decoded.key_frame and not is_aspect_constant:
                pixel_aspect = convert_to_fraction(codec.sample_aspect_ratio)
            view = FrameView.from_frame(
                decoded, view, pixel_aspect, crop, display_matrix, self._layer
            )
            duration = (decoded.duration or 0) * self.time_base or 1 / self.frame_rate
            seconds = None if timestamp is None else timestamp * self.time_base
            time = normalizer.normalize_timestamp(seconds, duration)
            self._is_damaged |= decoded.is_corrupt
            yield VideoFrame(frame_count, time, duration, decoded, view)
            frame_count += 1
        if not frame_count:
            raise FacedetectError(f"{self.name}: no frame can be decoded; check that it plays")
        if self._is_damaged and not self._is_live:  # packet loss is normal in a stream
            raise DamagedVideoError(
                f"{self.name}: damaged or cut short; only {frame_count} frames could be decoded; "
                "copy it again for the rest"
            )

    def _decode_packets(self) -> Iterator[tuple[av.VideoFrame, int | None]]:
        """Yield each decoded frame with its presentation timestamp, in `time_base` units."""
        # AVI has timestamps in decoding order only; sorted, they are the presentation timestamps.
        is_avi = self._container.format.name == "avi"
        pending_timestamps: list[int] = []
        for packet in self._demux_packets():
            if is_avi and packet is not None and packet.dts is not None:
                heapq.heappush(pending_timestamps, packet.dts)
            try:
                frames = self._decoder.decode(packet)
            except av.FFmpegError:
                self._is_damaged = True
                frames = []
                del pending_timestamps[-1:]
            for frame in frames:
                yield frame, heapq.heappop(pending_timestamps) if pending_timestamps else frame.pts

    def _demux_packets(self) -> Iterator[av.Packet | None]:
        """Yield the video stream's packets, then None to flush the decoder."""
        end_timestamps: dict[int, int] = {}  # by stream index, in that stream's time base
        try:
            for packet in self._container.demux():
                timestamp = packet.dts if packet.pts is None else packet.pts
                if timestamp is not None:
                    end_timestamps[packet.stream_index] = max(
                        end_timestamps.get(packet.stream_index, 0),
                        timestamp + (packet.duration or 0),
                    )
                if packet.size and packet.stream is self._stream:
                    self._is_damaged |= packet.is_corrupt
                    yield packet
        except av.FFmpegError as error:
            if self._is_live:
                raise FacedetectError(
                    f"{self.name}: connection lost ({_describe_error(error)}); "
                    "check that the stream is still running"
                ) from None
            self._is_damaged = True
        tolerance_seconds = 0.25 + 2 / self.frame_rate
        self._is_damaged |= self._compute_missing_seconds(end_timestamps) > tolerance_seconds
        yield None

    def _compute_missing_seconds(self, end_timestamps: dict[int, int]) -> float:
        """Return the duration that the header states, minus the duration of the packets read."""
        container, stream = self._container, self._stream
        if not container.format.name.startswith(_FORMATS_WITH_DURATION):
            return 0
        stated_duration = stream.frames if container.format.name == "avi" else stream.duration
        if stated_duration:
            return float((stated_duration - end_timestamps.get(stream.index, 0)) * self.time_base)
        end_times = (
            timestamp * convert_to_fraction(container.streams[index].time_base)
            for index, timestamp in end_timestamps.items()
        )
        return (container.duration or 0) / av.time_base - float(max(end_times, default=0))


def _make_decoder(stream: av.VideoStream) -> av.VideoCodecContext:
    """Return the stream's own decoder, or one that also decodes WebM's alpha channel."""
    codec = stream.codec_context
    tags = {key.lower(): value for key, value in stream.metadata.items()}
    if codec.name not in _ALPHA_DECODERS or tags.get("alpha_mode", "0") == "0":
        return codec
    decoder = av.CodecContext.create(_ALPHA_DECODERS[codec.name], "r")
    assert isinstance(decoder, av.VideoCodecContext)
    decoder.color_primaries = codec.color_primaries
    decoder.color_trc = codec.color_trc
    return decoder


def _read_crop(codec: av.VideoCodecContext) -> Crop:
    """Return the crop that the container states."""
    side_data = codec.coded_side_data.get("frame_cropping")
    return Crop(*struct.unpack("<4I", side_data)) if side_data else Crop()


def _describe_error(error: av.FFmpegError | OSError) -> str:
    """Return the text of the error code, which unlike `str(error)` never contains the URL."""
    if isinstance(error, av.ExitError):
        return f"timed out after {READ_TIMEOUT_SECONDS} s"
    return str(error.strerror)
