"""File system paths: identity, containment and display."""

import os
from pathlib import Path

from facedetect.errors import FacedetectError

type StrPath = str | os.PathLike[str]

_CONTROL_CHARACTER_ESCAPES = {
    code: repr(chr(code))[1:-1] for code in (*range(0x20), *range(0x7F, 0xA0))
}


def escape_control_characters(text: str) -> str:
    """Return `text` with a backslash escape for each control character, which paths may contain."""
    return text.translate(_CONTROL_CHARACTER_ESCAPES)


def get_file_identity(file: StrPath | int) -> int | None:
    """Return a hash that is equal for all names of a file or directory; None if it is missing.

    Links and differences of case are resolved. `file` may be a file descriptor.
    """
    try:
        status = os.stat(file)
    except OSError:
        return None
    if status.st_ino or isinstance(file, int):
        return hash((status.st_dev, status.st_ino))
    # Some Windows and network file systems report inode 0 for every file.
    return hash(os.path.normcase(os.path.realpath(file)))


def create_directory(directory: StrPath) -> None:
    """Create `directory` and its parents if they are missing, or raise FacedetectError."""
    try:
        os.makedirs(directory, exist_ok=True)
    except OSError as error:
        raise FacedetectError(f"{directory}: cannot create directory: {error.strerror}") from error


def find_existing_ancestor(path: StrPath) -> Path:
    """Return `path` if it exists, or else its nearest ancestor that does."""
    candidates = Path(path), *Path(path).parents
    return next(filter(os.path.exists, candidates), candidates[-1])


def is_same_directory(first: StrPath, second: StrPath) -> bool:
    """Return whether two paths name one directory, which need not exist yet."""
    return _get_directory_key(first) == _get_directory_key(second)


def is_inside_directory(path: StrPath, directory: StrPath) -> bool:
    """Return whether `path` is `directory` or below it. Neither needs to exist yet."""
    resolved_path = Path(os.path.realpath(path))
    ancestors = resolved_path, *resolved_path.parents
    return _get_directory_key(directory) in map(_get_directory_key, ancestors)


def _get_directory_key(directory: StrPath) -> tuple[int | None, str]:
    """Return the identity of the deepest existing ancestor, and the path below it.

    That path is case-folded, because the file system may ignore case once it is created.
    """
    path = Path(os.path.realpath(directory))
    ancestor = find_existing_ancestor(path)
    return get_file_identity(ancestor), str(path.relative_to(ancestor)).casefold()
