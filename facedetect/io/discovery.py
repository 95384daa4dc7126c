"""Expansion of input paths into the image files below them."""

import os
import re
from collections.abc import Callable, Iterable, Iterator

from facedetect.io.image_formats import IMAGE_FORMATS, has_image_suffix
from facedetect.io.paths import StrPath, get_file_identity
from facedetect.io.unsupported_formats import (
    CAMERA_RAW,
    HEADER_BYTES,
    identify_by_signature,
    identify_by_suffix,
)

_SYSTEM_DIRECTORIES = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"})
_IMAGE_SIGNATURE = re.compile(
    b"|".join(image_format.signature for image_format in IMAGE_FORMATS.values()), re.DOTALL
)


def find_images(
    paths: StrPath | Iterable[StrPath],
    *,
    skip: Iterable[StrPath] = (),
    on_unsupported: Callable[[str, str], None] | None = None,
) -> Iterator[str]:
    """Yield the images below each directory, sorted by name, and every other path unchanged.

    In a directory, an image is a file with an image format's suffix or signature. Hidden entries
    are skipped. A directory that cannot be listed is yielded itself, so that reading it reports
    the cause.

    Args:
        paths: Files and directories.
        skip: Subdirectories to leave out, under any of their names.
        on_unsupported: Called with the path and the type ("camera raw", "JPEG XL", "PDF",
            "video", ...) of each file in a directory that can show a face but is not read.
    """
    skipped_directories = tuple(skip)
    for input_path in [paths] if isinstance(paths, str | os.PathLike) else paths:
        path = os.fspath(input_path)
        if os.path.isdir(path):
            yield from _walk_directory(path, skipped_directories, frozenset(), on_unsupported)
        else:
            yield path


def _walk_directory(
    directory: str,
    skipped_directories: tuple[StrPath, ...],
    ancestor_identities: frozenset[int | None],
    on_unsupported: Callable[[str, str], None] | None,
) -> Iterator[str]:
    ancestor_identities |= {get_file_identity(directory)}  # breaks symbolic link cycles
    try:
        names = sorted(os.listdir(directory))
    except OSError:
        yield directory
        return
    for name in names:
        if name.startswith(".") or name in _SYSTEM_DIRECTORIES:
            continue
        path = os.path.join(directory, name)
        if os.path.isdir(path):
            # Looked up each time, since an output directory may be created during the walk.
            skipped_identities = set(map(get_file_identity, skipped_directories))
            if get_file_identity(path) not in ancestor_identities | skipped_identities:
                yield from _walk_directory(
                    path, skipped_directories, ancestor_identities, on_unsupported
                )
        elif os.path.exists(path) and not os.path.isfile(path):
            continue  # reading a pipe would block
        elif has_image_suffix(path):
            yield path  # also a broken link, for the reader to report
        else:
            header = _read_header(path)
            kind = identify_by_suffix(path) or identify_by_signature(header)
            # Most camera raw files have TIFF's signature.
            if kind != CAMERA_RAW and _IMAGE_SIGNATURE.match(header):
                yield path
            elif kind and on_unsupported:
                on_unsupported(path, kind)


def _read_header(path: str) -> bytes:
    """Return the first HEADER_BYTES of a file, or no bytes if it cannot be read."""
    try:
        with open(path, "rb") as file:
            return file.read(HEADER_BYTES)
    except OSError:
        return b""
