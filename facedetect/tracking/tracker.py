"""Tracking faces from frame to frame."""

import math
from dataclasses import dataclass, field, fields
from itertools import count
from typing import NamedTuple, Self

import numpy as np

from facedetect.detection.detector import Detector, SearchConfig
from facedetect.detection.thresholds import DOUBTFUL_LOGIT_MARGIN, subtract_logit
from facedetect.errors import FacedetectError
from facedetect.geometry import Face, make_pose_fields
from facedetect.io.image_reader import ImagePlanes, ImageSource
from facedetect.tracking.boxes import (
    CenterBox,
    MatchTarget,
    enlarge_to_include,
    find_duplicates,
    get_center_box,
    match_boxes,
)
from facedetect.tracking.cut_detection import CutDetector, FaceAppearance
from facedetect.tracking.filters import AlphaBetaFilter, LandmarkFilter
from facedetect.tracking.search_scheduler import SearchScheduler, TrackPrediction, get_center_boxes

DEFAULT_SPREAD = 4  # frames; with one more to confirm it, a clear new face is reported within 5
DEFAULT_MEMORY = 20  # frames
MAX_COASTING_FRAMES = 4  # for which a missed face is reported at its predicted position

# A track's likelihood is in log-odds. Each detection adds its margin over the threshold.
_CONFIRMED_LIKELIHOOD = 2.0  # from which a track gets an id
_MAX_LIKELIHOOD = 30.0
_PERSISTENCE_BONUS = 0.25  # added per detection, since a false positive seldom recurs in place
_MISS_PENALTY = 1.0  # subtracted per frame without a detection
_MIN_FAINT_MARGIN = -2.5  # from this margin up to 0, a detection continues a track but starts none


@dataclass(frozen=True, slots=True)
class TrackedFace(Face):
    """A face in one frame of a video.

    Attributes:
        id: Identifies the track, from 1, while the face stays in view within one shot.
        missed: Frames since the last detection. Above 0 the box is a prediction, and the
            landmarks move with it.
        likelihood: The evidence for the whole track so far, in log-odds from 0 to 30.
        faint: Whether the last detection was below the detector's threshold.
        previous_id: The track that a cut ended at this position, or 0. It may be another person.
    """

    id: int = field(kw_only=True)
    missed: int = field(default=0, kw_only=True)
    likelihood: float = field(default=_MAX_LIKELIHOOD, kw_only=True)
    faint: bool = field(default=False, kw_only=True)
    previous_id: int = field(default=0, kw_only=True)

    @classmethod
    def from_face(cls, face: Face, track_id: int) -> Self:
        """Return `face` as a certain detection of the track `track_id`."""
        return cls(*(getattr(face, each.name) for each in fields(Face)), id=track_id)


class _Observation(NamedTuple):
    """A detection in the current frame."""

    box: CenterBox
    score: float
    angle: float
    landmarks: np.ndarray | None
    logit_margin: float  # over the detector's threshold
    required_faces: tuple[Face, ...] = ()  # the reported box must contain these


class _Track:
    """The state of one face.

    A cut replaces only the id. The filters and the likelihood continue, so that mistaking a flash
    or a pan for a cut never changes what is detected or hidden.
    """

    def __init__(self, observation: _Observation) -> None:
        self.id = 0  # until the track is confirmed
        self.previous_id = 0
        self.is_interrupted = False  # whether there was a cut since the last detection
        self.appearance: FaceAppearance | None = None  # from confirmation on
        self.likelihood = 0.0
        self.motion = AlphaBetaFilter(observation.box)
        self._landmarks = _make_landmark_filter(observation, observation.box)
        self._rounded_box = [round(value) for value in self._get_corner_box()]
        self._record_observation(observation)

    def add_evidence(self, log_odds: float) -> None:
        self.likelihood = min(max(self.likelihood + log_odds, 0), _MAX_LIKELIHOOD)

    def add_observation(self, observation: _Observation) -> None:
        predicted_box = self.motion.box
        self.motion.add_detection(observation.box, self.missed)
        if self._landmarks and observation.landmarks is not None:
            self._landmarks.add_detection(
                observation.landmarks, self.missed, predicted_box, self.motion.box
            )
        else:  # the model has no landmarks, or has been replaced
            self._landmarks = _make_landmark_filter(observation, self.motion.box)
        self._record_observation(observation)

    def is_alive(self, memory: int) -> bool:
        return self.missed <= memory if self.id else not self.missed and self.likelihood > 0

    def is_reported(self) -> bool:
        max_missed = MAX_COASTING_FRAMES if self.likelihood else 0
        return bool(self.id) and not self.is_interrupted and self.missed <= max_missed

    def make_face(self, width: int, height: int) -> TrackedFace | None:
        """Return the face clipped to a `width` x `height` frame, or None if it is outside."""
        # Hysteresis: plain rounding would flicker whenever a value lies near a half.
        self._rounded_box = [
            rounded if abs(value - rounded) < 0.9 else round(value)
            for value, rounded in zip(self._get_corner_box(), self._rounded_box, strict=True)
        ]
        x, y, w, h = self._rounded_box
        required_faces = () if self.missed else self.observation.required_faces
        left, top = max(x, 0), max(y, 0)
        w, h = min(x + w, width) - left, min(y + h, height) - top
        if w <= 0 or h <= 0:
            if not required_faces:
                return None
            left, top, w, h = required_faces[0].x, required_faces[0].y, 1, 1
        # Angles come from the smoothed landmarks, which have no discontinuity at 180 degrees.
        points = self._landmarks and self._landmarks.get_points(self.motion.box)
        pose = make_pose_fields(points) if points else (self.observation.angle, None, None)
        face = TrackedFace(
            left,
            top,
            w,
            h,
            self.observation.score,
            *pose,
            id=self.id,
            missed=self.missed,
            likelihood=self.likelihood,
            faint=self.is_faint,
            previous_id=self.previous_id,
        )
        return enlarge_to_include(face, required_faces) if required_faces else face

    def _record_observation(self, observation: _Observation) -> None:
        self.add_evidence(observation.logit_margin + _PERSISTENCE_BONUS)
        self.observation = observation
        self.is_faint = observation.logit_margin < 0
        self.missed = 0

    def _get_corner_box(self) -> tuple[float, ...]:
        x, y, w, h = self.motion.box
        return x - w / 2, y - h / 2, w, h


