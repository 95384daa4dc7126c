"""A training run: check the arguments, load the data, fit each plan, finalize and save."""

import json
import os
import sys
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import numpy as np

from facedetect.errors import FacedetectError
from facedetect.io.output_transaction import OutputTransaction
from facedetect.io.paths import StrPath
from facedetect.jit.threads import get_cpu_count
from facedetect.model.history import StageRecord, TrainingHistory, ValidationRecord
from facedetect.model.serialization import (
    XML_UNSUPPORTED_MESSAGE,
    has_xml_suffix,
    load_model,
    serialize_model,
)
from facedetect.model.types import Model
from facedetect.training.augmentation.windows import sample_positives
from facedetect.training.checkpoint import Checkpoint
from facedetect.training.config import (
    NO_AUGMENTATION,
    ClassicCascadePlan,
    FernScanPlan,
    ForestPlan,
    RegressionPlan,
    SoftCascadePlan,
    TrainingConfig,
)
from facedetect.training.data.dataset import TrainingSet, count_examples
from facedetect.training.data.loading import load_training_set
from facedetect.training.finalization.calibration import calibrate_model
from facedetect.training.finalization.pruning import prune_model
from facedetect.training.finalization.validation import validate_on_held_out
from facedetect.training.fitting.classic_cascade import fit_classic_cascade
from facedetect.training.fitting.fern_scan import fit_fern_scan
from facedetect.training.fitting.forest import fit_forest
from facedetect.training.fitting.regression import fit_regressions
from facedetect.training.fitting.scan_cascade import fit_scan_cascade
from facedetect.training.fitting.update import TrainingUpdate
from facedetect.training.mining.synthetic_data import make_calibration_images
from facedetect.training.presets import choose_config
from facedetect.training.presets.options import TrainingOptions, check_range
from facedetect.version import __version__

MAX_THREADS = 4096

# A preset selects a fitter through the type of a plan. Each is called with the model so far, its
# history, the plan, the training set, the config and the number of threads.
FITTERS: frozendict[type, Callable[..., Iterator[TrainingUpdate]]] = frozendict(
    {
        FernScanPlan: fit_fern_scan,
        SoftCascadePlan: fit_scan_cascade,
        ClassicCascadePlan: fit_classic_cascade,
        RegressionPlan: fit_regressions,
        ForestPlan: fit_forest,
    }
)


