"""Finding, loading and serializing models. models/README.md describes the file format."""

import os
from pathlib import Path

from facedetect.errors import FacedetectError, require
from facedetect.io.paths import StrPath
from facedetect.model.archive import MAX_MODEL_BYTES, ModelArchive
from facedetect.model.migration import migrate_version_1
from facedetect.model.schema import SCHEMAS
from facedetect.model.stock_cascades import find_stock_cascades
from facedetect.model.types import Model
from facedetect.model.validation import validate_model
lazy from facedetect.model.opencv_xml import read_xml, write_xml

SHIPPED_MODELS = ("default", "fast")
XML_UNSUPPORTED_MESSAGE = (
    "OpenCV's XML cannot express gradient channels; only a --classic model can be saved as .xml"
)
_STOCK_HAAR_HINT = (
    "run `facedetect cascades` to download OpenCV's stock cascades, which then load by file name"
)
_STOCK_LBP_HINT = "`facedetect cascades` downloads no LBP files, but Debian's opencv-data has them"
_MAX_CAUSE_LENGTH = 200  # characters; an error may quote the file

_READERS = frozendict(
    {1: migrate_version_1} | {schema.version: schema.read_model for schema in SCHEMAS}
)


def resolve_model_path(model: StrPath) -> Path:
    """Return the file that `model` refers to.

    Args:
        model: A shipped model's name, a path, or a stock cascade's file name. An existing file
            takes precedence over a stock cascade.
    """
    if model in SHIPPED_MODELS:
        package_directory = Path(__file__).parent.parent
        model_directory = package_directory / "models"
        if not model_directory.is_dir():  # in a checkout, it is beside the package
            model_directory = package_directory.parent / "models"
        return model_directory / f"{model}.npz"
    if has_xml_suffix(model) and not os.path.exists(model):
        return find_stock_cascades().get(os.fspath(model), Path(model))
    return Path(model)


def has_xml_suffix(path: StrPath) -> bool:
    """Return whether a model saved to `path` is OpenCV XML. Loading goes by the file's content."""
    return Path(path).suffix.lower() == ".xml"


def load_model(model: StrPath) -> Model:
    """Load and validate an .npz model or an OpenCV XML cascade. No code in the file is executed.

    Args:
        model: A name or path, as for `resolve_model_path`.

    Raises:
        FacedetectError: The file cannot be read, or is not a valid model.
    """
    try:
        with open(resolve_model_path(model), "rb") as file:
            data = file.read(MAX_MODEL_BYTES + 1)
    except OSError as error:
        raise FacedetectError(f"{model}: {error.strerror}; {_suggest_models(model)}") from error
    try:
        loaded_model = _deserialize_model(data)
        validate_model(loaded_model)
    except Exception as error:  # zipfile, zlib, NumPy and json each raise their own types
        if isinstance(error, KeyError):
            cause = f"key {error} is missing"
        else:
            cause = str(error) or "the file is truncated"
        cause = " ".join(cause[:_MAX_CAUSE_LENGTH].split())
        raise FacedetectError(f"{model}: not a usable model: {cause}") from error
    return loaded_model


def serialize_model(model: Model, path: StrPath) -> bytes:
    """Validate `model` and return the contents of its file. The same model gives the same bytes.

    Args:
        model: The model to serialize.
        path: Only selects the format: OpenCV XML for the suffix .xml, otherwise .npz in the oldest
            writable format version that can store the model.

    Raises:
        FacedetectError: `path` selects XML, which cannot express the model.
        ValueError: The model is invalid.
    """
    validate_model(model)
    if not has_xml_suffix(path):
        return next(schema for schema in SCHEMAS if schema.can_store(model)).encode_model(model)
    if not model.is_opencv_compatible:
        raise FacedetectError(f"{path}: {XML_UNSUPPORTED_MESSAGE}")
    return write_xml(model)


def _suggest_models(model: StrPath) -> str:
    """Return the hint for a `model` whose file cannot be opened."""
    shipped_hint = f"the built-in models are {' and '.join(map(repr, SHIPPED_MODELS))}"
    if not has_xml_suffix(model):
        return shipped_hint
    is_lbp = Path(model).name.startswith("lbpcascade")
    return f"{_STOCK_LBP_HINT if is_lbp else _STOCK_HAAR_HINT}; {shipped_hint}"


def _deserialize_model(data: bytes) -> Model:
    require(data, "the file is empty")
    if not data.startswith(b"PK"):  # the signature of a zip archive
        return read_xml(data)
    archive = ModelArchive(data)
    version = archive.version
    require(
        type(version) is int and version > 0, f"version must be a positive integer, got {version!r}"
    )
    require(version in _READERS, f"format version {version} needs a newer facedetect")
    return _READERS[version](archive)
