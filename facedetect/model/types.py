"""The model types. A model is a sequence of steps, and a step is settings and flat arrays."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, cast

import numpy as np
from numpy.typing import DTypeLike

from facedetect.features import FEATURE_TYPES
from facedetect.features.byte_planes import PLANE_BOX_SIDES
from facedetect.features.channels import CELL_SIZE, CHANNEL_COUNT, get_window_cells
from facedetect.features.feature_type import MAX_RECTANGLES, Features, FeatureType
from facedetect.features.patches import BORDER_PLANE, Patch
from facedetect.geometry import LANDMARK_COUNT

BOX_OUTPUT_COUNT = 4  # a regression's outputs for the box; those for landmarks follow them


def _declare_array(dtype: DTypeLike, *row_shape: int) -> Any:
    """Return a dataclass field whose default is an array of zero rows of shape `row_shape`."""
    return field(default_factory=lambda: np.zeros((0, *row_shape), dtype))


@dataclass(frozen=True, eq=False, kw_only=True)
class _WindowStep:
    """A step that reads a window of pixels.

    Subclasses declare the first two attributes, as positional fields.

    Attributes:
        window: The window's (width, height) in pixels.
        box: The object's (x, y, w, h) in the window, in pixels.
        patches: The regions of the window; see `layout`.
    """

    ARRAY_FIELDS: ClassVar[tuple[str, ...]]

    patches: tuple[Patch, ...] = ()

    @property
    def layout(self: Any) -> tuple[Patch, ...]:
        """`patches`, or if that is empty, one gray patch that fills the window."""
        return self.patches or (Patch(0, 0, self.window[0], self.window[1], self.box[3]),)

    def get_arrays(self) -> dict[str, np.ndarray]:
        """Return the step's arrays by field name."""
        return {name: getattr(self, name) for name in self.ARRAY_FIELDS}


@dataclass(frozen=True, eq=False, kw_only=True)
class _DetectionStep(_WindowStep):
    """A step whose input is the detections of the previous step.

    Attributes:
        merge_iou_threshold: If not 0, detections whose IoU exceeds it are merged before this step.
        suppression_margin: If not 0, that merge also drops a detection that is centered on a
            duplicate whose score is higher by more than this.
    """

    merge_iou_threshold: float = 0.0
    suppression_margin: float = 0.0


@dataclass(frozen=True, eq=False)
class Cascade(_WindowStep):
    """Stages of decision trees for the sliding-window scan. A stump is a tree of one node.

    A window's score is the sum of one vote from each tree. After each stage, a window that scores
    below the stage's threshold is rejected. Only the trainer gives a cascade `patches`, to select
    features for a forest; a model's scan has none.

    Attributes:
        kind: The feature type, a key of FEATURE_TYPES: "channels", or OpenCV's "haar" or "lbp".
    """

    NODE_FIELDS: ClassVar = (
        "rectangles",
        "weights",
        "channels",
        "thresholds",
        "children",
        "votes",
        "subsets",
    )
    TREE_FIELDS: ClassVar = ("tree_sizes",)
    STAGE_FIELDS: ClassVar = ("stage_sizes", "stage_thresholds", "stage_margins")
    ARRAY_FIELDS = NODE_FIELDS + TREE_FIELDS + STAGE_FIELDS

    kind: str
    window: tuple[int, int]
    box: tuple[float, float, float, float]

    # One row per node. A tree's nodes are consecutive, and each follows its parent.
    rectangles: np.ndarray = _declare_array(np.int16, MAX_RECTANGLES, 4)
    weights: np.ndarray = _declare_array(np.float32, MAX_RECTANGLES)
    channels: np.ndarray = _declare_array(np.uint8, MAX_RECTANGLES)
    thresholds: np.ndarray = _declare_array(np.float32)
    children: np.ndarray = _declare_array(np.uint16, 2)  # (left, right) from the root; 0 is a leaf
    votes: np.ndarray = _declare_array(np.float32, 2)  # (left, right), used where there is a leaf
    subsets: np.ndarray = _declare_array(np.int32, 8)  # "lbp" only: the codes that go left, as bits

    # One row per tree.
    tree_sizes: np.ndarray = _declare_array(np.int32)  # node count

    # One row per stage. A window is also rejected if an adjacent window's score exceeds its own by
    # more than the stage's margin.
    stage_sizes: np.ndarray = _declare_array(np.int32)  # tree count
    stage_thresholds: np.ndarray = _declare_array(np.float32)
    stage_margins: np.ndarray = _declare_array(np.float32)

    @property
    def feature_type(self) -> type[FeatureType]:
        return FEATURE_TYPES[self.kind]

    @property
    def features(self) -> Features:
        return Features(self.rectangles, self.weights, self.channels)

    def make_nodes(self) -> FeatureType:
        """Return the nodes' features and thresholds, which can be laid out for the kernels."""
        return self.feature_type(self.window, self.features, self.thresholds, self.subsets)

    def append_stages(self, other: Cascade) -> Cascade:
        """Return this cascade followed by the stages of `other`."""
        arrays: dict[str, Any] = {
            name: np.concatenate([array, getattr(other, name).astype(array.dtype)])
            for name, array in self.get_arrays().items()
        }
        return replace(self, **arrays)

    def slice_stages(self, start: int, stop: int) -> Cascade:
        """Return a cascade of the stages in the slice `start:stop`."""
        stages = slice(start, stop)
        trees = _expand_slice(stages, self.stage_sizes)
        nodes = _expand_slice(trees, self.tree_sizes)
        return replace(
            self,
            **_slice_fields(self, self.NODE_FIELDS, nodes),
            **_slice_fields(self, self.TREE_FIELDS, trees),
            **_slice_fields(self, self.STAGE_FIELDS, stages),
        )


