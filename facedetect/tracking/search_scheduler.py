"""Choosing the windows to scan in each frame: those near tracks, and one chunk of the pyramid."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from facedetect.detection.detector import Detector, SearchConfig
from facedetect.detection.pipeline import get_pipeline
from facedetect.detection.thresholds import subtract_logit
from facedetect.geometry import (
    compute_axis_aligned_box,
    compute_centers,
    is_duplicate,
    make_detections,
    sort_by_score,
)
from facedetect.imaging.pyramid import make_octaves
from facedetect.io.image_reader import ImagePlanes
from facedetect.jit.decorators import kernel
from facedetect.jit.records import concatenate_records
from facedetect.model.types import Model, Regression
from facedetect.tracking.boxes import CenterBox
from facedetect.tracking.change_detection import ChangeDetector, get_thumbnail


class _Neighborhood(NamedTuple):
    """The extent of a local search around a box."""

    region_factor: float  # the region's size over the box's
    size_factor: float  # faces this many times larger or smaller are included


_TRACK_NEIGHBORHOOD = _Neighborhood(1.4, 1.3)
_CANDIDATE_NEIGHBORHOOD = _Neighborhood(1.8, 2.0)  # a candidate may show only a part of a face
_LOCAL_SEARCH_COST = 10_000  # windows of a full scan that take about as long as one local search
_MIN_CANDIDATE_SCORE_FRACTION = 0.3  # of min_score
_MAX_CANDIDATES_PER_FRAME = 4
_TIGHT_CROP_FRACTION = 0.8  # of the frame's height: the scan's size for a face that fills the frame
_REFRESH_PERIOD = 15  # cycles between scans of a whole chunk, changed or not
_CONFIDENT_LOGIT_MARGIN = 2.0  # from this far above the threshold, a face is tracked without a scan
_TYPICAL_SCAN_MARGIN = 4.0  # of a face's best window over the scan's last threshold
_NO_WINDOWS = make_detections(np.empty((0, 4)))


class TrackPrediction(NamedTuple):
    """A track's predicted box, with its angle and its score in the previous frame."""

    box: CenterBox
    angle: float
    score: float


def get_video_min_size(width: int, height: int) -> float:
    """Return the face height to search from in a small video: 12 pixels at 160x120.

    Small frames show small faces, and are cheap enough to search for them.
    """
    return max(min(width, height) / 10, 12)


