"""Results as plain text, JSON Lines and CSV."""

import csv
import io
import json
import os
from collections.abc import Sequence
from itertools import chain
from typing import Any

from facedetect.detection.result import Result
from facedetect.geometry import LANDMARK_NAMES
from facedetect.io.paths import escape_control_characters
lazy from facedetect.datasets.formats.json_lines import convert_face_to_dict

# What starts a formula in a spreadsheet, in ASCII and in full-width form.
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")
_LANDMARK_COLUMNS = [f"{name}_{axis}" for name in LANDMARK_NAMES for axis in "xy"]


def format_plain_lines(result: Result, *, centers: bool, with_path: bool) -> str:
    """Return a line per face: `x y w h`, or `cx cy` if `centers`, and the path if `with_path`."""
    end = f" {escape_control_characters(str(result.file))}\n" if with_path else "\n"
    if centers:
        return "".join(
            f"{face.x + face.w // 2} {face.y + face.h // 2}{end}" for face in result.faces
        )
    return "".join(f"{face.x} {face.y} {face.w} {face.h}{end}" for face in result.faces)


def format_json_line(result: Result, crop_paths: Sequence[str], *, angles: bool) -> str:
    """Return one JSON object. A failure has no "faces" key, unlike an image without faces."""
    if result.error:
        return json.dumps({"file": result.file, "error": result.error}) + "\n"
    record: dict[str, Any] = {"file": result.file, "width": result.width, "height": result.height}
    if is_multi_frame := len(result.frames) > 1:
        record["frames"] = len(result.frames)
    record["faces"] = [
        convert_face_to_dict(face, include_angle=angles)
        | ({"frame": index} if is_multi_frame else {})
        for index, faces in enumerate(result.frames)
        for face in faces
    ]
    for fields, crop_path in zip(record["faces"], crop_paths, strict=False):
        fields["crop"] = crop_path
    return json.dumps(record) + "\n"


def get_csv_columns(*, angles: bool, landmarks: bool, crops: bool) -> list[str]:
    """Return the names of the CSV columns."""
    columns = ["file", "x", "y", "w", "h", "score"]
    if angles or landmarks:
        columns.append("angle")
    if landmarks:
        columns += ["yaw", *_LANDMARK_COLUMNS]
    if crops:
        columns.append("crop")
    return [*columns, "frame"]


def format_csv_rows(result: Result, crop_paths: Sequence[str], *, columns: Sequence[str]) -> str:
    """Return one CSV row per face."""
    buffer = io.StringIO()
    writer = csv.DictWriter(
        buffer, columns, extrasaction="ignore", quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n"
    )
    file = "stdin" if result.file == "-" else _format_csv_path(result.file or "")
    crops = map(_format_csv_path, crop_paths)
    for index, faces in enumerate(result.frames):
        for face in faces:
            row = convert_face_to_dict(face, include_angle=True)
            row.update(zip(_LANDMARK_COLUMNS, chain(*face.landmarks or ()), strict=False))
            writer.writerow(row | {"file": file, "crop": next(crops, ""), "frame": index})
    return buffer.getvalue()


def _format_csv_path(path: str) -> str:
    """Return `path` as valid UTF-8 that has no control character and is not a formula."""
    text = os.fsencode(path).decode(errors="backslashreplace")
    if text.startswith(_FORMULA_PREFIXES) or text[:1].isspace():
        text = f"./{text}"  # names the same file
    return escape_control_characters(text)