@dataclass(frozen=True, eq=False)
class FernScan(_WindowStep):
    """Boosted ferns for the dense scan. It acts as a cascade of one stage.

    A fern is DEPTH stumps. Their outcomes, the first being the highest bit, index its votes. A
    stump compares the difference of two boxes in `features.byte_planes` with its threshold. Each
    fern is evaluated at POOL_SIZE x POOL_SIZE consecutive offsets from the window's corner, and the
    window's score is `vote_scale` times the sum of all those votes, plus `score_offset`. A window
    passes if its score reaches the stage's threshold and is a local maximum.
    """

    DEPTH: ClassVar[int] = 4  # so that a fern's votes fit one byte shuffle
    POOL_SIZE: ClassVar[int] = 3
    MAX_VOTE: ClassVar[int] = 31  # so that the sum of four votes fits 8 bits
    MAX_FERNS: ClassVar[int] = 116  # so that a window's sum fits 16 bits
    FERN_FIELDS: ClassVar = ("boxes", "thresholds", "votes")
    ARRAY_FIELDS = (*FERN_FIELDS, "stage_thresholds")

    window: tuple[int, int]
    box: tuple[float, float, float, float]
    vote_scale: float = 1.0
    score_offset: float = 0.0

    # One row per fern. A stump has an added and a subtracted box, each (plane, x, y) in cells.
    boxes: np.ndarray = _declare_array(np.uint8, DEPTH, 2, 3)
    thresholds: np.ndarray = _declare_array(np.int8, DEPTH)
    votes: np.ndarray = _declare_array(np.int8, 2**DEPTH)

    stage_thresholds: np.ndarray = _declare_array(np.float32)  # empty if there are no ferns

    @property
    def stage_sizes(self) -> np.ndarray:
        return np.full(len(self.stage_thresholds), len(self.votes), np.int32)

    def get_max_box_positions(self, planes: np.ndarray) -> np.ndarray:
        """Return the largest (x, y) at which a box on each of `planes` stays in the window."""
        extents = np.maximum(PLANE_BOX_SIDES[planes], 1) + self.POOL_SIZE - 1
        return get_window_cells(self.window) - extents[..., None]

    def slice_stages(self, start: int, stop: int) -> FernScan:
        """Return this scan if `start:stop` includes its stage, and otherwise one without ferns."""
        return self if len(self.stage_sizes[start:stop]) else FernScan(self.window, self.box)


@dataclass(frozen=True, eq=False)
class Forest(_DetectionStep):
    """A soft cascade that rescores detections: full trees of equal depth that share their features.

    A feature's value is quantized to one of `packing.BIN_COUNT` bins, and a node goes right if that
    bin exceeds its split bin. Within a tree, node n has the children 2n + 1 and 2n + 2.

    Attributes:
        prior_score_weight: The fraction of a detection's previous score that its score starts at.
        early_accept_threshold: If not 0, a detection that reaches this score skips the remaining
            stages and is accepted.
        early_accept_bonus: An accepted detection's score increases by this times the fraction of
            the trees that it skips. That estimates their votes, so a clearer face scores higher.
    """

    MAX_DEPTH: ClassVar[int] = 6
    FEATURE_FIELDS: ClassVar = ("rectangles", "weights", "channels", "bin_origins", "bin_widths")
    TREE_FIELDS: ClassVar = ("feature_indices", "split_bins", "votes")
    STAGE_FIELDS: ClassVar = ("stage_sizes", "stage_thresholds")
    ARRAY_FIELDS = FEATURE_FIELDS + TREE_FIELDS + STAGE_FIELDS

    window: tuple[int, int]
    box: tuple[float, float, float, float]
    prior_score_weight: float = 1.0
    early_accept_threshold: float = 0.0
    early_accept_bonus: float = 0.0

    # One row per feature.
    rectangles: np.ndarray = _declare_array(np.int16, MAX_RECTANGLES, 4)
    weights: np.ndarray = _declare_array(np.float32, MAX_RECTANGLES)
    channels: np.ndarray = _declare_array(np.uint8, MAX_RECTANGLES)
    bin_origins: np.ndarray = _declare_array(np.float32)  # the lower edge of bin 0
    bin_widths: np.ndarray = _declare_array(np.float32)

    # One row per tree.
    feature_indices: np.ndarray = _declare_array(np.uint32, 1)  # each node's feature
    split_bins: np.ndarray = _declare_array(np.uint8, 1)  # each node's last bin that goes left
    votes: np.ndarray = _declare_array(np.float16, 2)  # each leaf's, from left to right

    # One row per stage.
    stage_sizes: np.ndarray = _declare_array(np.int32)  # tree count
    stage_thresholds: np.ndarray = _declare_array(np.float32)

    @property
    def features(self) -> Features:
        return Features(self.rectangles, self.weights, self.channels)

    def append_stages(self, other: Forest) -> Forest:
        """Return this forest followed by the stages of `other`, which has the same features."""
        if not len(self.stage_sizes):  # the tree arrays do not have their final width yet
            return other
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(self, name), getattr(other, name)])
            for name in self.TREE_FIELDS + self.STAGE_FIELDS
        }
        return replace(self, **arrays)

    def slice_stages(self, start: int, stop: int) -> Forest:
        """Return a forest of the stages in the slice `start:stop`, with all of the features."""
        stages = slice(start, stop)
        trees = _expand_slice(stages, self.stage_sizes)
        return replace(
            self,
            **_slice_fields(self, self.TREE_FIELDS, trees),
            **_slice_fields(self, self.STAGE_FIELDS, stages),
        )