class SearchScheduler:
    """Searches frames of one size: first `planes`, then each that is passed to `load_frame`.

    A full scan is divided into `chunk_count` chunks, of which an incremental scan takes one.
    Results are DETECTION_DTYPE records in the full-size frame, and may extend beyond it.
    """

    def __init__(self, detector: Detector, planes: ImagePlanes, chunk_count: int) -> None:
        self._search = search = SearchConfig.from_detector(detector)
        self.pipeline = get_pipeline(search.model)
        min_size, max_size = search.get_size_range(planes.width, planes.height)
        if detector.min_size is None:
            video_min_size = get_video_min_size(planes.width, planes.height)
            min_size = min(min_size, max(video_min_size, min_size / 2))
        self._face_box = tuple(map(float, detector.model.scan.box))
        self._plane_size = planes.pixels.shape[1], planes.pixels.shape[0]
        self.scale = planes.width / self._plane_size[0]  # frame pixels per plane pixel
        self._size_range = min_size / self.scale, max_size / self.scale
        self.tiles = self.pipeline.plan_tiles(*self._plane_size, *self._size_range)

        window_counts = self.tiles["columns"] * self.tiles["rows"]
        midpoints = np.cumsum(window_counts) - window_counts / 2
        chunk_indices = midpoints * chunk_count // max(window_counts.sum(), 1)
        self._chunks = [self.tiles[chunk_indices == index] for index in range(chunk_count)]
        self._change_detectors: list[ChangeDetector] = []  # one per chunk, after a full scan
        self._incremental_scan_count = 0
        is_incremental = chunk_count > 1 and not detector.any_angle
        self._max_track_count = window_counts.sum() / _LOCAL_SEARCH_COST if is_incremental else 0
        self._confident_score = math.inf
        if _can_track_without_scan(search.model):
            threshold = max(search.min_score, search.model.min_score)
            self._confident_score = subtract_logit(threshold, -_CONFIDENT_LOGIT_MARGIN)
        self.load_frame(planes)

    def load_frame(self, planes: ImagePlanes) -> None:
        """Make `planes` the frame to search."""
        self.octaves = make_octaves(planes.pixels, planes.chroma)

    def is_incremental_faster(self, track_count: int) -> bool:
        """Return whether `scan_incrementally` beats `scan_full_frame` with `track_count` tracks."""
        return track_count < self._max_track_count

    def scan_full_frame(self) -> np.ndarray:
        """Return the detections in the whole frame."""
        if self._max_track_count:
            thumbnail, thumbnail_scale = get_thumbnail(self.octaves, self._size_range[0])
            self._change_detectors = [
                ChangeDetector(chunk, thumbnail, thumbnail_scale, self._face_box)
                for chunk in self._chunks
            ]
        return self._scale_to_frame(self._search.find_detections(self.octaves, *self._size_range))

    def scan_incrementally(
        self, tracks: Sequence[TrackPrediction], unconfirmed_boxes: Sequence[CenterBox]
    ) -> np.ndarray:
        """Return the detections near `tracks` and `unconfirmed_boxes`, and in the next chunk."""
        confident_tracks = [track for track in tracks if self._is_confident(track)]
        tile_sets = [
            self._plan_local_search(track.box, _TRACK_NEIGHBORHOOD)
            for track in tracks
            if track not in confident_tracks
        ]
        tile_sets += [
            self._plan_local_search(box, _CANDIDATE_NEIGHBORHOOD) for box in unconfirmed_boxes
        ]
        track_windows = self._make_track_windows(confident_tracks)
        tile_sets.append(self._take_next_chunk(track_windows["box"]))
        detections = self._search_tile_sets(tile_sets, track_windows)
        scored_boxes = list(
            zip(get_center_boxes(detections), detections["score"].tolist(), strict=True)
        )

        confident_boxes = [box for box, score in scored_boxes if score >= self._confident_score]
        weakened_boxes = [
            track.box
            for track in confident_tracks
            if not any(_is_in_neighborhood(box, track.box) for box in confident_boxes)
        ]
        # A chunk may hold only some of a face's windows, so its detections are only candidates.
        min_candidate_score = _MIN_CANDIDATE_SCORE_FRACTION * self._search.min_score
        searched_boxes = [*(track.box for track in tracks), *unconfirmed_boxes]
        candidates = [
            box
            for box, score in scored_boxes
            if score >= min_candidate_score
            and not any(_is_in_neighborhood(box, searched) for searched in searched_boxes)
        ]
        if not weakened_boxes and not candidates:
            return detections
        tile_sets = [self._plan_local_search(box, _TRACK_NEIGHBORHOOD) for box in weakened_boxes]
        tile_sets += [
            self._plan_local_search(box, _CANDIDATE_NEIGHBORHOOD)
            for box in candidates[:_MAX_CANDIDATES_PER_FRAME]
        ]
        return _drop_duplicates(
            concatenate_records([detections, self._search_tile_sets(tile_sets)])
        )

    def _is_confident(self, track: TrackPrediction) -> bool:
        min_size, max_size = self._size_range
        is_in_range = min_size <= track.box[3] / self.scale <= max_size
        return track.score >= self._confident_score and is_in_range

    def _make_track_windows(self, tracks: Sequence[TrackPrediction]) -> np.ndarray:
        """Return for each track a window like the one that a scan would have passed."""
        windows = make_detections(np.empty((len(tracks), 4)))
        aspect = self._face_box[2] / self._face_box[3]
        for index, (box, angle, _) in enumerate(tracks):
            x, y, w, h = (value / self.scale for value in box)
            h = compute_axis_aligned_box([0, 0, w, h], angle)[3]  # along the head's own axis
            windows["box"][index] = x - h * aspect / 2, y - h / 2, h * aspect, h
            windows["angle"][index] = angle
        windows["score"] = self.pipeline.model.scan.stage_thresholds[-1] + _TYPICAL_SCAN_MARGIN
        return windows

    def _take_next_chunk(self, known_boxes: np.ndarray) -> np.ndarray:
        cycle, index = divmod(self._incremental_scan_count, len(self._chunks))
        self._incremental_scan_count += 1
        thumbnail, _ = get_thumbnail(self.octaves, self._size_range[0])
        refresh_offset = index * _REFRESH_PERIOD // len(self._chunks)  # staggers the chunks
        if (cycle + 1 + refresh_offset) % _REFRESH_PERIOD == 0:
            return self._change_detectors[index].take_all_tiles(thumbnail)
        return self._change_detectors[index].take_changed_tiles(thumbnail, known_boxes)

    def _plan_local_search(self, box: CenterBox, neighborhood: _Neighborhood) -> np.ndarray:
        """Return the tiles that cover `neighborhood` around `box`."""
        x, y, w, h = (value / self.scale for value in box)
        min_size, max_size = self._size_range
        size = min(max(h, min_size), max_size)
        tight_crop_size = _TIGHT_CROP_FRACTION * self._plane_size[1]
        min_size = max(min(size, tight_crop_size) / neighborhood.size_factor, min_size)
        max_size = min(size * neighborhood.size_factor, max_size)
        scales = self.pipeline.plan_scales(*self._plane_size, min_size, max_size)
        w *= neighborhood.region_factor
        h *= neighborhood.region_factor
        return self.pipeline.scan.plan_tiles((x - w / 2, y - h / 2, w, h), scales)

    def _search_tile_sets(
        self, tile_sets: list[np.ndarray], track_windows: np.ndarray = _NO_WINDOWS
    ) -> np.ndarray:
        """Scan each set of tiles, and run the model's later steps once on all passing windows.

        Agreeing windows raise a face's score, so where sets overlap only the first counts.
        Each of `track_windows` replaces all the windows that the scan passes on its face.
        """
        pipeline, threads = self.pipeline, self._search.threads
        half_step = pipeline.model.scale_step**0.5
        window_sets = [track_windows]
        for index, tiles in enumerate(tile_sets):
            if not len(tiles):
                continue
            windows = pipeline.scan_tiles(self.octaves, tiles, threads)
            for earlier_tiles in tile_sets[:index] if len(windows) else ():
                kept_count = _drop_scanned(windows, earlier_tiles, self._face_box, half_step)
                windows = windows[:kept_count]
            if len(windows) and len(track_windows):
                windows = windows[~_is_on_any_face(windows["box"], track_windows["box"])]
            if len(windows):
                window_sets.append(windows)
        return self._scale_to_frame(
            pipeline.classify_windows(self.octaves, concatenate_records(window_sets), threads)
        )

    def _scale_to_frame(self, detections: np.ndarray) -> np.ndarray:
        detections["box"] *= self.scale
        detections["landmarks"] *= self.scale
        return detections


