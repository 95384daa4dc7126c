"""Structured arrays for kernels."""

import numpy as np

from facedetect.jit.simd import allocate_aligned


def pack_records(fields: dict[str, np.ndarray]) -> np.ndarray:
    """Combine arrays of equal length into a structured array, so a row's fields share a cache line.

    Args:
        fields: For each field name, an array whose first axis is the row.
    """
    dtype = np.dtype(
        [(name, array.dtype, array.shape[1:]) for name, array in fields.items()], align=True
    )
    row_count = len(next(iter(fields.values())))
    byte_count = row_count * dtype.itemsize
    records = allocate_aligned(byte_count, np.uint8)[:byte_count].view(dtype)
    for name, array in fields.items():
        records[name] = array
    return records


def concatenate_records(arrays: list[np.ndarray]) -> np.ndarray:
    """Concatenate structured arrays. A single one is returned as is, since NumPy copies slowly."""
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