def _make_landmark_filter(observation: _Observation, box: CenterBox) -> LandmarkFilter | None:
    return None if observation.landmarks is None else LandmarkFilter(observation.landmarks, box)


class Tracker:
    """Gives the faces in one video persistent ids, and smooths their boxes and landmarks.

    Pass it the frames in order. Ids end at a scene cut. `detector`, `spread` and `memory` may be
    changed between frames.

    Args:
        detector: The detector to search with; by default `Detector()`.
        spread: Number of frames over which the search for new faces is divided; 1 scans every
            frame in full. Tracked faces are searched for in every frame.
        memory: Number of frames for which a missed face can regain its id nearby.

    Attributes:
        transition_length: 1 if the last frame followed a cut, the length in frames if it ended a
            fade or a dissolve, and otherwise 0.
    """

    def __init__(
        self,
        detector: Detector | None = None,
        *,
        spread: int = DEFAULT_SPREAD,
        memory: int = DEFAULT_MEMORY,
    ) -> None:
        if spread < 1:
            raise FacedetectError(f"spread must be at least 1 frame, not {spread}")
        if memory < 0:
            raise FacedetectError(f"memory must be 0 frames or more, not {memory}")
        self.detector = detector or Detector()
        self.spread = spread
        self.memory = memory
        self.transition_length = 0
        self._tracks: list[_Track] = []
        self._ids = count(1)
        self._frame_size = 0, 0
        self._scheduler_settings: tuple = ()
        self._cut_detector = CutDetector()
        self._unmatched: list[_Observation] = []  # the last frame's, below the threshold

    def update(self, image: ImageSource) -> list[TrackedFace]:
        """Return the faces in the next frame, by id. `image` is as for `Detector.detect`."""
        return self.update_planes(SearchConfig.from_detector(self.detector).read_planes(image))

    def update_planes(self, planes: ImagePlanes) -> list[TrackedFace]:
        """Return the faces in the next frame, which is already decoded, by id."""
        is_first_frame = self._frame_size != (planes.width, planes.height)
        if is_first_frame:
            self._frame_size = planes.width, planes.height
            self._tracks = []
        for track in self._tracks:
            track.motion.predict_next_frame(coasting=track.missed > 0)
            track.missed += 1

        observations, matches = self._search_frame(planes)
        self._unmatched = []
        for index, observation in enumerate(observations):
            if index in matches:
                matches[index].add_observation(observation)
            elif observation.logit_margin >= 0:
                self._tracks.append(_Track(observation))
            else:
                self._unmatched.append(observation)
        for track in self._tracks:
            if track.missed:
                track.add_evidence(-_MISS_PENALTY)
        self.transition_length = self._cut_detector.add_frame(self.scheduler.octaves)
        for track in self._tracks:
            self._update_id(track, confirm_at_once=is_first_frame or self.spread == 1)
        self._tracks = [track for track in self._tracks if track.is_alive(self.memory)]

        reported = sorted(filter(_Track.is_reported, self._tracks), key=lambda track: track.id)
        faces = (track.make_face(*self._frame_size) for track in reported)
        return [face for face in faces if face]

    def get_doubtful_faces(self) -> list[Face]:
        """Return the last frame's detections that scored slightly too low to start a track."""
        min_score = subtract_logit(self.detector.min_score, DOUBTFUL_LOGIT_MARGIN)
        width, height = self._frame_size
        faces = []
        for (x, y, w, h), score, angle, _, logit_margin, _ in self._unmatched:
            is_inside = 0 <= x < width and 0 <= y < height
            if is_inside and score >= min_score and self.detector.is_doubtful(score, logit_margin):
                left, top = round(x - w / 2), round(y - h / 2)
                faces.append(Face(left, top, math.ceil(w), math.ceil(h), score, angle))
        return faces

    def _update_id(self, track: _Track, *, confirm_at_once: bool) -> None:
        """Give `track` an id when it is confirmed, and a new one after a cut."""
        octaves, scale = self.scheduler.octaves, self.scheduler.scale
        x, y, w, h = track.motion.box
        box = x / scale, y / scale, w / scale, h / scale
        if track.appearance is None:
            if not track.missed and (confirm_at_once or track.likelihood >= _CONFIRMED_LIKELIHOOD):
                track.id = next(self._ids)
                track.appearance = FaceAppearance(octaves, box)
            return
        if self.transition_length:
            track.is_interrupted = True
        if track.missed:
            track.appearance.add_prediction(octaves, box)
            return
        is_similar = track.appearance.add_detection(octaves, box)
        if track.is_interrupted or not is_similar:
            track.previous_id = track.id
            track.id = next(self._ids)
            track.is_interrupted = False

    def _search_frame(self, planes: ImagePlanes) -> tuple[list[_Observation], dict[int, _Track]]:
        """Return the frame's observations, and the matching track for each index that has one."""
        settings = self.detector, self.spread, self._frame_size, planes.pixels.shape
        is_new_scheduler = settings != self._scheduler_settings
        if is_new_scheduler:
            self._scheduler_settings = settings
            self.scheduler = SearchScheduler(self.detector, planes, self.spread)
        else:
            self.scheduler.load_frame(planes)
        required_search = self.detector.get_required_search()
        required_faces = required_search.find_faces(planes) if required_search else []

        recent = [track for track in self._tracks if track.missed <= 2 * MAX_COASTING_FRAMES]
        if not is_new_scheduler and self.scheduler.is_incremental_faster(len(recent)):
            confirmed = [track for track in recent if track.id]
            predictions = [
                TrackPrediction(
                    track.motion.box,
                    track.observation.angle,
                    track.observation.score if track.missed == 1 else 0.0,
                )
                for track in confirmed
            ]
            unconfirmed_boxes = [track.motion.box for track in recent if not track.id]
            detections = self.scheduler.scan_incrementally(predictions, unconfirmed_boxes)
            observations = self._make_observations(detections, required_faces)
            matches = self._match_tracks(observations)
            # A clear face that is suddenly missing may have moved fast, which needs a full scan.
            expected = {track for track in confirmed if track.missed == 1 and not track.is_faint}
            if expected.issubset(matches.values()):
                return observations, matches
        observations = self._make_observations(self.scheduler.scan_full_frame(), required_faces)
        return observations, self._match_tracks(observations)

    def _make_observations(
        self, detections: np.ndarray, required_faces: list[Face]
    ) -> list[_Observation]:
        """Convert `detections`, and attach each required face to an observation that passes."""
        observations = [
            self._make_observation(box, score, angle, landmarks if side else None)
            for box, (_, score, angle, side, landmarks) in zip(
                get_center_boxes(detections), detections.tolist(), strict=True
            )
        ]
        if not required_faces:
            return observations
        duplicate_indices = find_duplicates(
            [get_center_box(face) for face in required_faces],
            [observation.box for observation in observations],
        )
        for face, index in zip(required_faces, duplicate_indices, strict=True):
            if index is not None and observations[index].logit_margin >= 0:
                attached_faces = *observations[index].required_faces, face
                observations[index] = observations[index]._replace(required_faces=attached_faces)
                continue
            landmarks = np.array(face.landmarks, float) if face.landmarks else None
            added = self._make_observation(get_center_box(face), face.score, face.angle, landmarks)
            added = added._replace(logit_margin=max(added.logit_margin, 0), required_faces=(face,))
            if index is None:
                observations.append(added)
            else:
                observations[index] = added
        return observations

    def _make_observation(
        self, box: CenterBox, score: float, angle: float, landmarks: np.ndarray | None
    ) -> _Observation:
        margin = self.detector.compute_logit_margin(score, box[2] * box[3], angle, self._frame_size)
        return _Observation(box, score, angle, landmarks, margin)

    def _match_tracks(self, observations: list[_Observation]) -> dict[int, _Track]:
        targets = [
            MatchTarget(track.motion.box, track.missed, bool(track.id), track.likelihood > 0)
            for track in self._tracks
        ]
        boxes = {
            index: observation.box
            for index, observation in enumerate(observations)
            if observation.logit_margin >= _MIN_FAINT_MARGIN
        }
        faint_indices = {index for index in boxes if observations[index].logit_margin < 0}
        matches = match_boxes(targets, boxes, faint_indices)
        return {index: self._tracks[track_index] for index, track_index in matches.items()}
