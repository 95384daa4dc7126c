"""Reading the files that a test has produced."""

from pathlib import Path


def read_tree(directory):
    """Return the bytes of every file below `directory`, hidden ones too, by relative path."""
    paths = sorted(path for path in Path(directory).rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}
