"""Running a model's steps. Detection, tracking, mining, calibration and `explain` all use this."""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from facedetect.detection.forest import ForestScorer
from facedetect.detection.nms import merge_detections, merge_for_step
from facedetect.detection.regression import RegressionAligner
from facedetect.detection.rotation import scan_rotated_views
from facedetect.detection.scan.fern_scanner import FernScanner
from facedetect.detection.scan.sliding_window import SlidingWindow
from facedetect.detection.scan.tiles import map_tile_chunks
from facedetect.geometry import compute_centers, logistic
from facedetect.imaging.pyramid import Octaves
from facedetect.jit.records import concatenate_records
from facedetect.jit.threads import get_cpu_count, map_on_threads
from facedetect.model.format_constants import (
    COARSE_SCALE_STEP,
    FIRST_LEVEL_SCALE_FACTOR,
    LARGE_OBJECT_FRACTION,
    MAX_CENTER_OVERHANG,
    MAX_RELATIVE_OBJECT_SIZE,
)
from facedetect.model.types import Cascade, FernScan, Forest, Model, Regression, Step

MIN_DETECTIONS_PER_CHUNK = 256  # fewer do not amortize starting a thread

type Scanner = SlidingWindow | FernScanner
# Maps (octaves, tiles, threads) to the detections that pass a scan.
type TileScanner = Callable[[Octaves, np.ndarray, int | None], np.ndarray]
# Maps (octaves, detections) to the detections after a step, and may overwrite its input.
type StepRunner = Callable[[Octaves, np.ndarray], np.ndarray]

# The class that runs each type of scan step, and each type of later step.
_SCANNER_TYPES: frozendict[type, Callable[[Any, float], Scanner]] = frozendict(
    {Cascade: SlidingWindow, FernScan: FernScanner}
)
_RUNNER_TYPES: frozendict[type, Callable[[Any], StepRunner]] = frozendict(
    {Forest: ForestScorer, Regression: RegressionAligner}
)


class StageResult(NamedTuple):
    """The detections that remain after the first `stage_count` stages of `step`."""

    step: Step
    stage_count: int  # 0 for a regression, which has no stages, and before the scan's first stage
    detections: np.ndarray  # with raw scores


