"""Writing model files, and editing the entries of .npz models."""

import io
import json
import zipfile
from functools import reduce
from operator import getitem

import numpy as np

from facedetect.model.serialization import serialize_model


def save_model(model, path):
    """Write `model` to `path`, in the format that its suffix selects."""
    path.write_bytes(serialize_model(model, path))


def get_entries(model):
    """Return the contents of each entry of the model's .npz file, by entry name."""
    return read_entries(serialize_model(model, "model.npz"))


def read_entries(content):
    """Return the contents of each entry of a zip archive, by entry name."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def encode_zip(entries, method=zipfile.ZIP_STORED):
    """Return a zip archive of `entries`."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, content in entries.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def read_array(entries, key):
    return np.load(io.BytesIO(entries[f"{key}.npy"]))


def read_header(entries):
    return json.loads(read_array(entries, "header").tobytes())


def replace_array(entries, key, array):
    """Return an archive of `entries` with `array` stored as `key`."""
    buffer = io.BytesIO()
    np.save(buffer, array)
    return encode_zip(entries | {f"{key}.npy": buffer.getvalue()})


def replace_header(entries, header):
    """Return an archive of `entries` with another header."""
    return replace_array(entries, "header", np.frombuffer(json.dumps(header).encode(), np.uint8))


def replace_setting(entries, key_path, value):
    """Return an archive of `entries` whose header has `value` at the sequence `key_path`."""
    header = read_header(entries)
    reduce(getitem, key_path[:-1], header)[key_path[-1]] = value
    return replace_header(entries, header)
