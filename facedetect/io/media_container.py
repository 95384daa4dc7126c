"""Opening a media file with PyAV, and converting its timestamps to seconds."""

import os
from fractions import Fraction

import av
from av.container import InputContainer
from av.rational import AVRational

from facedetect.io.paths import StrPath

# A larger step backward, in seconds, is the start of a concatenated recording.
_MAX_BACKWARD_STEP = Fraction(1, 2)
_MIN_TIME_STEP = Fraction(1, 1000)


class TimestampNormalizer:
    """Converts one stream's timestamps, which may be missing, repeat or restart, to rising times.

    Args:
        origin: The timestamp that becomes time 0, in seconds.
    """

    def __init__(self, origin: Fraction) -> None:
        self._origin = origin
        self._previous_time: Fraction | None = None
        self._previous_end = Fraction(0)

    def normalize_timestamp(self, timestamp: Fraction | None, duration: Fraction) -> Fraction:
        """Return the time of the next frame or packet. All values are in seconds."""
        time = self._previous_end if timestamp is None else timestamp - self._origin
        if self._previous_time is not None and time <= self._previous_time:
            if time < self._previous_time - _MAX_BACKWARD_STEP:
                self._origin -= self._previous_end - time
                time = self._previous_end
            else:
                time = self._previous_time + _MIN_TIME_STEP
        self._previous_time = time
        self._previous_end = time + duration
        return time


def open_container(path: StrPath) -> InputContainer:
    """Open a local media file for reading."""
    # The prefix keeps FFmpeg from parsing a name such as "12:30.mp4" as a URL.
    return av.open(f"file:{os.fspath(path)}", "r")


def convert_to_fraction(ratio: AVRational | Fraction | None) -> Fraction:
    """Return one of PyAV's rational numbers as a Fraction, or 0 if it is unset."""
    return Fraction(ratio.numerator, ratio.denominator) if ratio else Fraction(0)


def get_start_time(container: InputContainer) -> Fraction:
    """Return the timestamp, in seconds, at which playback starts.

    Packets with negative timestamps are decoded but not played.
    """
    return Fraction(max(container.start_time or 0, 0), av.time_base)
