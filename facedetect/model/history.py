"""A typed view of `Model.training`, the JSON record of how a model was trained."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

# Field name -> stored JSON key. The keys are part of the model file format.
_STAGE_ROUND_KEYS = frozendict(round_errors="errors", round_alphas="alphas")
_STAGE_METRIC_KEYS = frozendict(
    training_error="training_error",
    held_out_error="held_out_error",
    error_bound="bound",
    hit_rate="hit_rate",
    false_positive_rate="false_positive_rate",
)
_SAMPLING_STAGE_KEY = "renewed"
_VALIDATION_KEYS = frozendict(
    object_count="objects",
    detected_count="found",
    false_positive_count="false_boxes",
    megapixels="megapixels",
    is_useful="useful",
    advice="advice",
)


@dataclass(frozen=True, kw_only=True)
class StageRecord:
    """The metrics of one cascade stage. A metric that a model file lacks is NaN, or empty.

    Attributes:
        round_errors: The weighted error of each boosting round.
        round_alphas: The AdaBoost vote weight of each boosting round.
        training_error: The class-balanced error on the training windows that reach the stage.
        held_out_error: The same on held-out windows.
        error_bound: AdaBoost's upper bound on `training_error`.
        hit_rate: The fraction of held-out object windows that pass all stages so far.
        false_positive_rate: The same for held-out background windows.
        sampling_stage_count: Classic training only: the number of stages that the cascade had
            when this stage's samples were drawn. A resumed run needs it to draw the same ones.
    """

    round_errors: tuple[float, ...] = ()
    round_alphas: tuple[float, ...] = ()
    training_error: float = math.nan
    held_out_error: float = math.nan
    error_bound: float = math.nan
    hit_rate: float = math.nan
    false_positive_rate: float = math.nan
    sampling_stage_count: int | None = None

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Parse one entry of `training["stages"]`."""
        fields: dict[str, Any] = {"sampling_stage_count": stored.get(_SAMPLING_STAGE_KEY)}
        for name, key in _STAGE_ROUND_KEYS.items():
            fields[name] = tuple(map(float, stored.get(key, ())))
        for name, key in _STAGE_METRIC_KEYS.items():
            fields[name] = float(stored.get(key, math.nan))
        return cls(**fields)

    def to_json(self) -> dict[str, Any]:
        """Return the stored form."""
        stored = {key: list(getattr(self, name)) for name, key in _STAGE_ROUND_KEYS.items()}
        stored |= {key: getattr(self, name) for name, key in _STAGE_METRIC_KEYS.items()}
        if self.sampling_stage_count is None:
            return stored
        return stored | {_SAMPLING_STAGE_KEY: self.sampling_stage_count}


@dataclass(frozen=True, kw_only=True)
class ValidationRecord:
    """The finished model's results on the held-out images, at its default threshold."""

    object_count: int
    detected_count: int
    false_positive_count: int
    megapixels: float
    is_useful: bool
    advice: str

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Parse `training["verdict"]`."""
        return cls(**{name: stored[key] for name, key in _VALIDATION_KEYS.items()})

    def to_json(self) -> dict[str, Any]:
        """Return the stored form."""
        return {key: getattr(self, name) for name, key in _VALIDATION_KEYS.items()}


@dataclass(frozen=True, kw_only=True, eq=False)
class TrainingHistory:
    """How a model was trained.

    Attributes:
        version: The facedetect version that trained it.
        example_count: The number of positive examples in the training set.
        data_sha256: The hexadecimal digest of the training set.
        settings: The training configuration as JSON. Its keys depend on `version`.
        mean_object: The (height, width) uint8 mean of the examples in the scan's window.
        stages: One record for each stage of each cascade, in order.
        step_counts: The number of model steps after each completed plan; the first is the scan.
        validation: None until training has finished.
    """

    version: str | None = None
    example_count: int | None = None
    data_sha256: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    mean_object: np.ndarray | None = None
    stages: tuple[StageRecord, ...] = ()
    step_counts: tuple[int, ...] = ()
    validation: ValidationRecord | None = None

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Parse `Model.training`.

        A field that is missing or malformed keeps its default, because a model detects objects
        without a history: OpenCV's cascades have none.
        """
        parsers: dict[str, Callable[[], Any]] = {
            "version": lambda: str(stored["version"]),
            "example_count": lambda: int(stored["data"]["examples"]),
            "data_sha256": lambda: str(stored["data"]["sha256"]),
            "settings": lambda: dict(stored["settings"]),
            "mean_object": lambda: _parse_image(stored["mean_object"]),
            "stages": lambda: tuple(map(StageRecord.from_json, stored["stages"])),
            "step_counts": lambda: tuple(map(int, stored["parts"])),
            "validation": lambda: ValidationRecord.from_json(stored["verdict"]),
        }
        fields = {}
        for name, parse in parsers.items():
            try:
                fields[name] = parse()
            except AttributeError, KeyError, OverflowError, TypeError, ValueError:
                continue
        return cls(**fields)

    def to_json(self) -> dict[str, Any]:
        """Return the mapping to store in `Model.training`."""
        stored = {
            "version": self.version,
            "data": {"examples": self.example_count, "sha256": self.data_sha256},
            "settings": self.settings,
            "mean_object": None if self.mean_object is None else self.mean_object.tolist(),
            "stages": [stage.to_json() for stage in self.stages],
            "parts": list(self.step_counts),
        }
        if self.validation is None:
            return stored
        return stored | {"verdict": self.validation.to_json()}


def _parse_image(rows: Any) -> np.ndarray:
    image = np.array(rows, np.uint8)
    if image.ndim != 2 or not image.size:
        raise ValueError(f"mean_object must have shape (height, width), got {image.shape}")
    return image
