import tracemalloc
import zlib

import pytest
from PIL import ExifTags, Image

from tests.helpers.image_files import (
    assert_reads_as,
    encode_with_pillow,
    load_portrait,
    make_png_chunk,
)

HEADER_END = 33  # the offset after IHDR
TRAILER_START = -12  # the offset of IEND


def insert_chunk(image, chunk, offset):
    data = encode_with_pillow(image, "PNG")
    return data[:offset] + chunk + data[offset:]


@pytest.mark.parametrize("offset", [HEADER_END, TRAILER_START])
@pytest.mark.parametrize(
    ("chunk_type", "prefix"),
    [(b"zTXt", b"workflow\0\0"), (b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0")],
)
def test_large_text_is_skipped_without_decompressing_it(chunk_type, prefix, offset):
    portrait = load_portrait()
    text_bytes = 20_000_000
    chunk = make_png_chunk(chunk_type, prefix + zlib.compress(bytes(text_bytes)))
    data = insert_chunk(portrait, chunk, offset)
    assert_reads_as(data, portrait)
    tracemalloc.start()
    try:
        assert_reads_as(data, portrait)
        assert tracemalloc.get_traced_memory()[1] < text_bytes / 10
    finally:
        tracemalloc.stop()


def test_exif_in_a_large_text_chunk_is_kept():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 3
    exif[ExifTags.Base.ImageDescription] = "x" * 5000
    text = f"Raw profile type exif\0\nexif\n{len(exif.tobytes())}\n{exif.tobytes().hex()}\n"
    chunk = make_png_chunk(b"tEXt", text.encode())
    portrait = load_portrait()
    assert_reads_as(insert_chunk(portrait.rotate(180), chunk, HEADER_END), portrait)
