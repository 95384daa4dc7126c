"""Keeping a face hidden in the frames of a video or an animation where it was not detected."""

import math
from bisect import bisect_left
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import NamedTuple

from facedetect.geometry import Face
from facedetect.tracking.boxes import MatchTarget, enlarge_to_include, get_center_box, match_boxes
from facedetect.tracking.tracker import TrackedFace

MAX_GAP_SECONDS = 2.0  # the longest gap in a track that is filled from end to end
HOLD_SECONDS = 0.5  # how long a face is hidden before its first detection and after its last
NO_TRACK_ID = 0  # of a box that may show someone other than its track's person; it is never kept

_MIN_ANIMATION_GAP = 9  # frames, however slow the animation
_FULL_CONFIDENCE_LIKELIHOOD = 10.0  # log-odds from which a track gets the full gap and hold
_NEIGHBOR_COUNT = 5  # detections beside a gap from which velocity and confidence are estimated
_MAX_EXTRAPOLATION = 2.0  # face heights
_MIN_OUTLIER_DISTANCE = 0.25  # face heights

type _Size = tuple[int, int]  # width and height


class _Detection(NamedTuple):
    frame_index: int
    face: TrackedFace
    frame_size: _Size
    shot_index: int

    def rescale_to(self, frame_size: _Size) -> _Detection:
        if frame_size == self.frame_size:
            return self
        face = rescale_face(self.face, self.frame_size, frame_size)
        return self._replace(face=face, frame_size=frame_size)


@dataclass
class _Track:
    """The recent detections at one moving position, which continue across cuts."""

    detections: list[_Detection] = field(default_factory=list)
    # Those that are not faint. While a face is missed, its track may move to a faint false
    # positive nearby, and this list keeps the face itself hidden.
    strong_detections: list[_Detection] = field(default_factory=list)


