"""A cache of the peers' results, which do not change when a facedetect model does."""

import hashlib
import pickle
import sqlite3
import zlib
from functools import cache
from pathlib import Path

import numpy as np
from peers import DetectFunction


def cache_results(function: DetectFunction, path: Path | None, settings: str) -> DetectFunction:
    """Return `function`, memoized in the SQLite file `path` unless that is None.

    The key is `settings` and a digest of the pixels, so all benchmarks can share one file.
    """
    if path is None:
        return function

    def get_result(pixels: np.ndarray) -> np.ndarray:
        database = _get_database(path)
        key = f"{settings} {pixels.shape} {compute_digest(pixels.tobytes())}"
        if row := database.execute("SELECT value FROM results WHERE key=?", [key]).fetchone():
            return pickle.loads(zlib.decompress(row[0]))
        result = function(pixels)
        value = zlib.compress(pickle.dumps(result), level=1)  # deface's results are whole images
        database.execute("REPLACE INTO results VALUES (?, ?)", [key, value])
        return result

    return get_result


def compute_digest(data: bytes) -> str:
    """Return a 96-bit hash of `data` in hexadecimal."""
    return hashlib.sha256(data).hexdigest()[:24]


@cache
def _get_database(path: Path) -> sqlite3.Connection:
    path.parent.mkdir(parents=True, exist_ok=True)
    database = sqlite3.connect(path, isolation_level=None)
    database.execute("PRAGMA synchronous=OFF")
    database.execute("CREATE TABLE IF NOT EXISTS results (key TEXT PRIMARY KEY, value BLOB)")
    return database
