"""The container of every format version: an .npz archive of numeric arrays and a JSON header."""

import io
import json
import zipfile
from typing import Any

import numpy as np

from facedetect.errors import require

FORMAT_NAME = "facedetect cascade"
MAX_MODEL_BYTES = 64 * 2**20  # applies to the file and to its uncompressed entries

# zipfile limits decompression to an entry's declared size only for these methods.
_BOUNDED_COMPRESSION_METHODS = frozenset({zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED})
_SIZE_LIMIT_MESSAGE = f"exceeds the limit of {MAX_MODEL_BYTES >> 20} MB"
_FOREIGN_FILE_MESSAGE = "the archive was not written by facedetect"


class ModelArchive:
    """An untrusted model file, opened for reading. Nothing in it is unpickled or executed.

    Args:
        data: The contents of the file.

    Attributes:
        version: The format version, as stored.
        header: The JSON header without its "format" and "version" keys.
    """

    def __init__(self, data: bytes) -> None:
        require(len(data) <= MAX_MODEL_BYTES, f"the file size {_SIZE_LIMIT_MESSAGE}")
        self._zip_file = zipfile.ZipFile(io.BytesIO(data))
        entries = self._zip_file.infolist()
        uncompressed_size = sum(entry.file_size for entry in entries)
        require(
            uncompressed_size <= MAX_MODEL_BYTES,
            f"the uncompressed size of {uncompressed_size:,} bytes {_SIZE_LIMIT_MESSAGE}",
        )
        for entry in entries:
            require(
                entry.compress_type in _BOUNDED_COMPRESSION_METHODS,
                f"{_FOREIGN_FILE_MESSAGE}: it uses compression method {entry.compress_type}",
            )
        self._entry_names = set(self._zip_file.namelist())
        require("header.npy" in self._entry_names, f"{_FOREIGN_FILE_MESSAGE}: it has no header")
        header = json.loads(self.read_array("header").tobytes())
        require(isinstance(header, dict), f"{_FOREIGN_FILE_MESSAGE}: its header is no JSON object")
        self.header: dict[str, Any] = header
        format_name = self.header.pop("format", None)
        require(format_name == FORMAT_NAME, f"{_FOREIGN_FILE_MESSAGE}: format is {format_name!r}")
        self.version = self.header.pop("version", None)

    def read_array(self, key: str) -> np.ndarray:
        """Return a writable, C-contiguous copy of the numeric array that is stored as `key`."""
        require(f"{key}.npy" in self._entry_names, f"array {key!r} is missing")
        with self._zip_file.open(f"{key}.npy") as entry:
            # np.load would allocate whatever shape the entry declares.
            np.lib.format.read_magic(entry)
            shape, is_fortran_order, dtype = np.lib.format.read_array_header_1_0(entry)
            if dtype.kind not in "iuf":
                raise ValueError(f"array {key!r} must be numeric, got dtype {dtype}")
            data = entry.read(MAX_MODEL_BYTES)
        try:
            values = np.frombuffer(data, dtype)
            return values.reshape(shape, order="F" if is_fortran_order else "C").copy()
        except ValueError as error:
            raise ValueError(f"array {key!r} has {len(data)} bytes for shape {shape}") from error


def encode_archive(version: int, header: dict[str, Any], arrays: dict[str, Any]) -> bytes:
    """Return the contents of a model file. Equal arguments give equal bytes."""
    header_json = json.dumps({"format": FORMAT_NAME, "version": version, **header})
    buffer = io.BytesIO()
    np.savez_compressed(buffer, **arrays, header=np.frombuffer(header_json.encode(), np.uint8))
    return buffer.getvalue()