class TrackGapFiller:
    """Fills the gaps in each track, and extends both of its ends.

    The lengths shrink with the track's likelihood, so that a false positive is hidden only briefly.
    Boxes extend across cuts, since an apparent cut may be a flash or a fast pan, but beyond a cut
    they have NO_TRACK_ID. A frame's result is final once `gap` more frames have been added.

    Args:
        width: The first frame's width in pixels.
        height: The first frame's height in pixels.
        gap: Length in frames of the longest gap to fill.
        hold: Number of frames to add at each end of a track.

    Attributes:
        frame_size: Set this before adding a frame of another size. Each frame's boxes are in its
            own pixels.
    """

    def __init__(self, width: int, height: int, *, gap: int, hold: int) -> None:
        self.gap = gap
        self.frame_size = width, height
        self.frame_count = 0
        self._hold = hold
        self._tracks: dict[int, _Track] = {}  # by latest id
        self._resized_ids: list[int] = []  # tracks that a change of size has interrupted
        self._shot_index = 0
        self._transition_end = 0  # index of the first frame after the latest fade or dissolve
        self._frame_sizes = deque([self.frame_size], gap + 1)
        self._frame_shots: deque[int | None] = deque(maxlen=gap + 1)  # None within a transition

    def start_shot(self, transition_length: int) -> None:
        """Record a cut before the next frame, or a fade over the last `transition_length`."""
        self._shot_index += 1
        for age in range(1, min(transition_length, len(self._frame_shots) + 1)):
            self._frame_shots[-age] = None
        # A dissolve is detected before it is complete.
        self._transition_end = self.frame_count + transition_length // 2

    def add_frame(self, faces: Iterable[TrackedFace]) -> None:
        """Record the next frame's faces."""
        if self.frame_size != self._frame_sizes[-1]:
            self._resized_ids = list(self._tracks)
            self._shot_index += 1
        self._frame_sizes.append(self.frame_size)
        is_in_transition = self.frame_count < self._transition_end
        self._frame_shots.append(None if is_in_transition else self._shot_index)
        for face in faces:
            if face.missed:
                continue
            if face.id not in self._tracks:
                self._tracks[face.id] = self._take_predecessor(face) or _Track()
            track = self._tracks[face.id]
            detection = _Detection(self.frame_count, face, self.frame_size, self._shot_index)
            track.detections.append(detection)
            if not face.faint:
                track.strong_detections.append(detection)
        self.frame_count += 1
        self._drop_old_detections()

    def get_faces(self, frame_index: int) -> list[TrackedFace]:
        """Return the boxes to hide in `frame_index`, one of the last `gap` + 1 frames."""
        size = self._frame_sizes[frame_index - self.frame_count]
        shot_index = self._frame_shots[frame_index - self.frame_count]
        faces = []
        for track in self._tracks.values():
            positions = self._estimate_positions(track.detections, frame_index, size)
            if len(track.strong_detections) < len(track.detections):
                positions += self._estimate_positions(track.strong_detections, frame_index, size)
            if positions:
                track_id = _select_id(track.detections, frame_index, shot_index)
                faces.append(_merge_positions(positions, track_id, size))
        return faces

    def fill_gaps(self, frames: Iterable[list[TrackedFace]]) -> Iterator[list[TrackedFace]]:
        """Yield the boxes to hide in each of `frames`, reading `gap` frames ahead."""
        for faces in frames:
            self.add_frame(faces)
            if self.frame_count > self.gap:
                yield self.get_faces(self.frame_count - 1 - self.gap)
        yield from map(self.get_faces, range(max(self.frame_count - self.gap, 0), self.frame_count))

    def _take_predecessor(self, face: TrackedFace) -> _Track | None:
        """Remove and return the track that a cut or a change of size ended at `face`."""
        if face.previous_id in self._tracks:
            return self._tracks.pop(face.previous_id)
        self._resized_ids = [old_id for old_id in self._resized_ids if old_id in self._tracks]
        for old_id in self._resized_ids:
            old_face = self._tracks[old_id].detections[-1].rescale_to(self.frame_size).face
            if compute_center_distance(old_face, face) < max(old_face.h, face.h):
                return self._tracks.pop(old_id)
        return None

    def _drop_old_detections(self) -> None:
        oldest_index = self.frame_count - 2 * self.gap - _NEIGHBOR_COUNT - 2
        for track_id, track in list(self._tracks.items()):
            for detections in track.detections, track.strong_detections:
                if detections and detections[0].frame_index < oldest_index:
                    del detections[0]
            if not track.detections:
                del self._tracks[track_id]

    def _estimate_positions(
        self, detections: list[_Detection], frame_index: int, size: _Size
    ) -> list[TrackedFace]:
        """Return the boxes where a face may be. It may have moved at any moment of a gap."""
        index = _find_detection_index(detections, frame_index)
        if index < len(detections) and detections[index].frame_index == frame_index:
            return [detections[index].face, *_get_neighbors_of_outlier(detections, index)]
        # On each side, the detection nearest in time comes first.
        before = detections[max(index - _NEIGHBOR_COUNT, 0) : index][::-1]
        after = detections[index : index + _NEIGHBOR_COUNT]
        sides = [[each.rescale_to(size) for each in side] for side in (before, after) if side]
        is_gap_filled = False
        if before and after:
            gap_length = after[0].frame_index - before[0].frame_index - 1
            is_gap_filled = gap_length <= self.gap * min(map(_compute_confidence, sides))
        positions = []
        for side in sides:
            missed = abs(side[0].frame_index - frame_index)
            is_held = missed <= math.ceil(self._hold * _compute_confidence(side))
            if is_held:
                positions.append(replace(_extrapolate_face(side, frame_index), missed=missed))
            if is_held or is_gap_filled:
                positions.append(replace(side[0].face, missed=missed))
        return positions


def fill_animation_gaps(
    frames: Sequence[Sequence[Face]], size: _Size, frame_rate: float
) -> Iterator[list[TrackedFace]]:
    """Yield the boxes to hide in each frame of an animation, given its untracked detections.

    Args:
        frames: The faces of each frame.
        size: The frames' (width, height).
        frame_rate: Frames per second.
    """
    gap = max(round(MAX_GAP_SECONDS * frame_rate), _MIN_ANIMATION_GAP)
    gap_filler = TrackGapFiller(*size, gap=gap, hold=math.ceil(HOLD_SECONDS * frame_rate))
    return gap_filler.fill_gaps(_assign_track_ids(frames, gap))


def _assign_track_ids(frames: Sequence[Sequence[Face]], gap: int) -> Iterator[list[TrackedFace]]:
    """Link the faces of `frames` into tracks, without smoothing their boxes."""
    new_ids = count(1)
    last_seen: dict[int, tuple[int, Face]] = {}  # frame index and face, by id
    for frame_index, faces in enumerate(frames):
        last_seen = {
            track_id: (index, face)
            for track_id, (index, face) in last_seen.items()
            if frame_index - index <= gap + 1
        }
        track_ids = list(last_seen)
        targets = [
            MatchTarget(get_center_box(face), frame_index - index)
            for index, face in last_seen.values()
        ]
        matches = match_boxes(targets, dict(enumerate(map(get_center_box, faces))), set())
        tracked_faces = []
        for index, face in enumerate(faces):
            track_id = track_ids[matches[index]] if index in matches else next(new_ids)
            last_seen[track_id] = frame_index, face
            tracked_faces.append(TrackedFace.from_face(face, track_id))
        yield tracked_faces


