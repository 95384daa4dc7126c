"""Creating and reading the small videos that the tests use."""

import struct
from contextlib import closing
from fractions import Fraction
from functools import cache

import av
import numpy as np
from av.video.reformatter import Interpolation
from PIL import Image

from facedetect.io.output_transaction import OutputTransaction
from facedetect.io.video_reader import VideoReader
from facedetect.io.video_writer import VideoWriter
from tests.helpers.paths import ASTRONAUT_PATH

FACE_HEIGHT = 60  # approximate, in pixels, in `make_scene` at zoom 1
BEEP_START_SECONDS = 0.4


@cache
def _load_head(zoom):
    side = round(112 * zoom)
    return Image.open(ASTRONAUT_PATH).convert("RGB").crop((124, 18, 324, 218)).resize((side, side))


def make_scene(*centers, size=(320, 240), zoom=1.0):
    """Return an RGB frame with the astronaut's face at each (x, y) of `centers`."""
    image = Image.new("RGB", size, (150, 140, 125))
    head = _load_head(zoom)
    for x, y in centers:
        image.paste(head, (round(x - head.width / 2), round(y - head.height / 2)))
    return np.array(image)


SMALL_FRAME = make_scene((60, 60), size=(160, 120))
MOVING_FRAMES = [make_scene((60 + index, 60), size=(160, 120)) for index in range(25)]


def make_checkered_scene(center, size=(320, 240)):
    """Return a frame with a checkerboard at `center`, to simulate a face that is not detected."""
    rgb = make_scene(size=size)
    x, y = center
    squares = (np.indices((48, 48)) // 4).sum(axis=0) % 2 * 255
    rgb[y - 24 : y + 24, x - 24 : x + 24] = squares[..., None]
    return rgb


def measure_detail(rgb, center):
    """Return the mean absolute difference between nearby pixels of the face at `center`."""
    x, y = center
    patch = rgb[y - 22 : y + 22, x - 22 : x + 22, 1].astype(float)
    return np.abs(patch[2:, 2:] - patch[:-2, :-2]).mean()


def measure_error(actual, expected):
    """Return the mean absolute difference between two arrays of the same shape."""
    assert actual.shape == expected.shape
    return np.abs(actual.astype(float) - expected).mean()


def get_center(face):
    return np.array([face.x + face.w / 2, face.y + face.h / 2])


def write_clip(
    path,
    frames,
    *,
    times=None,
    codec="libx264",
    pix_fmt="yuv420p",
    audio_tracks=(),
    beep_intervals=((BEEP_START_SECONDS, np.inf),),
    prepare=None,
    options=None,
    rate=25,
    full_range=False,
):
    """Encode RGB or RGBA `frames`, and return `path`.

    Args:
        times: The frames' times in milliseconds; by default they are `1 / rate` seconds apart.
        audio_tracks: A (codec, sample rate, layout) for each track.
        beep_intervals: The (start, end) seconds during which the tracks have a tone.
        prepare: Called with the container and the video stream before anything is written. It
            may return additional packets.
        options: The muxer's options.
    """
    frames = list(frames)
    time_base = Fraction(1, 1000 if times else rate)
    times = times or range(len(frames))
    color_range = 2 if full_range else 1
    with av.open(f"file:{path}", "w", options=options or {}) as container:
        stream = container.add_stream(codec, rate, time_base=time_base)
        encoder = stream.codec_context
        encoder.height, encoder.width = frames[0].shape[:2]
        encoder.pix_fmt = pix_fmt
        encoder.color_range = color_range
        if codec == "libx264":
            encoder.options = {"preset": "superfast", "crf": "14"}
        elif codec.startswith("libvpx"):
            encoder.options = {"qmin": "0", "qmax": "4", "crf": "4", "auto-alt-ref": "0"}
        audio_streams = [
            container.add_stream(name, sample_rate, layout=layout)
            for name, sample_rate, layout in audio_tracks
        ]
        container.mux((prepare and prepare(container, stream)) or [])
        packets = []
        for pixels, time in zip(frames, times, strict=True):
            source_format = "rgba" if pixels.shape[2] == 4 else "rgb24"
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), source_format)
            frame = frame.reformat(format=pix_fmt, dst_color_range=color_range)
            frame.pts = time
            frame.time_base = time_base
            packets += stream.encode(frame)
        packets += stream.encode(None)
        duration = float(times[-1] * time_base) + 1 / rate
        for audio_stream in audio_streams:
            packets += _encode_beep(audio_stream, duration, beep_intervals)
        container.mux(packets)
    return path


