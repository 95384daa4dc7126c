"""Every training setting, chosen from the data: one module for each preset."""

from facedetect.training.config import TrainingConfig
from facedetect.training.data.dataset import TrainingSet
from facedetect.training.presets import classic, large_set, small_set
from facedetect.training.presets.options import TrainingOptions


def choose_config(dataset: TrainingSet, options: TrainingOptions) -> TrainingConfig:
    """Return the settings of the preset that suits `dataset`, with `options` applied."""
    if options.classic:
        return classic.make_config(dataset, options)
    if dataset.has_context and dataset.example_count >= large_set.MIN_EXAMPLE_COUNT:
        return large_set.make_config(dataset, options)
    return small_set.make_config(dataset, options)