def _find_detection_index(detections: Sequence[_Detection], frame_index: int) -> int:
    """Return the index of the first of `detections` in `frame_index` or later."""
    return bisect_left(detections, frame_index, key=lambda detection: detection.frame_index)


def _select_id(detections: Sequence[_Detection], frame_index: int, shot_index: int | None) -> int:
    """Return the id of a track's box in a frame, or NO_TRACK_ID if the person is uncertain."""
    index = _find_detection_index(detections, frame_index)
    is_detected = index < len(detections) and detections[index].frame_index == frame_index
    adjacent = detections[index if is_detected else max(index - 1, 0) : index + 1]
    ids = {detection.face.id for detection in adjacent if detection.shot_index == shot_index}
    return ids.pop() if len(ids) == 1 else NO_TRACK_ID


def _get_neighbors_of_outlier(detections: Sequence[_Detection], index: int) -> list[TrackedFace]:
    """Return the adjacent detections if the track jumps away from them for just this one.

    The face may then have stayed where it was, while something beside it was detected.
    """
    if not 0 < index < len(detections) - 1:
        return []
    previous, current, following = detections[index - 1 : index + 2]
    if len({previous.shot_index, current.shot_index, following.shot_index}) > 1:
        return []
    neighbors = [previous.face, following.face]
    jump = min(compute_center_distance(current.face, neighbor) for neighbor in neighbors)
    min_jump = max(compute_center_distance(*neighbors), _MIN_OUTLIER_DISTANCE * current.face.h)
    return neighbors if jump > min_jump else []


def _compute_confidence(detections: Sequence[_Detection]) -> float:
    """Return 0 to 1, from the highest likelihood, since a track's starts low and ends low."""
    likelihood = max(detection.face.likelihood for detection in detections)
    return min(likelihood / _FULL_CONFIDENCE_LIKELIHOOD, 1) ** 2


def _merge_positions(positions: Sequence[TrackedFace], track_id: int, size: _Size) -> TrackedFace:
    """Return one box around `positions`, with the landmarks of the first nearest in time."""
    face = min(positions, key=lambda position: position.missed)
    if len(positions) > 1:
        face = enlarge_to_include(face, positions)
    left, top = max(face.x, 0), max(face.y, 0)
    right, bottom = min(face.x + face.w, size[0]), min(face.y + face.h, size[1])
    return replace(face, x=left, y=top, w=right - left, h=bottom - top, id=track_id)


def _extrapolate_face(detections: Sequence[_Detection], frame_index: int) -> TrackedFace:
    """Return the face in `frame_index` at constant velocity; `detections` start at the nearest."""
    nearest, farthest = detections[0], detections[-1]
    face = nearest.face
    if nearest is farthest:
        return face
    factor = (frame_index - nearest.frame_index) / (nearest.frame_index - farthest.frame_index)
    max_shift = _MAX_EXTRAPOLATION * face.h
    shift_x, shift_y = (
        round(min(max(offset * factor, -max_shift), max_shift))
        for offset in compute_center_offset(farthest.face, face)
    )
    return _move_face(face, face.x + shift_x, face.y + shift_y, face.w, face.h)


def rescale_face(face: TrackedFace, old_size: _Size, new_size: _Size) -> TrackedFace:
    """Return `face` at the same relative position in a frame of `new_size`, with its aspect."""
    if new_size == old_size:
        return face
    scale_x, scale_y = new_size[0] / old_size[0], new_size[1] / old_size[1]
    w, h = (math.ceil(side * max(scale_x, scale_y)) for side in (face.w, face.h))
    x = round((face.x + face.w / 2) * scale_x - w / 2)
    y = round((face.y + face.h / 2) * scale_y - h / 2)
    return _move_face(face, x, y, w, h)


def _move_face(face: TrackedFace, x: int, y: int, w: int, h: int) -> TrackedFace:
    """Return `face` with a new box of the same aspect, and its landmarks mapped into that."""
    landmarks = face.landmarks and tuple(
        (round(x + (old_x - face.x) * w / face.w, 2), round(y + (old_y - face.y) * h / face.h, 2))
        for old_x, old_y in face.landmarks
    )
    return replace(face, x=x, y=y, w=w, h=h, landmarks=landmarks)


def compute_center_offset(start: Face, end: Face) -> tuple[float, float]:
    """Return the vector in pixels from the center of `start` to that of `end`."""
    return end.x - start.x + (end.w - start.w) / 2, end.y - start.y + (end.h - start.h) / 2


def compute_center_distance(first: Face, second: Face) -> float:
    """Return the distance in pixels between the centers of two boxes."""
    return math.hypot(*compute_center_offset(first, second))
