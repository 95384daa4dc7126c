"""The summary of an anonymized video: the frames in which a face may be visible."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from facedetect.anonymization.gap_filling import (
    NO_TRACK_ID,
    compute_center_distance,
    rescale_face,
)
from facedetect.geometry import Face
from facedetect.tracking.tracked_frame import TrackedFrame
from facedetect.tracking.tracker import TrackedFace

_SAME_FACE_DISTANCE = 1.5  # face heights within which a new track continues one that ended
# A track is probably a false positive, and is not reported, unless it has this many detections
# above the threshold, or one with this score.
_MIN_DETECTION_COUNT = 3
_CONFIDENT_SCORE = 0.9


class _Timestamp(NamedTuple):
    frame_index: int
    seconds: float


@dataclass(eq=False)
class _HiddenFace:
    """One face that is hidden in consecutive frames, possibly under several ids."""

    box: TrackedFace  # the latest
    frame_size: tuple[int, int]  # that `box` refers to
    id: int = NO_TRACK_ID  # the latest, apart from NO_TRACK_ID
    detection_count: int = 0
    max_score: float = 0.0

    @property
    def is_reportable(self) -> bool:
        return self.detection_count >= _MIN_DETECTION_COUNT or self.max_score >= _CONFIDENT_SCORE

    def is_continued_by(self, box: TrackedFace, frame_size: tuple[int, int]) -> bool:
        """Return whether `box`, which has just appeared, probably hides the same face."""
        old_box = rescale_face(self.box, self.frame_size, frame_size)
        max_distance = _SAME_FACE_DISTANCE * min(box.h, old_box.h)
        has_same_id = box.id == self.id != NO_TRACK_ID
        return has_same_id or compute_center_distance(box, old_box) < max_distance

    def is_covered_by(self, boxes: Sequence[Face], frame_size: tuple[int, int]) -> bool:
        """Return whether one of `boxes` contains the center of this face's latest box."""
        old_box = rescale_face(self.box, self.frame_size, frame_size)
        x, y = old_box.x + old_box.w / 2, old_box.y + old_box.h / 2
        return any(box.x <= x <= box.x + box.w and box.y <= y <= box.y + box.h for box in boxes)


@dataclass(eq=False)
class _Interval:
    """Frames in which `face` is not hidden, or in which nothing is if `face` is None."""

    first: _Timestamp
    last: _Timestamp
    face: _HiddenFace | None = None
    first_box: Face | None = None  # set if the interval precedes the face's first box

    def format_line(self) -> str:
        if self.face is None:
            subject = "nothing hidden"
        elif self.first_box:
            subject = f"face {self.face.id} not yet found near {_format_corner(self.first_box)}"
        else:
            subject = f"lost face {self.face.id} near {_format_corner(self.face.box)}"
        frames = f"{self.first.frame_index}-{self.last.frame_index}"
        times = f"{_format_time(self.first.seconds)}-{_format_time(self.last.seconds)}"
        return f"{subject} in frames {frames} ({times})"


