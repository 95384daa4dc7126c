"""The boxes of `--faces FILE`, which are used in place of detection.

A box that is dropped or misplaced leaves a face visible, so every doubtful case is an error.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image

from facedetect.datasets.annotation import ImageAnnotation, Photo
from facedetect.datasets.coordinates import (
    find_containing_boxes,
    is_box_subset,
    map_to_image,
    read_image_shape,
)
from facedetect.datasets.formats.json_lines import (
    ListedFace,
    parse_records,
    read_json_text,
    round_box_outward,
)
from facedetect.datasets.image_lookup import normalize_name
from facedetect.datasets.reader import have_same_objects, merge_photos, open_dataset
from facedetect.datasets.text_parsing import read_text
from facedetect.errors import FacedetectError
from facedetect.geometry import Face
from facedetect.io.image_reader import read_planes

_JSON_LINES_SIGNATURE = re.compile(r'(?s)\s*+[\[{].*?"(?:faces|error)"\s*+:')
_FIRST_FRAME = range(1)
_THUMBNAIL_SIZE = (32, 32)
_MIN_DECODED_SIDE = 256  # pixels; a larger image is decoded at a reduced size, which is faster
# Two images are copies if this fraction of their thumbnails' pixels differ by at most this many
# gray levels. The rest allows for faces that are already hidden in one of them.
_COPY_PIXEL_FRACTION = 0.5
_COPY_GRAY_TOLERANCE = 2


@dataclass
class ManualBoxes:
    """Everything that is listed for one image or video.

    Attributes:
        source_path: The file or directory that lists the boxes.
        frame_ranges: The frame indices that have an entry, even one without boxes.
        faces: The boxes.
        error: Why the boxes cannot be used, if they cannot.
    """

    source_path: str
    frame_ranges: list[range] = field(default_factory=list)
    faces: list[ListedFace] = field(default_factory=list)
    error: str | None = None


class ManualBoxIterator:
    """Returns the boxes of `entry` frame by frame. Errors start with `input_name`."""

    def __init__(self, entry: ManualBoxes, input_name: str) -> None:
        self._entry = entry
        self._input_name = input_name
        # Both are stacks, with the earliest start on top.
        self._pending_ranges = sorted(entry.frame_ranges, key=lambda frames: -frames.start)
        self._pending_faces = sorted(entry.faces, key=lambda listed: listed.frames.start)[::-1]
        self._active_faces: list[ListedFace] = []
        self._frame_count = 0
        self._listed_frame_stop = 0

    def get_next_boxes(self, size: tuple[int, int]) -> list[ListedFace]:
        """Return the boxes of the next frame, clipped to its `size` (width, height).

        Raises:
            FacedetectError: The frame has no entry, or a box that is not for this frame.
        """
        if self._entry.error:
            raise FacedetectError(self._entry.error)
        index = self._frame_count
        self._frame_count += 1
        while self._pending_ranges and self._pending_ranges[-1].start <= index:
            self._listed_frame_stop = max(self._listed_frame_stop, self._pending_ranges.pop().stop)
        if index >= self._listed_frame_stop:
            subject = f"frame {index}" if index or self._pending_ranges else "it"
            raise FacedetectError(
                f"{self._input_name}: {self._entry.source_path} has no entry for {subject}; "
                'in JSON lines, one with "faces": [] says that there is no face'
            )
        while self._pending_faces and self._pending_faces[-1].frames.start <= index:
            self._active_faces.append(self._pending_faces.pop())
        self._active_faces = [listed for listed in self._active_faces if index in listed.frames]
        return [item._replace(face=self._clip_face(item, size)) for item in self._active_faces]

    def finish(self) -> None:
        """Raise FacedetectError if a box starts after the last frame, and so was never used."""
        if self._pending_faces:
            raise FacedetectError(
                f"{self._input_name}: {self._entry.source_path} has a box in frame "
                f"{self._pending_faces[-1].frames.start}, beyond the last, which is "
                f"{self._frame_count - 1}"
            )

    def _clip_face(self, listed: ListedFace, size: tuple[int, int]) -> Face:
        face = listed.face
        width, height = size
        prefix = f"{self._input_name}: is {width}x{height}, but {self._entry.source_path}"
        if listed.image_size not in (None, size):
            stated_width, stated_height = listed.image_size
            raise FacedetectError(f"{prefix} has boxes for {stated_width}x{stated_height}")
        left, top = max(face.x, 0), max(face.y, 0)
        right, bottom = min(face.x + face.w, width), min(face.y + face.h, height)
        if right <= left or bottom <= top:
            raise FacedetectError(f"{prefix} has a box outside it, at {face.x}, {face.y}")
        return replace(face, x=left, y=top, w=right - left, h=bottom - top)


class ManualBoxFile:
    """facedetect's JSON lines, or annotations in any format that `read_photos` reads.

    Args:
        path: The file or directory of `--faces`.
        image_directory: Where to look for the images of annotations, if none is found elsewhere.

    Attributes:
        source_paths: Every file from which boxes were read.
    """

    def __init__(self, path: str, image_directory: str | None = None) -> None:
        self._path = path
        # Keyed by an image's real path, or by None for a video.
        self._entries: dict[str | None, ManualBoxes] = {}
        self._annotations: _Annotations | None = None
        text = "" if os.path.isdir(path) else read_json_text(path)
        if _JSON_LINES_SIGNATURE.match(text):
            for name, frames, faces in parse_records(text, path):
                key = None if name is None else self._resolve_name(name)
                entry = self._entries.setdefault(key, ManualBoxes(path))
                entry.frame_ranges.append(frames)
                entry.faces += faces
        else:
            self._annotations = _Annotations(path, image_directory)
        self.source_paths = [path, *(self._annotations.source_paths if self._annotations else ())]

    def check_entries_match(self, input_paths: Iterable[str]) -> None:
        """Raise FacedetectError if boxes that may be meant for an input would not be applied.

        That is so if their entry names no file, a missing file, or another copy of an input. An
        entry for any other existing image is allowed, so that one list serves a subset of them.
        """
        inputs = set(map(os.path.realpath, input_paths))
        inputs_by_stem = defaultdict(list)
        for input_path in sorted(inputs):
            inputs_by_stem[normalize_name(Path(input_path).stem)].append(input_path)
        for image_path in self._list_paths_with_boxes():
            if image_path in inputs:
                continue
            if image_path is None:
                raise FacedetectError(f'{self._path}: has boxes without a "file", as for a video')
            if not os.path.isfile(image_path):
                raise FacedetectError(
                    f"{self._path}: has boxes for {image_path}, which does not exist; "
                    "correct the name or remove the entry"
                )
            for input_path in inputs_by_stem[normalize_name(Path(image_path).stem)]:
                self._check_not_copy(image_path, input_path)

    def get_image_boxes(self, path: str) -> ManualBoxes:
        """Return the entry of an image. It has no frame ranges if the image is not listed."""
        real_path = os.path.realpath(path)
        if self._annotations:
            return self._annotations.make_entry(real_path)
        return self._entries.get(real_path) or ManualBoxes(self._path)

    def get_video_boxes(self) -> ManualBoxes:
        """Return the entry of a video.

        Raises:
            FacedetectError: Some boxes cannot be assigned to a frame.
        """
        if self._annotations:
            return self._annotations.make_video_entry()
        entry = self._entries.get(None)
        if entry and (image_path := next(filter(None, self._list_paths_with_boxes()), None)):
            raise FacedetectError(
                f'{self._path}: has boxes for the "file" {image_path}; '
                'the lines for a video have a "frame" and no "file"'
            )
        return entry or ManualBoxes(self._path)

    def _list_paths_with_boxes(self) -> list[str | None]:
        if self._annotations:
            return list(self._annotations.list_paths_with_boxes())
        return [path for path, entry in self._entries.items() if entry.faces]

    def _check_not_copy(self, image_path: str, input_path: str) -> None:
        input_entry = self.get_image_boxes(input_path)
        if not input_entry.frame_ranges:  # refused later, with the message for a missing entry
            return
        image_boxes = _convert_to_boxes(self.get_image_boxes(image_path))
        if is_box_subset(image_boxes, _convert_to_boxes(input_entry)):
            return
        if _is_same_image(image_path, input_path):
            raise FacedetectError(
                f"{self._path}: has boxes for {image_path}, which looks like another copy of the "
                f"input {input_path}; list them for the input, or remove the entry"
            )

    def _resolve_name(self, name: str) -> str:
        """A name is relative to the working directory, or else to the directory of the list."""
        if name != "-" and not os.path.exists(name):
            name = os.path.join(os.path.dirname(self._path), name)
        return os.path.realpath(name)


class _Annotations:
    """The entries of a dataset in all its formats, converted and checked one image at a time."""

    def __init__(self, path: str, image_directory: str | None) -> None:
        try:
            dataset = open_dataset(path)
        except FacedetectError:
            if not image_directory:
                raise
            dataset = open_dataset(path, images=image_directory)
        self._path = path
        self._files = dataset.files
        # The image's real path -> format -> entries.
        self._groups: dict[str, dict[str, list[ImageAnnotation]]] = {}
        self.source_paths: set[str] = set()
        for format in dataset.files.formats:
            for annotation in dataset.read_format(format):
                groups = self._groups.setdefault(os.path.realpath(annotation.photo.path), {})
                groups.setdefault(format, []).append(annotation)
                self.source_paths.add(str(annotation.source_path))

    def list_paths_with_boxes(self) -> list[str]:
        return [
            image_path
            for image_path, groups in self._groups.items()
            if any(len(a.photo.boxes) or len(a.markers) for group in groups.values() for a in group)
        ]

    def make_entry(self, image_path: str) -> ManualBoxes:
        """Return the entry for the first page or frame, which is what labeling tools show."""
        if image_path not in self._groups:
            return ManualBoxes(self._path)
        try:
            faces = self._convert_faces(image_path)
        except FacedetectError as error:
            return ManualBoxes(self._path, error=str(error))
        return ManualBoxes(self._path, [_FIRST_FRAME], faces)

    def make_video_entry(self) -> ManualBoxes:
        """Return the entry of a video whose frames are labeled as images, named by their index."""
        entry = ManualBoxes(self._path)
        paths_by_index: dict[int, str] = {}
        for image_path in self._groups:
            if not (match := re.search(r"\d+$", Path(image_path).stem)):
                raise FacedetectError(f"{self._path}: {image_path} is not named by a frame index")
            index = int(match[0])
            if (other_path := paths_by_index.setdefault(index, image_path)) != image_path:
                raise FacedetectError(
                    f"{self._path}: both {other_path} and {image_path} are named as frame {index}"
                )
            frames = range(index, index + 1)
            entry.frame_ranges.append(frames)
            if faces := self._convert_faces(image_path):
                # The boxes are in this image's pixels, which must be those of the video.
                if not (shape := read_image_shape(Path(image_path))):
                    raise FacedetectError(f"{self._path}: cannot open its image {image_path}")
                entry.faces += [f._replace(frames=frames, image_size=shape.size) for f in faces]
        return entry

    def _convert_faces(self, image_path: str) -> list[ListedFace]:
        first_group, *other_groups = self._groups[image_path].values()
        source_path = first_group[0].source_path
        self._check_unsupported_files(first_group[0])
        photo = self._merge_group(first_group)
        faces = _convert_to_faces(photo)
        for group in other_groups:
            other = self._merge_group(group)
            if not have_same_objects(photo, other):
                raise FacedetectError(
                    f"{photo.path}: has different boxes in {source_path} and in "
                    f"{group[0].source_path}; remove the outdated file"
                )
            is_extra = [not is_box_subset(box[None], photo.boxes) for box in other.boxes]
            faces += _convert_to_faces(other.select(np.array(is_extra, bool)))  # ignored boxes
        return faces

    def _merge_group(self, group: list[ImageAnnotation]) -> Photo:
        """Return the boxes of an image's entries in one format. Refuse shapes that hide nothing."""
        group = [map_to_image(annotation, is_strict=True) for annotation in group]
        photo = merge_photos([annotation.photo for annotation in group])
        photo = photo.select(_has_area(photo.boxes))
        for source_path, own_photo, _, markers in group:
            if other_path := self._files.locator.ambiguous_matches.get(own_photo.path):
                raise FacedetectError(
                    f"{source_path}: may be for {own_photo.path} or for {other_path}; rename one"
                )
            for marker in (*markers, *own_photo.boxes[~_has_area(own_photo.boxes)]):
                if not len(find_containing_boxes(marker, photo.boxes)):
                    raise FacedetectError(
                        f"{source_path}: has a point, line or box without an area at "
                        f"{marker[0]:g}, {marker[1]:g} in {photo.path}; draw a box around it or "
                        "delete it"
                    )
        return photo

    def _check_unsupported_files(self, annotation: ImageAnnotation) -> None:
        image_path = annotation.photo.path
        for path, text in self._unsupported_texts.items():
            if path.stem in (image_path.stem, image_path.name) or image_path.name in text:
                raise FacedetectError(
                    f"{image_path}: has labels in {annotation.source_path}, and in {path}, whose "
                    "format is unsupported; remove the outdated file"
                )

    @cached_property
    def _unsupported_texts(self) -> dict[Path, str]:
        paths = [p for p in self._files.unsupported_paths if str(p) not in self.source_paths]
        return {path: read_text(path) for path in paths}


