"""facedetect's JSON lines: what `--json` prints, possibly edited by a user."""

import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from facedetect.datasets.annotation import ImageAnnotation, Photo, make_missing_landmarks
from facedetect.datasets.image_lookup import ImageLocator
from facedetect.datasets.text_parsing import MAX_COORDINATE, parse_size
from facedetect.errors import FacedetectError
from facedetect.geometry import LANDMARK_COUNT, Face

ALL_FRAMES = range(2**62)
_NON_WHITESPACE = re.compile(r"\S")


class ListedFace(NamedTuple):
    """A face in a file of boxes."""

    face: Face
    frames: range = ALL_FRAMES
    id: int | None = None
    image_size: tuple[int, int] | None = None  # on which the box was drawn, if known


class Record(NamedTuple):
    """The content of one line."""

    file: str | None  # None for a video
    frames: range  # the frame indices that the line describes
    faces: list[ListedFace]


class _DuplicateKeyError(Exception):
    """A JSON object has the key `args[0]` twice."""


def read_json_lines(path: Path, locator: ImageLocator) -> Iterator[ImageAnnotation]:
    """Yield an entry for each line that names an image. Only its first page or frame is read."""
    for record in parse_records(read_json_text(str(path)), str(path)):
        if not record.file or 0 not in record.frames:
            continue
        listed_faces = [listed for listed in record.faces if 0 in listed.frames]
        faces = [listed.face for listed in listed_faces]
        boxes = np.array([(face.x, face.y, face.w, face.h) for face in faces], float).reshape(-1, 4)
        landmarks = make_missing_landmarks(len(faces))
        for index, face in enumerate(faces):
            landmarks[index] = face.landmarks or np.nan
        image_path = locator.find_image(record.file, [Path(), path.parent, path.parent / ".."])
        photo = Photo(image_path, boxes, np.zeros(len(boxes), bool), {"landmarks": landmarks})
        size = listed_faces[0].image_size if listed_faces else None
        yield ImageAnnotation(path, photo, parse_size(*size) if size else None)


def convert_face_to_dict(face: Face, *, include_angle: bool) -> dict[str, Any]:
    """Return the JSON fields of `face`. Without landmarks, "angle" is included only if `angles`."""
    names = ["x", "y", "w", "h", "score"]
    if face.landmarks:
        names += ["angle", "yaw", "landmarks"]
    elif include_angle:
        names.append("angle")
    return {name: getattr(face, name) for name in names}


def parse_records(text: str, path: str) -> Iterator[Record]:
    """Yield the records in `text`, the content of `path`, except those of unreadable images."""
    for line_number, fields in _iterate_values(text, path):
        if isinstance(fields, dict) and "error" in fields and "faces" not in fields:
            continue
        try:
            yield _parse_record(fields)
        except ValueError as error:
            raise FacedetectError(f"{path}, line {line_number}: {error}") from None


def read_json_text(path: str) -> str:
    """Return the text of a JSON file in any Unicode encoding: PowerShell's `>` writes UTF-16."""
    data = Path(path).read_bytes()
    return data.decode(json.detect_encoding(data), "replace")


def round_box_outward(x: float, y: float, w: float, h: float) -> tuple[int, int, int, int]:
    """Return the smallest box with integer coordinates that contains the given one."""
    left, top = math.floor(x), math.floor(y)
    return left, top, math.ceil(x + w) - left, math.ceil(y + h) - top


def _iterate_values(text: str, path: str) -> Iterator[tuple[int, Any]]:
    """Yield each JSON value with its line number. Values may span lines, or be in one list."""
    decoder = json.JSONDecoder(object_pairs_hook=_make_object)
    line_number = 1
    start = end = 0
    while match := _NON_WHITESPACE.search(text, end):
        line_number += text.count("\n", start, match.start())
        start = match.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise FacedetectError(f"{path}, line {error.lineno}: not JSON: {error.msg}") from None
        except _DuplicateKeyError as error:
            raise FacedetectError(
                f'{path}, line {line_number}: an object has the key "{error}" twice'
            ) from None
        except ValueError, RecursionError:
            raise FacedetectError(f"{path}, line {line_number}: JSON value is too large") from None
        for fields in value if isinstance(value, list) else [value]:
            yield line_number, fields


def _make_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Refuse a repeated key, which would discard the boxes or coordinates of the first."""
    fields = dict(pairs)
    if len(fields) < len(pairs):
        keys = [key for key, _ in pairs]
        raise _DuplicateKeyError(max(fields, key=keys.count))
    return fields


def _parse_record(fields: Any) -> Record:
    if not isinstance(fields, dict) or not isinstance(fields.get("faces"), list):
        raise ValueError('expected an object with a list of "faces"')
    file = fields.get("file")
    if not isinstance(file, str) and (file is not None or "frame" not in fields):
        raise ValueError('expected the "file" of an image, or the "frame" of a video')
    size = None
    if "width" in fields or "height" in fields:
        size = round(_get_number(fields, "width")), round(_get_number(fields, "height"))
    record_frames = _parse_frames(fields, ALL_FRAMES)
    faces = []
    for face_fields in fields["faces"]:
        face = _parse_face(face_fields)
        track_id = face_fields.get("id")
        if track_id is not None and (type(track_id) is not int or track_id < 0):
            raise ValueError(f'"id" must be an integer from 0 up, got {track_id!r:.80}')
        frames = _parse_frames(face_fields, record_frames)
        is_later_page = file and frames.start  # an image's stated size is that of its first page
        track_id = track_id or None  # 0 is printed for a box that belongs to no track
        faces.append(ListedFace(face, frames, track_id, None if is_later_page else size))
    return Record(file, record_frames, faces)


def _parse_face(fields: Any) -> Face:
    if not isinstance(fields, dict):
        raise ValueError('a face must be an object with "x", "y", "w" and "h"')
    x, y, w, h = (_get_number(fields, name) for name in "xywh")
    if min(w, h) <= 0:
        raise ValueError(f'"w" and "h" must be above 0, got {w} and {h}')
    if max(w, h) < 1:
        raise ValueError(f'"w" and "h" must be in pixels, not fractions, got {w} and {h}')
    fields = {"score": 1.0, "angle": 0.0} | fields
    if (landmarks := fields.get("landmarks")) is not None:
        if not _is_list(landmarks, LANDMARK_COUNT) or not all(
            _is_list(point, 2) and all(map(_is_number, point)) for point in landmarks
        ):
            raise ValueError(f'"landmarks" must be five of [x, y], got {landmarks!r:.80}')
        landmarks = tuple(map(tuple, landmarks))
    yaw = None if fields.get("yaw") is None else _get_number(fields, "yaw")
    score, angle = _get_number(fields, "score"), _get_number(fields, "angle")
    return Face(*round_box_outward(x, y, w, h), score, angle, landmarks, yaw)


def _parse_frames(fields: dict[str, Any], default: range) -> range:
    if "frame" not in fields:
        return default
    value = fields["frame"]
    first, last = value if _is_list(value, 2) else (value, value)
    if type(first) is not int or type(last) is not int or not 0 <= first <= last:
        raise ValueError(f'"frame" must be an index from 0, or [first, last], got {value!r:.80}')
    return range(first, last + 1)


def _get_number(fields: dict[str, Any], name: str) -> float:
    if not _is_number(fields.get(name)):
        raise ValueError(f'expected a number for "{name}", got {fields.get(name)!r:.80}')
    return fields[name]


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= MAX_COORDINATE


def _is_list(value: Any, length: int) -> bool:
    return isinstance(value, list) and len(value) == length