class Pipeline:
    """A model prepared for running. It is thread-safe.

    Detections are arrays of `geometry.DETECTION_DTYPE`, and tiles of `pyramid.TILE_DTYPE`. All
    coordinates and sizes are in pixels of the full-resolution octave, and an object's size is its
    height.

    Attributes:
        model: The model.
        scan: The scanner for the model's first step.
        plan_tiles: A cached `_plan_tiles`. Callers must not modify the array that it returns.
    """

    def __init__(self, model: Model) -> None:
        self.model = model
        self.scan = _SCANNER_TYPES[type(model.scan)](model.scan, model.small_level_score_bias)
        self._runners = [(step, _RUNNER_TYPES[type(step)](step)) for step in model.later_steps]
        self.plan_tiles = lru_cache(16)(self._plan_tiles)

    def search_image(
        self,
        octaves: Octaves,
        min_size: float,
        max_size: float,
        threads: int | None = 1,
        any_angle: bool = False,
        use_half_steps: bool = False,
    ) -> np.ndarray:
        """Run the whole model on a whole image.

        Args:
            octaves: The image.
            min_size: The smallest object to search for.
            max_size: The largest object to search for; may be infinite.
            threads: The maximum number of threads, or None for one per core. Results do not depend
                on it.
            any_angle: Whether to scan rotated views too.
            use_half_steps: See `plan_scales`. It applies only to the upright view.

        Returns:
            One detection per object, with a probability as its score, in descending score order.
        """
        windows = self._scan_image(
            self.scan_tiles, octaves, min_size, max_size, threads, any_angle, use_half_steps
        )
        return self.classify_windows(octaves, windows, threads, any_angle)

    def trace_search(
        self,
        octaves: Octaves,
        min_size: float,
        max_size: float,
        threads: int | None = 1,
        any_angle: bool = False,
        use_half_steps: bool = False,
    ) -> Iterator[StageResult]:
        """Yield the intermediate results of `search_image`, which takes the same arguments.

        The first result holds every window. Then there is one for each scan stage, forest stage and
        regression, and the last holds the input of the final merge.

        The kernels record nothing between stages, so each result comes from running the step's
        first stages on that step's input. The time is quadratic in a step's number of stages.
        """
        scan = self.model.scan
        for stage_count in range(len(scan.stage_sizes) + 1):
            scanner = _SCANNER_TYPES[type(scan)](
                scan.slice_stages(0, stage_count), self.model.small_level_score_bias
            )
            scan_tiles = partial(_scan_on_threads, scanner)
            detections = self._scan_image(
                scan_tiles, octaves, min_size, max_size, threads, any_angle, use_half_steps
            )
            yield StageResult(scan, stage_count, detections)

        for step, runner in self._runners:
            step_input = merge_for_step(step, detections, any_angle)
            total_stage_count = len(step.stage_sizes) if isinstance(step, Forest) else 0
            if isinstance(step, Forest):
                for stage_count in range(1, total_stage_count):
                    scorer = ForestScorer(step.slice_stages(0, stage_count))
                    detections = _run_on_threads(scorer, octaves, step_input.copy(), threads)
                    yield StageResult(step, stage_count, detections)
            detections = _run_on_threads(runner, octaves, step_input.copy(), threads)
            yield StageResult(step, total_stage_count, detections)

    def plan_scales(
        self,
        width: int,
        height: int,
        min_size: float,
        max_size: float,
        use_half_steps: bool = False,
    ) -> list[float]:
        """Return the pyramid levels, in image pixels per window pixel, in ascending order.

        Args:
            width: The image's width.
            height: The image's height.
            min_size: The smallest object to search for.
            max_size: The largest object to search for; may be infinite.
            use_half_steps: Whether a coarse pyramid gets a level between every two. Otherwise only
                large objects get those levels.
        """
        _, _, box_width, box_height = self.model.scan.box
        scale_step = self.model.scale_step
        full_image_scale = min(width / box_width, height / box_height)
        min_scale = min_size / box_height
        max_scale = min(max_size / box_height, full_image_scale * MAX_RELATIVE_OBJECT_SIZE)
        level_count = math.floor(math.log(max(max_scale / min_scale, 1e-9), scale_step) + 0.5) + 1
        scales = [min_scale * scale_step**level for level in range(level_count)]
        if scale_step <= COARSE_SCALE_STEP:
            return scales

        half_step = scale_step**0.5
        if use_half_steps:
            low, high = 0.0, max_scale * half_step
        else:
            low, high = LARGE_OBJECT_FRACTION * full_image_scale, max_scale
        half_scales = [scale * half_step for scale in scales if low < scale * half_step < high]
        return sorted(scales + half_scales)

    def scan_tiles(
        self, octaves: Octaves, tiles: np.ndarray, threads: int | None = 1
    ) -> np.ndarray:
        """Run the first step, and return a detection for each window of `tiles` that passes it."""
        return _scan_on_threads(self.scan, octaves, tiles, threads)

    def run_later_steps(
        self,
        octaves: Octaves,
        detections: np.ndarray,
        threads: int | None = 1,
        any_angle: bool = False,
    ) -> np.ndarray:
        """Run the steps after the scan, which may overwrite `detections`.

        Returns:
            The detections that pass every step, with raw scores, before the final merge.
        """
        for step, runner in self._runners:
            detections = merge_for_step(step, detections, any_angle)
            detections = _run_on_threads(runner, octaves, detections, threads)
        return detections

    def classify_windows(
        self,
        octaves: Octaves,
        windows: np.ndarray,
        threads: int | None = 1,
        any_angle: bool = False,
    ) -> np.ndarray:
        """Run the later steps on the scan's `windows`, which may be overwritten, and merge.

        Returns:
            One detection per object, with a probability as its score, in descending score order.
        """
        detections = merge_detections(self.run_later_steps(octaves, windows, threads, any_angle))
        # The image is mirrored at its borders, so a face near one is also found outside the image.
        half_size = np.divide(octaves.size, 2)
        overhang = abs(compute_centers(detections["box"]) - half_size) - half_size
        is_inside = (overhang < MAX_CENTER_OVERHANG * detections["box"][:, 2:]).all(axis=1)
        detections = detections[is_inside]
        slope, offset = self.model.calibration
        detections["score"] = logistic(slope * detections["score"] + offset)
        return detections

    def _plan_tiles(
        self,
        width: int,
        height: int,
        min_size: float,
        max_size: float,
        use_half_steps: bool = False,
    ) -> np.ndarray:
        """Return the tiles for a whole image. The arguments are those of `plan_scales`."""
        if len(self.model.cascades) > 1:
            min_size = min(min_size * FIRST_LEVEL_SCALE_FACTOR, max_size, max(height, min_size))
        scales = self.plan_scales(width, height, min_size, max_size, use_half_steps)
        return self.scan.plan_tiles((0, 0, width, height), scales)

    def _scan_image(
        self,
        scan_tiles: TileScanner,
        octaves: Octaves,
        min_size: float,
        max_size: float,
        threads: int | None,
        any_angle: bool,
        use_half_steps: bool,
    ) -> np.ndarray:
        """Call `scan_tiles` on the upright image and, with `any_angle`, on its rotated views."""

        def scan_view(view: Octaves, use_half_steps: bool = False) -> np.ndarray:
            tiles = self.plan_tiles(*view.size, min_size, max_size, use_half_steps)
            return scan_tiles(view, tiles, threads)

        windows = [scan_view(octaves, use_half_steps)]
        if any_angle:
            windows.extend(scan_rotated_views(scan_view, octaves))
        return concatenate_records(windows)


@lru_cache(8)
def get_pipeline(model: Model) -> Pipeline:
    """Return the cached pipeline for `model`. Models are compared by identity."""
    return Pipeline(model)


def _scan_on_threads(
    scanner: Scanner, octaves: Octaves, tiles: np.ndarray, threads: int | None
) -> np.ndarray:
    def scan_chunk(chunk: range) -> np.ndarray:
        return scanner.find_detections(octaves, tiles[chunk.start : chunk.stop])

    return concatenate_records(map_tile_chunks(scan_chunk, tiles, threads))


def _run_on_threads(
    runner: StepRunner, octaves: Octaves, detections: np.ndarray, threads: int | None
) -> np.ndarray:
    is_large = len(detections) >= 2 * MIN_DETECTIONS_PER_CHUNK
    if is_large and (thread_count := threads or get_cpu_count()) > 1:
        chunk_count = min(len(detections) // MIN_DETECTIONS_PER_CHUNK, 8 * thread_count)
        chunks = np.array_split(detections, chunk_count)
        results = map_on_threads(partial(runner, octaves), chunks, thread_count)
        return concatenate_records(list(results))
    return runner(octaves, detections) if len(detections) else detections
