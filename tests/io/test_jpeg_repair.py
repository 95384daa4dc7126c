import numpy as np
import pytest

from facedetect.errors import FacedetectError
from facedetect.io.image_reader import read_picture, read_planes
from tests.helpers.image_files import encode_with_pillow, load_portrait

JPEG_OPTIONS = [{}, {"progressive": True}, {"restart_marker_rows": 1}]


@pytest.mark.parametrize("options", JPEG_OPTIONS)
@pytest.mark.parametrize(
    "trailer", [b"", b"\xff", bytes(99), np.random.default_rng(0).bytes(50000)], ids=len
)
def test_end_marker_is_optional(options, trailer):
    complete = encode_with_pillow(load_portrait(), "JPEG", **options)
    unterminated = complete[:-2] + trailer
    assert read_picture(unterminated) == read_picture(complete)
    actual, expected = (
        read_planes(data, reduction=lambda *_: 2) for data in (unterminated, complete)
    )
    assert np.array_equal(actual.pixels, expected.pixels)


@pytest.mark.parametrize("options", JPEG_OPTIONS)
def test_missing_pixel_data_is_an_error_at_every_length(options):
    complete = encode_with_pillow(load_portrait().reduce(4), "JPEG", **options)
    for length in range(len(complete) - 4):
        with pytest.raises(FacedetectError):
            read_planes(complete[:length])
