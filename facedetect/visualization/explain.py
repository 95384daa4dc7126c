"""Saving the plots and images that show what a model has learned."""

from contextlib import suppress
from pathlib import Path

from facedetect.detection.detector import Detector, SearchConfig
from facedetect.errors import FacedetectError
from facedetect.io.file_set import commit_file_set
from facedetect.io.image_writer import encode_image
from facedetect.io.output_transaction import OutputConflictError, OutputTransaction
from facedetect.io.paths import StrPath
from facedetect.model.serialization import load_model, resolve_model_path
from facedetect.model.types import Model
from facedetect.visualization.model_plots import MODEL_PLOTS, get_stage_sizes
from facedetect.visualization.plots import encode_figure, require_matplotlib
from facedetect.visualization.survivors import (
    draw_survivor_frames,
    encode_survivor_animation,
    make_survivor_sheet,
)


def explain(
    model: StrPath | Model,
    folder: StrPath,
    *,
    photo: StrPath | None = None,
    overwrite: bool = False,
) -> dict[str, Path | None]:
    """Save plots of a model's features, stages and training history.

    Args:
        model: "default", "fast", the path of a model file, or a Model.
        folder: The output directory, which is created if it is missing.
        photo: An image on which to draw the windows that survive each stage.
        overwrite: Whether to replace existing outputs that differ, and to delete those of an
            earlier run that this run does not produce.

    Returns:
        The path of each output, by name: "features", "rounds", "errors", "stages", "survival", and
        with `photo` also "windows" and "animation". The path is None for a plot that needs a
        training history, if the model has none.

    Raises:
        FacedetectError: An input cannot be read, or an output cannot be written. No file is
            changed in that case.
    """
    require_matplotlib()
    transaction = OutputTransaction(overwrite=overwrite, inputs=[] if photo is None else [photo])
    if not isinstance(model, Model):
        transaction.add_inputs([resolve_model_path(model)])
        model = load_model(model)
    if not len(get_stage_sizes(model)):
        raise FacedetectError("the model has no stages to explain")

    plot_paths = {name: Path(folder, f"{name}.png") for name in MODEL_PLOTS}
    trace_paths = {"windows": Path(folder, "windows.png"), "animation": Path(folder, "windows.gif")}
    files: dict[Path, bytes] = {}
    for name, path in plot_paths.items():
        if figure := MODEL_PLOTS[name](model):
            files[path] = encode_figure(figure)
            transaction.check_path(path, files[path])
        else:
            transaction.check_stale(path)

    output_paths = {name: path if path in files else None for name, path in plot_paths.items()}
    if photo is not None:
        for path in trace_paths.values():
            with suppress(OutputConflictError):  # the new content may turn out to be identical
                transaction.check_path(path)
        frames = draw_survivor_frames(SearchConfig.from_detector(Detector(model)), photo)
        files[trace_paths["windows"]] = encode_image(make_survivor_sheet(frames), "PNG")
        files[trace_paths["animation"]] = encode_survivor_animation(frames)
        output_paths |= trace_paths
    commit_file_set(files.items(), [*plot_paths.values(), *trace_paths.values()], transaction)
    return output_paths