class VideoSummary:
    """Lists the intervals before each face is first hidden, after it is lost, and with no box.

    A frame's edge is no exception, since a face that the edge crops is often missed.

    Args:
        keep: The ids of the tracks that the user asked to leave visible.
    """

    def __init__(self, keep: Iterable[int] = ()) -> None:
        self._frame_count = 0
        self._hidden_frame_count = 0
        self._kept_frame_counts = dict.fromkeys(keep, 0)
        self._start = self._previous_time = _Timestamp(0, 0.0)
        self._faces: list[_HiddenFace] = []  # of the previous frame
        self._end_times: dict[int, _Timestamp] = {}  # when each id last stopped being hidden
        self._intervals: list[_Interval] = []
        self._open_intervals: list[_Interval] = []

    def add_frame(self, result: TrackedFrame) -> None:
        """Record the boxes that are hidden in the next frame."""
        time = _Timestamp(result.frame, result.time)
        size = result.width, result.height
        if not self._frame_count:
            self._start = time
        for track_id in set(result.kept):
            self._kept_frame_counts[track_id] += 1

        ended_faces, new_faces = self._update_faces(result.faces, size)
        for face in new_faces:
            self._add_new_face(face)
        self._open_intervals = [
            interval
            for interval in self._open_intervals
            if not (interval.face.is_covered_by(result.faces, size) if interval.face else new_faces)
        ]
        for face in ended_faces:
            self._end_times[face.id] = time
            if face.is_reportable and not face.is_covered_by(result.faces, size):
                self._open_interval(_Interval(time, time, face))
        if not result.faces and not self._open_intervals:
            self._open_interval(_Interval(time, time))
        for interval in self._open_intervals:
            interval.last = time

        self._frame_count += 1
        self._hidden_frame_count += bool(result.faces)
        self._previous_time = time

    def format_lines(self) -> Iterator[str]:
        """Yield the totals, and then one line for each interval."""
        yield f"hid faces in {self._hidden_frame_count} of {self._frame_count} frames"
        for track_id, frame_count in self._kept_frame_counts.items():
            if frame_count:
                yield f"left face {track_id} visible in {frame_count} frames"
            else:
                yield f"no face {track_id} to keep"
        for interval in self._intervals:
            if not interval.face or interval.face.is_reportable:
                yield interval.format_line()

    def _update_faces(
        self, boxes: Sequence[TrackedFace], size: tuple[int, int]
    ) -> tuple[list[_HiddenFace], list[_HiddenFace]]:
        """Assign `boxes` to the previous frame's faces; return the ended faces and the new ones."""
        faces_by_id = {face.box.id: face for face in self._faces if face.box.id != NO_TRACK_ID}
        matches = [faces_by_id.pop(box.id, None) for box in boxes]
        matched_faces = set(matches)
        ended_faces = [face for face in self._faces if face not in matched_faces]
        new_faces = []
        self._faces = []
        for box, face in zip(boxes, matches, strict=True):
            if face is None:
                face = _find_continued_face(ended_faces, box, size)
                if face:
                    ended_faces.remove(face)
                else:
                    face = _HiddenFace(box, size)
                    new_faces.append(face)
            face.box, face.frame_size = box, size
            face.id = box.id or face.id
            if not box.missed and not box.faint:
                face.detection_count += 1
                face.max_score = max(face.max_score, box.score)
            self._faces.append(face)
        return ended_faces, new_faces

    def _add_new_face(self, face: _HiddenFace) -> None:
        """Close the interval in which `face` was lost, or else record that it was found late."""
        lost_faces = [interval.face for interval in self._open_intervals if interval.face]
        if lost_face := _find_continued_face(lost_faces, face.box, face.frame_size):
            self._open_intervals = [
                interval for interval in self._open_intervals if interval.face is not lost_face
            ]
        elif self._hidden_frame_count:  # otherwise "nothing hidden" names the same frames
            start = self._end_times.get(face.id, self._start) if face.id else self._start
            self._intervals.append(_Interval(start, self._previous_time, face, face.box))

    def _open_interval(self, interval: _Interval) -> None:
        self._intervals.append(interval)
        self._open_intervals.append(interval)


def _find_continued_face(
    faces: Iterable[_HiddenFace], box: TrackedFace, frame_size: tuple[int, int]
) -> _HiddenFace | None:
    """Return the nearest of `faces` that `box` continues, if any."""
    candidates = (face for face in faces if face.is_continued_by(box, frame_size))
    return min(candidates, key=lambda face: compute_center_distance(face.box, box), default=None)


def _format_corner(box: Face) -> str:
    return f"{box.x}, {box.y}"


def _format_time(seconds: float) -> str:
    minutes, tenths = divmod(round(10 * seconds), 600)
    return f"{minutes}:{tenths / 10:04.1f}"
