"""Editing of PNG files at the level of their chunks."""

import io
import struct
from collections.abc import Iterator
from typing import IO, NamedTuple

_SIGNATURE_BYTES = 8
_FRAMING_BYTES = 12  # of a chunk: its length, type and checksum
_TEXT_CHUNK_TYPES = (b"tEXt", b"zTXt", b"iTXt")
_EXIF_KEYWORDS = (b"Raw profile type exif\0", b"exif\0")  # these hold the orientation
# Deflate expands at most 1032-fold, so a chunk of this size stays within Pillow's limit of 1 MiB.
_MAX_TEXT_CHUNK_BYTES = 1000


class _Chunk(NamedTuple):
    type: bytes
    start: int  # file offsets, including the framing
    end: int


def remove_large_text_chunks(file: IO[bytes]) -> IO[bytes]:
    """Return a PNG file without its large text chunks; `file` itself if it has none.

    Pillow refuses a file whose text exceeds its limit. The text is never decompressed here, so it
    cannot act as a decompression bomb.
    """
    large_chunks = [chunk for chunk in _iterate_chunks(file) if _is_large_text(file, chunk)]
    if not large_chunks:
        return file
    filtered = io.BytesIO()
    file.seek(0)
    for chunk in large_chunks:
        filtered.write(file.read(chunk.start - file.tell()))
        file.seek(chunk.end)
    filtered.write(file.read())
    return filtered


def copy_ancillary_chunks(source: bytes, target: bytes) -> bytes:
    """Return the PNG `target` with the color and resolution chunks of the PNG `source`."""
    ancillary_chunks = b"".join(
        source[chunk.start : chunk.end]
        for chunk in _iterate_chunks(io.BytesIO(source))
        if chunk.type[:1].islower()
    )
    header_end = next(_iterate_chunks(io.BytesIO(target))).end
    return target[:header_end] + ancillary_chunks + target[header_end:]


def _iterate_chunks(file: IO[bytes]) -> Iterator[_Chunk]:
    """Yield each chunk, with `file` positioned at its data, up to IEND or a damaged chunk."""
    offset = file.seek(_SIGNATURE_BYTES)
    while len(header := file.read(8)) == 8:
        length, chunk_type = struct.unpack(">I4s", header)
        if chunk_type == b"IEND" or not chunk_type.isalpha():
            return
        end = offset + _FRAMING_BYTES + length
        yield _Chunk(chunk_type, offset, end)
        offset = file.seek(end)


def _is_large_text(file: IO[bytes], chunk: _Chunk) -> bool:
    return (
        chunk.type in _TEXT_CHUNK_TYPES
        and chunk.end - chunk.start > _MAX_TEXT_CHUNK_BYTES
        and not file.read(32).startswith(_EXIF_KEYWORDS)
    )
