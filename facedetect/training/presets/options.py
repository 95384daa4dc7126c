"""The settings that a user can override."""

from dataclasses import dataclass

from facedetect.errors import FacedetectError
from facedetect.model.types import Forest
from facedetect.training.config import Window
from facedetect.training.data.dataset import TrainingSet
from facedetect.training.data.inspection import is_chiral

_RANGES = frozendict(
    depth=(1, Forest.MAX_DEPTH),
    trees=(1, 10_000),
    seed=(0, 2**63),
    stages=(1, 100),
    hit_rate=(0.5, 1),
    false_alarm_rate=(0.001, 0.95),
)
_CLASSIC_OPTIONS = ("stages", "hit_rate", "false_alarm_rate")


@dataclass(frozen=True, kw_only=True)
class TrainingOptions:
    """The arguments of `train` with the same names. None leaves a setting to the preset.

    Raises:
        FacedetectError: If a value is out of range, or belongs to the other kind of training.
    """

    window: Window | None = None
    mirror: bool | None = None
    depth: int | None = None
    trees: int | None = None
    seed: int = 0
    classic: bool = False
    stages: int | None = None
    hit_rate: float | None = None
    false_alarm_rate: float | None = None

    def __post_init__(self) -> None:
        for name, (minimum, maximum) in _RANGES.items():
            if (value := getattr(self, name)) is None:
                continue
            if name in _CLASSIC_OPTIONS and not self.classic:
                raise FacedetectError(f"{name}={value} applies to classic training: add --classic")
            check_range(name, value, minimum, maximum)
        if self.classic and self.trees:
            raise FacedetectError(
                f"trees={self.trees} does not apply to classic training: set stages instead"
            )

    def should_mirror(self, dataset: TrainingSet) -> bool:
        """Return `mirror`, or by default true unless nearly all examples face the same way."""
        if self.mirror is None:
            return not is_chiral(dataset.crop_examples())
        return self.mirror


def check_range(name: str, value: float, minimum: float, maximum: float) -> None:
    """Raise FacedetectError unless `value` is between the inclusive limits."""
    if not minimum <= value <= maximum:
        raise FacedetectError(f"{name} must be from {minimum} to {maximum}, got {value}")
