"""Repair of a JPEG file that lacks only its end-of-image marker."""

import io
import re

from PIL import Image

# The next marker that is not a restart marker, or the end of the data.
_MARKER = re.compile(rb"\xff[^\0\xd0-\xd7\xff]|\xff*\Z")
_START_OF_FRAME_CODES = (0xC0, 0xC1, 0xC2)
_START_OF_SCAN_CODE = 0xDA
_END_OF_IMAGE = b"\xff\xd9"
_COEFFICIENTS_PER_BLOCK = 64
# Arbitrary entropy-coded data, with each of the eight restart markers.
_NOISE = b"".join(b"\xa5\x3c\xe9" * 99 + bytes([0xFF, 0xD0 + index]) for index in range(8))


def restore_end_marker(data: bytes) -> bytes | None:
    """Return the JPEG up to the end of its last scan, plus an end marker.

    Returns None if any pixel data is missing.
    """
    end_offset = _find_last_scan_end(data)
    if end_offset is None:
        return None
    # libjpeg fills in missing data. If none is missing, appended noise changes no pixel.
    repaired = data[:end_offset] + _END_OF_IMAGE
    with_noise = data[:end_offset] + _NOISE + _END_OF_IMAGE
    return repaired if _decode_pixels(repaired) == _decode_pixels(with_noise) else None


def _find_last_scan_end(data: bytes) -> int | None:
    """Return the offset after the scan that completes the image, or None if there is none."""
    offset = 2
    incomplete_count = None  # coefficients, over all components, whose last bit is still to come
    while incomplete_count != 0:
        marker = _MARKER.search(data, offset)
        if not marker or len(header := data[marker.end() : marker.end() + 14]) < 8:
            return None
        code = marker[0][1]
        offset = marker.end() + int.from_bytes(header[:2])
        if code in _START_OF_FRAME_CODES:
            incomplete_count = _COEFFICIENTS_PER_BLOCK * header[7]
        elif code == _START_OF_SCAN_CODE and incomplete_count and offset < len(data):
            first_coefficient, last_coefficient, bit_positions = data[offset - 3 : offset]
            if bit_positions & 0x0F == 0:  # the scan includes the least significant bit
                component_count = header[2]
                incomplete_count -= component_count * (last_coefficient - first_coefficient + 1)
    marker = _MARKER.search(data, offset)
    assert marker  # the pattern also matches the end of the data
    return marker.start()


def _decode_pixels(data: bytes) -> bytes:
    return Image.open(io.BytesIO(data), formats=["JPEG"]).tobytes()
