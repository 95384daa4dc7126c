"""Finding the faces to hide in a still image, in each page of a document, or in an animation."""

import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from PIL import Image

from facedetect.anonymization.gap_filling import fill_animation_gaps
from facedetect.anonymization.high_recall import partition_by_threshold
from facedetect.anonymization.manual_boxes import ManualBoxes, ManualBoxIterator
from facedetect.detection.detector import Detector, SearchConfig
from facedetect.detection.thresholds import DOUBTFUL_LOGIT_MARGIN, subtract_logit
from facedetect.geometry import Face
from facedetect.io.image_reader import ImageSource, iterate_frames, read_picture, read_planes
from facedetect.tracking.boxes import enlarge_to_include, find_duplicates, get_center_box

_DEFAULT_FRAME_DURATION = 100  # milliseconds; what browsers use in place of a duration of 0


class FrameBoxes(NamedTuple):
    """The boxes of one page or frame."""

    size: tuple[int, int]  # the frame's width and height
    faces: list[Face]
    doubtful: Sequence[Face] = ()  # slightly below the threshold, so not hidden


def search_frames(detector: Detector, source: ImageSource) -> list[FrameBoxes]:
    """Return the boxes to hide and the doubtful ones, for each frame of `source`.

    Every face that the detector's required search reports lies within one of the boxes to hide.
    `source` may be read twice, so it must not be a stream.

    Raises:
        FacedetectError: `source` cannot be read.
    """
    search = SearchConfig.from_detector(detector)
    search = search._replace(min_score=subtract_logit(search.min_score, DOUBTFUL_LOGIT_MARGIN))
    required_search = detector.get_required_search()
    frames = []
    pending_indices = set()  # frames that the required search decodes at another resolution
    for index, frame in enumerate(iterate_frames(source)):
        planes = search.read_planes(frame)
        size = planes.width, planes.height
        faces, doubtful = partition_by_threshold(detector, search.find_faces(planes), size)
        if required_search and _decode_alike(search, required_search, size):
            faces = include_faces(faces, required_search.find_faces(planes))
        else:
            pending_indices.add(index)
        frames.append(FrameBoxes(size, faces, doubtful))
    if required_search and pending_indices:
        for index, frame in enumerate(iterate_frames(source)):
            if index in pending_indices:
                required_faces = required_search.find_faces(required_search.read_planes(frame))
                faces = include_faces(frames[index].faces, required_faces)
                frames[index] = frames[index]._replace(faces=faces)
    return frames


def get_manual_frames(
    manual_boxes: ManualBoxes, source: ImageSource, name: str
) -> list[FrameBoxes]:
    """Return the listed boxes of each frame of `source`, which errors call `name`.

    Raises:
        FacedetectError: `source` cannot be read, or `manual_boxes` does not fit it.
    """
    box_iterator = ManualBoxIterator(manual_boxes, name)
    frames = [
        FrameBoxes(size, [listed.face for listed in box_iterator.get_next_boxes(size)])
        for size in _iterate_frame_sizes(source)
    ]
    box_iterator.finish()
    return frames


def include_faces(faces: Sequence[Face], required_faces: Sequence[Face]) -> list[Face]:
    """Return boxes that contain all of `faces` and `required_faces`, highest score first.

    Two boxes of the same face merge into one, with the score and pose of the one in `faces`.
    """
    merged = list(faces)
    duplicate_indices = find_duplicates(
        [get_center_box(face) for face in required_faces], [get_center_box(face) for face in faces]
    )
    for face, index in zip(required_faces, duplicate_indices, strict=True):
        if index is None:
            merged.append(face)
        else:
            merged[index] = enlarge_to_include(merged[index], [face])
    return sorted(merged, key=lambda face: -face.score)


def include_transparent_faces(
    detector: Detector, image: Image.Image, faces: list[Face]
) -> list[Face]:
    """Add to `faces` those that a program shows if it ignores alpha, or shows alpha alone."""
    if not image.mode.endswith("A") or image.getchannel("A").getextrema() == (255, 255):
        return faces
    for layer in image.convert("L"), image.getchannel("A"):
        (layer_boxes,) = search_frames(detector, layer)
        faces = include_faces(faces, layer_boxes.faces)
    return faces


def find_gap_boxes(source: ImageSource, frames: Sequence[FrameBoxes]) -> list[list[Face]]:
    """Return for each of `frames` the additional boxes where a face may have been missed.

    All lists are empty unless `source` is an animation.
    """
    has_gaps = len(frames) > 1 and any(frame.faces for frame in frames)
    durations = _read_durations(source) if has_gaps else {}
    gap_boxes: list[list[Face]] = [[] for _ in frames]
    if not durations:
        return gap_boxes
    frame_rate = 1000 / statistics.median_low(durations.values())
    filled_frames = fill_animation_gaps(
        [frame.faces for frame in frames], frames[0].size, frame_rate
    )
    for index, filled_faces in enumerate(filled_frames):
        if index in durations:
            detected = set(map(get_center_box, frames[index].faces))
            gap_boxes[index] = [
                face for face in filled_faces if get_center_box(face) not in detected
            ]
    return gap_boxes


def _decode_alike(first: SearchConfig, second: SearchConfig, size: tuple[int, int]) -> bool:
    """Return whether both searches decode an image of `size` at the same resolution."""
    reductions = first.get_max_reduction(*size), second.get_max_reduction(*size)
    return max(reductions) < 2 or reductions[0] == reductions[1]


def _read_durations(source: ImageSource) -> dict[int, float]:
    """Return the milliseconds for which each frame of an animation is shown, by frame index."""
    durations = {}
    for index, frame in enumerate(iterate_frames(source)):
        duration = read_picture(frame).info.get("duration")
        if duration is not None:
            durations[index] = duration or _DEFAULT_FRAME_DURATION
        elif index and not durations:  # only an APNG's first image may precede its animation
            break
    return durations


def _iterate_frame_sizes(source: ImageSource) -> Iterator[tuple[int, int]]:
    for frame in iterate_frames(source):
        planes = read_planes(frame, reduction=min)  # decodes at the lowest resolution
        yield planes.width, planes.height