def _encode_beep(stream, duration, intervals):
    encoder = stream.codec_context
    times = np.arange(round(duration * encoder.rate)) / encoder.rate
    is_audible = np.any([(start <= times) & (times < end) for start, end in intervals], axis=0)
    wave = 0.5 * np.sin(2 * np.pi * 440 * times) * is_audible
    samples = np.tile(wave.astype(np.float32), (encoder.channels, 1))
    packets = []
    for start in range(0, len(wave), 1000):
        chunk = np.ascontiguousarray(samples[:, start : start + 1000])
        frame = av.AudioFrame.from_ndarray(chunk, "fltp", encoder.layout.name)
        frame.sample_rate = encoder.rate
        frame.pts = start
        frame.time_base = Fraction(1, encoder.rate)
        packets += stream.encode(frame)
    return packets + stream.encode(None)


def join_clips(path, *parts):
    """Concatenate files, which is valid for raw H.264, MJPEG and MPEG-TS, and return `path`."""
    path.write_bytes(b"".join(part.read_bytes() for part in parts))
    return path


def write_changing_clip(path, *segments, **options):
    """Encode segments, each a list of frames of its own size, as one file; return `path`."""
    parts = (
        write_clip(path.with_stem(f"part{index}"), frames, **options)
        for index, frames in enumerate(segments)
    )
    return join_clips(path, *parts)


def remux_clip(source_path, output_path, keep_packet=lambda packet: True):
    """Copy the packets for which `keep_packet` is true to a new file, and return its path."""
    with av.open(source_path) as source, av.open(output_path, "w") as output:
        streams = [output.add_stream_from_template(stream) for stream in source.streams]
        for packet in source.demux():
            if packet.size and keep_packet(packet):
                packet.stream = streams[packet.stream.index]
                output.mux(packet)
    return output_path


def set_color_tags(path, settings):
    """Apply FFmpeg's h264_metadata filter to a raw H.264 file, in place, and return `path`."""
    with av.open(path) as container:
        bitstream_filter = av.BitStreamFilterContext(
            f"h264_metadata={settings}", container.streams.video[0]
        )
        packets = [
            bytes(filtered)
            for packet in container.demux()
            if packet.size
            for filtered in bitstream_filter.filter(packet)
        ]
    path.write_bytes(b"".join(packets))
    return path


def splice_mp4(data, start, end, replacement, parent_types):
    """Replace `data[start:end]` in place, and update the sizes of the enclosing MP4 boxes."""
    data[start:end] = replacement
    for box_type in parent_types:
        offset = data.rindex(box_type, 0, start) - 4
        size = int.from_bytes(data[offset : offset + 4]) + len(replacement) - (end - start)
        data[offset : offset + 4] = size.to_bytes(4)


def set_edit_list(path, *intervals):
    """Make every track of an MP4 or MOV file play only these (start, end) seconds."""
    data = bytearray(path.read_bytes())
    movie_offset = data.rindex(b"moov")
    (movie_timescale,) = struct.unpack_from(">i", data, data.rindex(b"mvhd") + 16)
    offset = len(data)
    while (offset := data.rfind(b"elst", movie_offset, offset)) > 0:
        (timescale,) = struct.unpack_from(">i", data, data.index(b"mdhd", offset) + 16)
        size, *_, codec_delay = struct.unpack_from(">6i", data, offset - 4)
        box = struct.pack(">i4sii", 16 + 12 * len(intervals), b"elst", 0, len(intervals))
        for start, end in intervals:
            duration = round((end - start) * movie_timescale)
            box += struct.pack(">iii", duration, codec_delay + round(start * timescale), 1 << 16)
        splice_mp4(data, offset - 4, offset - 4 + size, box, [b"edts", b"trak", b"moov"])
    path.write_bytes(data)
    return path


def copy_clip(source_path, output_path):
    """Copy a video through VideoReader and VideoWriter, and return `output_path`."""
    with (
        OutputTransaction(overwrite=True) as transaction,
        closing(VideoReader(source_path)) as reader,
        closing(VideoWriter.from_reader(reader, output_path, transaction)) as writer,
    ):
        for frame in reader:
            writer.write_frame(frame, frame.to_yuv())
        writer.copy_remaining_audio()
    return output_path


def read_frames(path):
    """Return the VideoFrames that VideoReader yields."""
    with closing(VideoReader(path)) as reader:
        return list(reader)


def read_clip(path):
    """Return each frame's stored RGB pixels and each frame's time, using only PyAV."""
    with av.open(f"file:{path}") as container:
        frames = list(container.decode(video=0))
    flags = Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
    images = [frame.to_ndarray(format="rgb24", interpolation=flags) for frame in frames]
    return images, [frame.time for frame in frames]


def find_beep_interval(path, track=0):
    """Return the start and end of a track's tone in seconds, ignoring gaps as players do."""
    with av.open(f"file:{path}") as container:
        frames = list(container.decode(audio=track))
    wave = np.concatenate([frame.to_ndarray()[0] for frame in frames])
    return frames[0].time + np.flatnonzero(np.abs(wave) > 0.1)[[0, -1]] / frames[0].sample_rate