def get_center_boxes(detections: np.ndarray) -> list[CenterBox]:
    """Return the center and size of each detection's axis-aligned box."""
    boxes, angles = detections["box"].tolist(), detections["angle"].tolist()
    aligned_boxes = map(compute_axis_aligned_box, boxes, angles, strict=True)
    return [(x + w / 2, y + h / 2, w, h) for x, y, w, h in aligned_boxes]


def _can_track_without_scan(model: Model) -> bool:
    """Return whether the steps after the scan both align a box with its face and rescore it."""
    aligns = any(isinstance(step, Regression) for step in model.steps)
    return aligns and len(model.cascades) > 1


def _is_in_neighborhood(box: CenterBox, track_box: CenterBox) -> bool:
    """Return whether a local search around `track_box` covers the whole face in `box`."""
    shift = math.dist(box[:2], track_box[:2]) / track_box[3]
    size_ratio = box[3] / track_box[3]
    region_factor, size_factor = _TRACK_NEIGHBORHOOD
    return shift < region_factor - 1 and max(size_ratio, 1 / size_ratio) < size_factor


def _is_on_any_face(boxes: np.ndarray, face_boxes: np.ndarray) -> np.ndarray:
    """Return a mask of the `boxes` that show one of `face_boxes`, or a part of one."""
    offsets = abs(compute_centers(boxes)[:, None] - compute_centers(face_boxes))
    is_inside = (2 * offsets < face_boxes[:, 2:]).all(axis=2)
    is_small = boxes[:, 3:] < _CANDIDATE_NEIGHBORHOOD.size_factor * face_boxes[:, 3]
    return (is_inside & is_small).any(axis=1)


def _drop_duplicates(detections: np.ndarray) -> np.ndarray:
    """Return `detections` by descending score, without those that duplicate a better one."""
    detections = sort_by_score(detections)
    boxes = detections["box"].tolist()  # Python floats are several times faster here than NumPy's
    kept_indices: list[int] = []
    for index, box in enumerate(boxes):
        kept_boxes = (boxes[kept_index] for kept_index in kept_indices)
        if not any(is_duplicate(box, other) or is_duplicate(other, box) for other in kept_boxes):
            kept_indices.append(index)
    return detections[kept_indices]


@kernel
def _drop_scanned(windows: np.ndarray, tiles: np.ndarray, face_box: tuple, half_step: float) -> int:
    """Remove in place the windows within half a step of one in `tiles`; return the count left."""
    kept_count = 0
    for index in range(len(windows)):
        box = windows[index]["box"]
        center_x, center_y = box[0] + box[2] / 2, box[1] + box[3] / 2
        for tile in tiles:
            scale, stride = tile["scale"], tile["stride"]
            column = ((center_x - tile["x"]) / scale - face_box[0] - face_box[2] / 2) / stride + 0.5
            row = ((center_y - tile["y"]) / scale - face_box[1] - face_box[3] / 2) / stride + 0.5
            is_same_level = 1 / half_step <= box[3] / (face_box[3] * scale) < half_step
            if is_same_level and 0 <= column < tile["columns"] and 0 <= row < tile["rows"]:
                break
        else:
            windows[kept_count] = windows[index]
            kept_count += 1
    return kept_count
