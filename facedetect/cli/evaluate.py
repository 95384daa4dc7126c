"""Score a model on annotated images, or on two directories of crops.

  facedetect evaluate my-set/ --model my.npz -o report/
  facedetect evaluate faces/ non-faces/ --model my.npz

Annotations may be in COCO, YOLO, PASCAL VOC, LabelMe and other formats: see --format.
Prints average precision, and recall against false positives.
"""

import argparse
import json
from contextlib import closing
from functools import partial

from facedetect.cli import EXIT_FAILURE, print_diagnostic
from facedetect.cli.options import add_detector_options, add_overwrite_option, make_detector
from facedetect.cli.progress import make_progress_bar
lazy from facedetect.cli.stills_summary import RunSummary
lazy from facedetect.evaluation.dataset import EvaluationDataset, load_dataset
lazy from facedetect.evaluation.report import ReportWriter
lazy from facedetect.evaluation.runner import evaluate_dataset
lazy from facedetect.evaluation.summary import format_summary, make_summary
lazy from facedetect.model.serialization import resolve_model_path


def add_dataset_options(parser: argparse.ArgumentParser) -> None:
    """Add the options for reading an annotated dataset, which `train` has too."""
    add = parser.add_argument
    add("--images", metavar="DIR", help="the directory of the images, if they are not found")
    add(
        "--label",
        dest="labels",
        action="append",
        metavar="NAME",
        help="the class to find, in a dataset with several; may be repeated",
    )
    add(
        "--format",
        help="override format detection: wider, fddb, retinaface, mtfl, voc, info, yolo, coco, "
        "json, labelme, jsonl, or crops for images without annotations",
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `facedetect evaluate`."""
    add = parser.add_argument
    add("positives", help="an annotation file, a directory with some, or a directory of crops")
    add("negatives", nargs="?", help="a directory of images without the object; required for crops")
    add(
        "-o",
        "--output",
        metavar="DIR",
        help="save the curves, and the errors as contact sheets and crops",
    )
    add_overwrite_option(add)
    add("--json", action="store_true", help="print the metrics as one JSON object")
    add("--at", type=_parse_counts, metavar="N,N", help="false positive counts to report recall at")
    add_dataset_options(parser)
    add("--no-fit", action="store_true", help="match boxes without fitting a scaling and shift")
    add_detector_options(parser)


def run(args: argparse.Namespace) -> int:
    """Run `facedetect evaluate`, and return the exit status."""
    detector = make_detector(args)
    dataset = _load_dataset(args)
    report_writer = None
    if args.output:
        model_path = resolve_model_path(args.model or "default")
        input_paths = [args.positives, model_path, *dataset.image_paths]
        report_writer = ReportWriter(args.output, input_paths, overwrite=args.overwrite)
        report_writer.check_paths()

    progress = partial(make_progress_bar, unit=" images")
    evaluation = evaluate_dataset(dataset, detector, fit_boxes=not args.no_fit, progress=progress)
    for message in evaluation.skipped:
        print_diagnostic(message)
    summary = make_summary(evaluation, args.at)
    # Flushed, so that a failure to print precedes any replacement.
    print(json.dumps(summary) if args.json else format_summary(summary), flush=True)

    if report_writer:
        if evaluation.skipped and report_writer.find_existing_files():
            print_diagnostic(
                f"{args.output}: kept the earlier report, because an image could not be read; "
                "fix that image, or choose another directory for -o"
            )
        else:
            report_writer.write(evaluation)
    return EXIT_FAILURE if evaluation.skipped else 0


def _load_dataset(args: argparse.Namespace) -> EvaluationDataset:
    """Return the dataset, and report the files that are skipped because of their type."""
    with closing(RunSummary(is_hiding=False, is_batch=True)) as run_summary:
        try:
            return load_dataset(
                args.positives,
                args.negatives,
                images=args.images,
                labels=args.labels,
                format=args.format,
                on_unsupported=run_summary.add_unsupported,
            )
        finally:  # they may also be why a directory has no images
            run_summary.print_lines()


def _parse_counts(text: str) -> list[int]:
    items = text.split(",")
    if not all(item.strip().isdecimal() for item in items):
        raise argparse.ArgumentTypeError(
            f"expected non-negative integers such as 10,50, got {text!r}"
        )
    return [int(item) for item in items]
