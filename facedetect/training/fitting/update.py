"""What a fitter reports to the trainer."""

from typing import NamedTuple

from facedetect.model.history import StageRecord
from facedetect.model.types import Model


class TrainingUpdate(NamedTuple):
    """The model after one more stage or step."""

    model: Model
    stage: StageRecord | None  # None unless a cascade gained a stage
    progress: float  # the estimated fraction of the plan's work that is done
