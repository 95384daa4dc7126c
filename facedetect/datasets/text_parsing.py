"""Parsing text files as numbered rows or as JSON, with errors that name the file and line."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from facedetect.errors import FacedetectError

# Above any pixel coordinate, and small enough that areas and casts to integers cannot overflow.
MAX_COORDINATE = 1e9
# What indexing and converting parsed JSON raises if it has an unexpected structure.
STRUCTURE_ERRORS = (
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    OverflowError,
    RecursionError,
)


class Row(NamedTuple):
    """A non-empty line of a text file."""

    path: Path
    line_number: int
    text: str

    def make_error(self, expected: str) -> FacedetectError:
        return FacedetectError(
            f"{self.path}, line {self.line_number}: expected {expected}, found {self.text[:80]!r}"
        )

    def parse_numbers(self, expected: str, *allowed_counts: int) -> list[float]:
        """Return the row's numbers. `expected` describes a valid row, for the error message."""
        values = [parse_number(word) for word in self.text.split()]
        if len(values) not in allowed_counts or any(map(math.isnan, values)):
            raise self.make_error(expected)
        return values


def parse_number(word: str) -> float:
    """Return the value of `word`, or NaN if it is not a number within MAX_COORDINATE."""
    try:
        value = float(word)
    except ValueError:
        return math.nan
    return value if abs(value) <= MAX_COORDINATE else math.nan


def parse_size(width: object, height: object) -> tuple[float, float] | None:
    """Return a stated image size, or None if a side is absent or 0, as some tools write it."""
    size = parse_number(str(width)), parse_number(str(height))
    return size if size[0] >= 1 and size[1] >= 1 else None


def read_text(path: Path, max_length: int = -1) -> str:
    """Return up to `max_length` characters of a UTF-8 file, by default all of them."""
    try:
        # Undecodable bytes are escaped as they are in file names, so such names still match.
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as stream:
            return stream.read(max_length)
    except OSError as error:
        raise FacedetectError(f"{path}: cannot read: {error.strerror}") from error


def read_rows(path: Path, *, include_comments: bool = False) -> list[Row]:
    """Return the stripped, non-empty rows of a file. A comment is a row that starts with "# "."""
    text = read_text(path)
    if "\0" in text:
        raise FacedetectError(f"{path}: not UTF-8 text; save it as UTF-8")
    rows = (Row(path, number, line.strip()) for number, line in enumerate(text.split("\n"), 1))
    return [row for row in rows if row.text and (include_comments or not row.text.startswith("# "))]


@contextmanager
def open_json(path: Path, expected: str, **decoder_options: Any) -> Iterator[Any]:
    """Yield a file's parsed JSON, and convert the block's STRUCTURE_ERRORS to FacedetectError.

    Args:
        path: The JSON file.
        expected: A description of the valid structure, for the error message.
        decoder_options: Keyword arguments for `json.loads`.
    """
    text = read_text(path)
    try:
        yield json.loads(text, **decoder_options)
    except json.JSONDecodeError as error:
        raise FacedetectError(f"{path}, line {error.lineno}: not JSON: {error.msg}") from error
    except FacedetectError:  # a ValueError that already names the cause
        raise
    except STRUCTURE_ERRORS as error:
        raise FacedetectError(f"{path}: expected {expected}") from error


def convert_to_array(values: Any) -> np.ndarray:
    """Return nested lists as a float array. Raise ValueError for NaN or too large a number."""
    array = np.array(values, float)
    if not (abs(array) <= MAX_COORDINATE).all():
        raise ValueError(f"coordinates must be within {MAX_COORDINATE:g}")
    return array