@dataclass(frozen=True, eq=False)
class Regression(_DetectionStep):
    """A linear map from a window's cells to corrections of the box and the landmarks.

    `detection.regression` defines the inputs and outputs.
    """

    ARRAY_FIELDS = ("weights",)

    window: tuple[int, int]
    box: tuple[float, float, float, float]
    weights: np.ndarray = _declare_array(np.float32, 0)  # (4 or 14 outputs, input_count)

    @property
    def input_count(self) -> int:
        cell_count = sum(patch.w * patch.h for patch in self.layout) // CELL_SIZE**2
        return CHANNEL_COUNT * cell_count + 2 * LANDMARK_COUNT + 1


type ScanStep = Cascade | FernScan
type LaterStep = Forest | Regression
type Step = ScanStep | LaterStep


@dataclass(frozen=True, eq=False)
class Model:
    """A scan step followed by any number of regressions and forests.

    Attributes:
        steps: The steps, in the order in which they run.
        default_min_size: The smallest object height that is searched for by default, in pixels.
            0 means the height of the scan's box.
        scale_step: The ratio between consecutive pyramid levels.
        small_level_score_bias: How much lower the scan's thresholds are on the smallest levels.
        calibration: The (slope, offset) that map a raw score to log-odds.
        min_score: The default detection threshold, as a probability.
        training: The training history, as JSON values.
    """

    steps: tuple[Step, ...]
    default_min_size: float = 0.0
    scale_step: float = 2**0.25
    small_level_score_bias: float = 0.0
    calibration: tuple[float, float] = (1.0, 0.0)
    min_score: float = 0.5
    training: dict[str, Any] = field(default_factory=dict)

    @property
    def cascades(self) -> list[ScanStep | Forest]:
        """The steps that score windows: the scan and the forests."""
        return [step for step in self.steps if not isinstance(step, Regression)]

    @property
    def scan(self) -> ScanStep:
        return cast(ScanStep, self.steps[0])

    @property
    def cascade_scan(self) -> Cascade:
        """`scan`, for code that handles only models whose scan is a cascade."""
        assert isinstance(self.scan, Cascade)
        return self.scan

    @property
    def later_steps(self) -> tuple[LaterStep, ...]:
        return cast(tuple[LaterStep, ...], self.steps[1:])

    @property
    def min_size(self) -> float:
        """The smallest object height that is searched for by default, in pixels."""
        return self.default_min_size or self.scan.box[3]

    @property
    def has_landmarks(self) -> bool:
        return any(
            isinstance(step, Regression) and len(step.weights) > BOX_OUTPUT_COUNT
            for step in self.steps
        )

    @property
    def is_opencv_compatible(self) -> bool:
        """Whether this is a cascade of OpenCV's kinds: independent stages, and no later steps."""
        return isinstance(self.scan, Cascade) and not self.scan.feature_type.accumulates_scores

    @property
    def uses_color(self) -> bool:
        if isinstance(self.scan, FernScan):
            return True
        return any(0 < patch.plane < BORDER_PLANE for step in self.steps for patch in step.patches)

    @property
    def tree_count(self) -> int:
        return sum(int(cascade.stage_sizes.sum()) for cascade in self.cascades)

    def replace_step(self, index: int, step: Step) -> Model:
        """Return a copy of the model with `step` at `index`."""
        return replace(self, steps=(*self.steps[:index], step, *self.steps[index + 1 :]))

    def append_step(self, step: Step) -> Model:
        """Return a copy of the model with `step` added at the end."""
        return replace(self, steps=(*self.steps, step))


def _expand_slice(groups: slice, group_sizes: np.ndarray) -> slice:
    """Return the slice of the elements that belong to a slice of consecutive groups."""
    return slice(int(group_sizes[: groups.start].sum()), int(group_sizes[: groups.stop].sum()))


def _slice_fields(step: Step, names: tuple[str, ...], rows: slice) -> dict[str, Any]:
    return {name: getattr(step, name)[rows] for name in names}
