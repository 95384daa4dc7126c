from fractions import Fraction

from facedetect.io.media_container import TimestampNormalizer


def test_times_rise_despite_missing_repeated_and_restarted_timestamps():
    normalizer = TimestampNormalizer(Fraction(10))
    timestamps = 10, None, 11, 14, 10, 11
    times = [normalizer.normalize_timestamp(timestamp, Fraction(1)) for timestamp in timestamps]
    assert times == [0, 1, Fraction(1001, 1000), 4, 5, 6]
