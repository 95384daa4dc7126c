"""Copying a file's audio into another container: unchanged if possible, otherwise as AAC."""

import math
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import pairwise

import av
from av.container import OutputContainer

from facedetect.errors import FacedetectError
from facedetect.io.media_container import (
    TimestampNormalizer,
    convert_to_fraction,
    get_start_time,
    open_container,
)

# By channel count. Any other count is mixed to stereo.
_OUTPUT_LAYOUTS = frozendict({1: "mono", 6: "5.1", 8: "5.1"})
_BIT_RATE_PER_CHANNEL = 80_000
_MAX_PRIMING_SAMPLES = 2112  # the delay of Apple's AAC encoder; FFmpeg's is 1024
_MIN_GAP_SECONDS, _MAX_GAP_SECONDS = 0.05, 60  # gaps in this range are filled with silence


class AudioCopier:
    """Adds every audio track of the file at `path` to `output`, and nothing else of that file."""

    def __init__(self, path: str, output: OutputContainer) -> None:
        self._container = open_container(path)
        # Phones add a spatial audio track that FFmpeg cannot decode, beside one that it can.
        streams = [
            stream for stream in self._container.streams.audio if stream.codec_context is not None
        ]
        if self._container.streams.audio and not streams:
            self.close()
            raise FacedetectError(f"{path}: cannot decode its audio; convert that to AAC first")
        origin = get_start_time(self._container)
        self._tracks = {
            stream.index: _make_track(stream, output, origin)
            for stream in streams
            if stream.codec_context.sample_rate
        }
        self._packets = self._demux_packets()
        self._copied_time = Fraction(-1)

    def copy_until(self, time: Fraction | float) -> None:
        """Copy the audio up to `time` in seconds. Call it for each frame, to interleave the two."""
        while self._copied_time < time and (packet := next(self._packets, None)) is not None:
            self._copied_time = self._tracks[packet.stream_index].add_packet(packet)

    def flush_encoders(self) -> None:
        """Write the samples that the encoders have buffered. Nothing can be copied afterward."""
        for track in self._tracks.values():
            if isinstance(track, _TranscodedTrack):
                track.flush_encoder()

    def close(self) -> None:
        """Close the input file."""
        self._container.close()

    def _demux_packets(self) -> Iterator[av.Packet]:
        if self._tracks:
            with suppress(av.FFmpegError):  # the video reader meets and reports the same damage
                packets = self._container.demux(list(self._tracks))
                yield from (packet for packet in packets if packet.size)


class _CopiedTrack:
    """An AAC track whose packets are copied unchanged."""

    def __init__(self, source: av.AudioStream, output: OutputContainer, origin: Fraction) -> None:
        self.stream = output.add_stream_from_template(source)
        self._output = output
        self._normalizer = TimestampNormalizer(origin)

    def add_packet(self, packet: av.Packet) -> Fraction:
        """Write `packet`, and return its time in seconds."""
        time = _normalize_packet_time(packet, self._normalizer)
        packet.pts = packet.dts = round(time / convert_to_fraction(packet.time_base))
        packet.stream = self.stream
        self._output.mux(packet)
        return time