def _print_to_stderr(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def train(
    faces: StrPath | Sequence[StrPath],
    non_faces: StrPath | Sequence[StrPath] | None = None,
    output: StrPath | None = None,
    *,
    images: StrPath | None = None,
    labels: Collection[str] | None = None,
    format: str | None = None,
    partial: Sequence[StrPath] = (),
    reserve: bool = False,
    window: tuple[int, int] | None = None,
    mirror: bool | None = None,
    depth: int | None = None,
    trees: int | None = None,
    classic: bool = False,
    stages: int | None = None,
    hit_rate: float | None = None,
    false_alarm_rate: float | None = None,
    seed: int = 0,
    threads: int | None = None,
    overwrite: bool = False,
    progress: Callable[[str], None] = _print_to_stderr,
) -> Model:
    """Train a detector. Settings that are None are chosen from the data.

    Args:
        faces: One or several directories of crops, or sets of annotated images.
        non_faces: One or several directories, or lists such as bg.txt, of images without the
            object. Crops require them.
        output: The model file to write. The run then saves checkpoints, and resumes from them.
        images: The image directory of the first set in `faces`; see `read_photos`.
        labels: The classes to learn, in every annotated set.
        format: The annotation format of the first set in `faces`.
        partial: Further annotated sets in which not every object has a box. They supply no
            negatives.
        reserve: Whether to leave out a tenth of the files, for measuring the model.
        window: The (width, height) of the scan's window in pixels.
        mirror: Whether the mirror image of an object is an object too.
        depth: The depth of the trees; 1 gives stumps.
        trees: The total number of trees.
        classic: Whether to train the detector of Viola and Jones. If `output` ends in .xml, it is
            saved in OpenCV's format.
        stages: The number of stages of a classic cascade.
        hit_rate: The minimum fraction of its positives that each classic stage passes.
        false_alarm_rate: The maximum fraction of its negatives that each classic stage passes.
        seed: The random seed. The same seed and data give the same model.
        threads: The number of threads; by default one for each core.
        overwrite: Whether a useful model may replace an existing model at `output`.
        progress: Called with each line of progress.

    Returns:
        The model, for `Detector(model)`. Its `training["verdict"]` has its results on held-out
        images, and whether it is "useful".

    Raises:
        FacedetectError: If the arguments or the data are unusable, or if the model is not useful
            and would replace an existing one.
    """
    options = TrainingOptions(
        window=window,
        mirror=mirror,
        depth=depth,
        trees=trees,
        seed=seed,
        classic=classic,
        stages=stages,
        hit_rate=hit_rate,
        false_alarm_rate=false_alarm_rate,
    )
    threads = get_cpu_count() if threads is None else threads
    check_range("threads", threads, 1, MAX_THREADS)
    transaction = OutputTransaction(overwrite=overwrite)
    checkpoint = None
    if output is not None:
        _check_output_path(Path(output), classic, transaction)
        checkpoint = Checkpoint(Path(output), progress)
    dataset = load_training_set(
        faces,
        non_faces,
        image_directory=images,
        labels=labels,
        format=format,
        partial_paths=partial,
        reserve=reserve,
        threads=threads,
        warn=progress,
    )
    config = choose_config(dataset, options)
    for warning in dataset.warnings:
        progress(f"warning: {warning}")
    if mirror is None and not config.augmentation.mirror:
        progress("the examples all face one way, so they are not mirrored; --mirror overrides that")
    model, history = fit_model(dataset, config, checkpoint, threads, progress)
    model, validation = _finalize_model(model, dataset, config, threads, progress)
    model = replace(model, training=replace(history, validation=validation).to_json())
    if output is None or checkpoint is None:
        return model

    with transaction:
        transaction.write_bytes(output, serialize_model(model, output))
        is_refused = transaction.pending_count > 0 and not validation.is_useful
        if is_refused:
            transaction.abort()
    checkpoint.delete()
    if is_refused:
        raise FacedetectError(
            f"{output}: not replaced, because the new detector is of little use; "
            "choose another output to save it"
        )
    progress(f"saved {output}")
    return model


def fit_model(
    dataset: TrainingSet,
    config: TrainingConfig,
    checkpoint: Checkpoint | None,
    threads: int,
    report: Callable[[str], None],
) -> tuple[Model, TrainingHistory]:
    """Fit the plans of `config` that `checkpoint` does not have yet, saving it after each stage."""
    held_out_count = count_examples(dataset.get_split(held_out=True))
    width, height = config.scan.window
    report(
        f"{dataset.example_count} examples, {held_out_count} of them held out; "
        f"window {width}x{height}"
    )
    model = config.scan.make_untrained_model()
    history = _start_history(model, dataset, config)
    if checkpoint and (resumed_model := checkpoint.resume(history)):
        model = resumed_model
        history = TrainingHistory.from_json(model.training)

    def save_checkpoint() -> None:
        if checkpoint:
            checkpoint.save(replace(model, training=history.to_json()))

    timer = _RemainingTimeEstimator([plan.relative_cost for plan in config.plans])
    for index in range(len(history.step_counts), len(config.plans)):
        plan = config.plans[index]
        for update in FITTERS[type(plan)](model, history, plan, dataset, config, threads):
            model = update.model
            remaining_time = timer.estimate_remaining(index, update.progress)
            # An update without a stage is saved only with the plan's completion, below. Otherwise
            # a forest that already has its thresholds would be resumed as an unfinished one.
            if update.stage:
                history = replace(history, stages=(*history.stages, update.stage))
                save_checkpoint()
                report(_describe_stage(len(history.stages), update.stage, model, remaining_time))
        if plan is config.scan and not config.scan.is_complete(model.scan, history.stages):
            advice = "add whole photographs without the object, as varied as possible"
            if not model.tree_count:
                raise FacedetectError(f"there are too few negatives to train on: {advice}")
            report(f"the negatives have run out, so the scan ends here; to go further, {advice}")
        history = replace(history, step_counts=(*history.step_counts, len(model.steps)))
        save_checkpoint()
    return model, history


class _RemainingTimeEstimator:
    """Extrapolates the elapsed time, given the relative cost of each plan."""

    def __init__(self, costs: list[float]) -> None:
        self._costs = costs
        self._start_time = time.monotonic()
        self._initial_work = 0.0

    def estimate_remaining(self, plan_index: int, progress: float) -> timedelta:
        work = sum(self._costs[:plan_index]) + progress * self._costs[plan_index]
        # A resumed run did not start at 0, and its first update is the only evidence of where.
        self._initial_work = self._initial_work or 0.9 * work
        seconds_per_work = (time.monotonic() - self._start_time) / (work - self._initial_work)
        return timedelta(seconds=round(seconds_per_work * (sum(self._costs) - work)))


def _check_output_path(path: Path, is_classic: bool, transaction: OutputTransaction) -> None:
    if has_xml_suffix(path) and not is_classic:
        raise FacedetectError(f"{path}: {XML_UNSUPPORTED_MESSAGE}")
    if not path.parent.is_dir():
        raise FacedetectError(f"{path}: cannot write: there is no directory {path.parent}")
    if not os.access(path.parent, os.W_OK):
        raise FacedetectError(f"{path}: cannot write: permission denied")
    if path.is_file() and path.stat().st_size:  # it could be an input, given here by mistake
        try:
            load_model(path.absolute())  # a relative path could be the name of a shipped model
        except FacedetectError:
            raise FacedetectError(
                f"{path}: exists and is not a model, so it is not replaced"
            ) from None
    transaction.check_path(path)


def _start_history(model: Model, dataset: TrainingSet, config: TrainingConfig) -> TrainingHistory:
    """Return the history of the untrained `model`."""
    mirror_only = replace(NO_AUGMENTATION, mirror=config.augmentation.mirror)
    rng = np.random.default_rng(0)
    patches = sample_positives(dataset.images, model, 2000, mirror_only, rng, 1)
    return TrainingHistory(
        version=__version__,
        example_count=dataset.example_count,
        data_sha256=dataset.compute_sha256(),
        settings=json.loads(json.dumps(config.to_dict())),  # as they will be after loading
        mean_object=np.rint(patches.mean(axis=0)[1:-1, 1:-1] / 16).astype(np.uint8),
    )


def _finalize_model(
    model: Model,
    dataset: TrainingSet,
    config: TrainingConfig,
    threads: int,
    report: Callable[[str], None],
) -> tuple[Model, ValidationRecord]:
    """Prune, calibrate and validate a fitted model, and report the results."""
    model = prune_model(model, dataset.get_split(held_out=True), config, threads)
    calibration_images = make_calibration_images(dataset, model, config, threads)
    model = calibrate_model(model, calibration_images, config.calibration, threads)
    validation, seconds_per_megapixel = validate_on_held_out(model, dataset, threads)
    report(_describe_model(model))
    report(_describe_validation(validation, seconds_per_megapixel))
    report(f"what would help most: {validation.advice}")
    return model, validation


def _describe_stage(
    number: int, stage: StageRecord, model: Model, remaining_time: timedelta
) -> str:
    return (
        f"stage {number}: {len(stage.round_errors)} learners ({model.tree_count} in all), "
        f"held-out hit rate {stage.hit_rate:.3f}, "
        f"false-positive rate {stage.false_positive_rate:.1e}, {remaining_time} left"
    )


def _describe_model(model: Model) -> str:
    parts = [f"{model.tree_count} learners"]
    if len(model.cascades) > 1:
        patch = model.cascades[-1].layout[0]
        color_mode = "colour" if model.uses_color else "grey"
        parts.append(f"a second stage of {patch.w}x{patch.h} pixels in {color_mode}")
    if model.has_landmarks:
        parts.append("landmarks")
    return f"{', '.join(parts)}; it looks for objects from {model.min_size:.0f} pixels high"


def _describe_validation(validation: ValidationRecord, seconds_per_megapixel: float) -> str:
    recall = validation.detected_count / max(validation.object_count, 1)
    noun = "box" if validation.false_positive_count == 1 else "boxes"
    return (
        f"on held-out pictures it finds {validation.detected_count} of {validation.object_count} "
        f"objects ({recall:.0%}), with {validation.false_positive_count} false {noun} in "
        f"{validation.megapixels:.1f} megapixels; "
        f"a megapixel takes {1e3 * seconds_per_megapixel:.0f} ms on one core"
    )