def _has_area(boxes: np.ndarray) -> np.ndarray:
    """A side below one pixel is a stray click, or a fraction of the image in a pixel format."""
    return boxes[:, 2:].min(axis=1) >= 1


def _convert_to_faces(photo: Photo) -> list[ListedFace]:
    faces = []
    for box, points in zip(photo.boxes, photo.attributes["landmarks"], strict=True):
        landmarks = None if np.isnan(points).any() else tuple(map(tuple, points.tolist()))
        faces.append(ListedFace(Face(*round_box_outward(*box), 1.0, 0.0, landmarks), _FIRST_FRAME))
    return faces


def _convert_to_boxes(entry: ManualBoxes) -> np.ndarray:
    faces = (listed.face for listed in entry.faces)
    return np.reshape([(face.x, face.y, face.w, face.h) for face in faces], (-1, 4))


def _is_same_image(path: str, other_path: str) -> bool:
    """Return whether two files show the same image, even if one is resized or anonymized."""
    try:
        thumbnail, other_thumbnail = _read_thumbnail(path), _read_thumbnail(other_path)
    except FacedetectError:
        return False
    is_equal = abs(thumbnail - other_thumbnail) <= _COPY_GRAY_TOLERANCE
    # A plain background, such as a document's, is equal in unrelated images too.
    is_background = is_equal & (abs(thumbnail - np.median(thumbnail)) <= _COPY_GRAY_TOLERANCE)
    is_equal = is_equal[~is_background]
    return bool(is_equal.sum() >= _COPY_PIXEL_FRACTION * is_equal.size)


def _read_thumbnail(path: str) -> np.ndarray:
    planes = read_planes(path, reduction=lambda *size: min(size) / _MIN_DECODED_SIDE)
    image = Image.fromarray(planes.pixels)
    return np.asarray(image.resize(_THUMBNAIL_SIZE, Image.Resampling.BOX), int)