class _TranscodedTrack:
    """A track that is decoded, without the samples that its edit list trims, and encoded as AAC."""

    def __init__(self, source: av.AudioStream, output: OutputContainer, origin: Fraction) -> None:
        decoder = source.codec_context
        self._sample_rate = 44100 if decoder.sample_rate == 44100 else 48000
        self.stream = output.add_stream(
            "aac", self._sample_rate, time_base=Fraction(1, self._sample_rate)
        )
        self._encoder = self.stream.codec_context
        self._encoder.layout = _OUTPUT_LAYOUTS.get(decoder.channels, "stereo")
        self._encoder.bit_rate = _BIT_RATE_PER_CHANNEL * self._encoder.channels
        self._output = output
        self._normalizer = TimestampNormalizer(origin)
        self._resampler: av.AudioResampler | None = None
        self._input_format: tuple[str, str, int] | None = None
        self._next_sample: int | None = None  # the output timestamp, in samples
        self._is_trimmed = _is_trimmed(source)
        self._source_time_base = convert_to_fraction(source.time_base)
        self._end_timestamp = (source.start_time or 0) + (source.duration or 0)

    def add_packet(self, packet: av.Packet) -> Fraction:
        """Transcode `packet`, and return its time in seconds."""
        try:
            frames = packet.decode()
        except av.FFmpegError:
            frames = []  # the next packet fills this gap with silence
        if packet.is_discard:  # outside the edit list: it only primes the decoder
            return Fraction(0)
        time = _normalize_packet_time(packet, self._normalizer)
        if not frames:
            return time
        start_time = time
        if frames[0].pts is not None and packet.pts is not None:  # the decoder may skip samples
            start_time += (frames[0].pts - packet.pts) * self._source_time_base
        start_sample = round(start_time * self._sample_rate)
        self._fill_gap(start_sample)
        # FFmpeg rounds each inner cut of an edit list to a whole packet. Dropping a packet once
        # that much has accumulated keeps the audio from lagging behind the video.
        lag_seconds = ((self._next_sample or 0) - start_sample) / self._sample_rate
        packet_seconds = (packet.duration or 0) * self._source_time_base
        if self._is_trimmed and lag_seconds >= packet_seconds > 0:
            return time
        for frame in frames:
            assert isinstance(frame, av.AudioFrame)
            self._resample_frame(self._truncate_frame(frame) if self._is_trimmed else frame)
        return time

    def flush_encoder(self) -> None:
        """Write the samples that the resampler and the encoder have buffered."""
        self._flush_resampler()
        self._output.mux(self.stream.encode(None))

    def _truncate_frame(self, frame: av.AudioFrame) -> av.AudioFrame:
        """Return `frame` without any samples after the end of the track, which PCM retains."""
        if frame.pts is None:
            return frame
        remaining_seconds = (self._end_timestamp - frame.pts) * self._source_time_base
        sample_count = math.ceil(remaining_seconds * frame.sample_rate)
        if not 0 < sample_count < frame.samples:
            return frame
        frame.pts = None
        fifo = av.AudioFifo()
        fifo.write(frame)
        return fifo.read(sample_count) or frame

    def _fill_gap(self, end_sample: int) -> None:
        """Encode silence up to `end_sample`. Players skip a gap, which puts the audio ahead."""
        rate = self._sample_rate
        if self._next_sample is None or end_sample - self._next_sample > _MAX_GAP_SECONDS * rate:
            self._next_sample = end_sample
        while (gap := end_sample - self._next_sample) > _MIN_GAP_SECONDS * rate:
            silence = av.AudioFrame("fltp", self._encoder.layout.name, min(gap, rate))
            silence.sample_rate = rate
            for plane in silence.planes:
                plane.update(bytes(plane.buffer_size))
            self._encode_frame(silence)

    def _resample_frame(self, frame: av.AudioFrame) -> None:
        input_format = frame.format.name, frame.layout.name, frame.sample_rate
        # Broadcasts change the format in mid-stream.
        if self._resampler is None or input_format != self._input_format:
            self._flush_resampler()
            self._resampler = av.AudioResampler("fltp", self._encoder.layout, self._sample_rate)
            self._input_format = input_format
        frame.pts = None
        for resampled in self._resampler.resample(frame):
            self._encode_frame(resampled)

    def _flush_resampler(self) -> None:
        if self._resampler:
            for resampled in self._resampler.resample(None):
                self._encode_frame(resampled)

    def _encode_frame(self, frame: av.AudioFrame) -> None:
        frame.pts = self._next_sample
        frame.time_base = Fraction(1, frame.sample_rate)
        self._next_sample = (self._next_sample or 0) + frame.samples
        self._output.mux(self.stream.encode(frame))


def _make_track(
    source: av.AudioStream, output: OutputContainer, origin: Fraction
) -> _CopiedTrack | _TranscodedTrack:
    decoder = source.codec_context
    # Copied packets would still contain the trimmed samples, recoverable from the output.
    can_copy = decoder.name == "aac" and decoder.extradata and not _is_trimmed(source)
    track = (_CopiedTrack if can_copy else _TranscodedTrack)(source, output, origin)
    track.stream.disposition = source.disposition
    track.stream.metadata.clear()
    if source.language:
        track.stream.metadata["language"] = source.language
    return track


def _is_trimmed(stream: av.AudioStream) -> bool:
    """Return whether the container trims more from `stream` than an encoder's delay and padding."""
    decoder, entries = stream.codec_context, stream.index_entries
    if not stream.container.format.name.startswith("mov") or not len(entries):
        return decoder.initial_padding > _MAX_PRIMING_SAMPLES  # Matroska's CodecDelay
    # FFmpeg applies the edit list to the index: it omits trimmed packets, or flags them.
    leading_duration = (stream.start_time or 0) - entries[0].timestamp
    leading_samples = leading_duration * convert_to_fraction(stream.time_base) * decoder.sample_rate
    return (
        leading_samples > _MAX_PRIMING_SAMPLES
        or len(entries) < stream.frames
        or any(entry.is_discard and not before.is_discard for before, entry in pairwise(entries))
    )


def _normalize_packet_time(packet: av.Packet, normalizer: TimestampNormalizer) -> Fraction:
    time_base = convert_to_fraction(packet.time_base)
    timestamp = None if packet.pts is None else packet.pts * time_base
    return normalizer.normalize_timestamp(timestamp, (packet.duration or 0) * time_base)
