"""Recall on FDDB and CMU+MIT, compared with OpenCV's frontalface_alt2, dlib's HOG and YuNet.

    python benchmarks/accuracy.py --cache peers.sqlite --plot docs/recall.png --overwrite
    python benchmarks/accuracy.py --model new.npz --peers

facedetect's models are also measured on FDDB in gray, and with red and blue swapped. --every
divides the false positive counts too.
"""

import argparse
import sys
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import (
    CMU_MIT,
    FDDB,
    TestSet,
    add_every_option,
    add_plot_options,
    check_plot_path,
    make_parser,
    print_calibration,
    print_table,
    read_pixels,
    run_benchmark,
    save_plot,
)
from detectors import YUNET, NamedDetector, add_peer_options, make_detector
from peer_cache import cache_results
from peers import Peer
from PIL import Image
from workers import WorkerError

from facedetect import Evaluation
from facedetect.datasets import Photo
from facedetect.evaluation.curves import draw_recall
from facedetect.evaluation.matching import convert_faces_to_rows
from facedetect.evaluation.scoring import score_detections

TEST_SETS = {"fddb": FDDB, "cmu_mit": CMU_MIT}
FALSE_POSITIVE_COUNTS = (10, 50, 142, 284)
# Each peer's title and its scoring methods, of which the one with the higher recall is reported.
WORKER_PEERS = {
    "alt2": ("OpenCV 4.14 alt2", ["alt2", "alt2-weights"]),
    "dlib": ("dlib HOG (from 40 px)", ["dlib"]),
}
UNALTERED = "Unaltered"
VARIANTS = {
    UNALTERED: lambda pixels: pixels,
    "Grey": lambda pixels: np.array(Image.fromarray(pixels).convert("L")),
    "Red and blue swapped": lambda pixels: pixels[..., ::-1] if pixels.ndim == 3 else pixels,
}

type VariantEvaluations = dict[str, dict[str, Evaluation]]  # by detector title, then by variant


def evaluate_models(
    test_set: TestSet, annotations: list[Photo], args: argparse.Namespace
) -> VariantEvaluations:
    """Evaluate --model and YuNet. Only facedetect's models on FDDB get altered variants."""
    detections: dict[tuple[NamedDetector, str], list[np.ndarray]] = {}
    for name in (*args.models, *({YUNET} & set(args.peers))):
        detector = make_detector(name, args, test_set.min_size)
        for variant in VARIANTS if test_set is FDDB and name != YUNET else [UNALTERED]:
            detections[detector, variant] = []
    for annotation in annotations if detections else ():
        pixels = read_pixels(annotation.path)
        images = {variant: transform(pixels) for variant, transform in VARIANTS.items()}
        for (detector, variant), rows in detections.items():
            rows.append(convert_faces_to_rows(detector.detect(images[variant])))
    evaluations: VariantEvaluations = defaultdict(dict)
    for (detector, variant), rows in detections.items():
        evaluation = score_detections(annotations, rows)
        evaluations[detector.title][variant] = replace(evaluation, min_score=detector.min_score)
    return evaluations


def evaluate_peer(
    name: str, test_set: TestSet, annotations: list[Photo], cache_path: Path | None
) -> Evaluation:
    """Evaluate one of the detectors in peers.py."""
    with Peer(name, test_set.min_size) as peer:
        detect = cache_results(peer.detect, cache_path, f"{name} {test_set.min_size}")
        detections = [detect(read_pixels(annotation.path)) for annotation in annotations]
    return score_detections(annotations, detections)


def print_variants(evaluations: VariantEvaluations, false_positive_count: int) -> None:
    """Print the recall by variant and the calibration, for detectors with several variants."""
    evaluations = {title: variants for title, variants in evaluations.items() if len(variants) > 1}
    if not evaluations:
        return
    header = [
        "Model",
        "Images",
        f"Recall at {false_positive_count} false positives",
        "Default `--min-score`",
        "Its recall",
        "Its false positives",
    ]
    rows = [
        [
            title,
            variant,
            f"{evaluation.recall_at(false_positive_count):.3f}",
            f"{evaluation.min_score:.2f}",
            f"{evaluation.recall:.3f}",
            f"{evaluation.false_positives:,}",
        ]
        for title, variants in evaluations.items()
        for variant, evaluation in variants.items()
    ]
    print_table(header, rows)
    print_calibration("FDDB", get_unaltered(evaluations))


def get_unaltered(evaluations: VariantEvaluations) -> dict[str, Evaluation]:
    """Return each detector's evaluation on the unaltered images."""
    return {title: variants[UNALTERED] for title, variants in evaluations.items()}


def compare_detectors(test_set: TestSet, args: argparse.Namespace) -> dict[str, Evaluation]:
    """Print the tables for one set, and return each detector's evaluation by its title."""
    annotations = test_set.read_annotations(args.data)[:: args.every]
    false_positive_count = round(test_set.false_positive_count / args.every)
    variant_evaluations = evaluate_models(test_set, annotations, args)
    evaluations = get_unaltered(variant_evaluations)
    for title, names in (WORKER_PEERS[peer] for peer in args.peers if peer != YUNET):
        try:
            methods = [evaluate_peer(name, test_set, annotations, args.cache) for name in names]
        except WorkerError as error:
            print(f"skipped {title}: {error}", file=sys.stderr)
        else:
            evaluations[title] = max(
                methods, key=lambda evaluation: evaluation.recall_at(false_positive_count)
            )

    face_count = sum(np.sum(~annotation.ignored) for annotation in annotations)
    print(
        f"\n{test_set.title}: {len(annotations):,} images, {face_count:,} faces,",
        f"searched from {test_set.min_size} px. Recall by count of false positives:",
    )
    counts = [round(count / args.every) for count in FALSE_POSITIVE_COUNTS]
    rows = [
        [title, *(f"{evaluation.recall_at(count):.3f}" for count in counts)]
        for title, evaluation in evaluations.items()
    ]
    print_table(["Detector", *map(str, counts)], rows)
    print_variants(variant_evaluations, false_positive_count)
    return evaluations


def plot_recall(results: dict[TestSet, dict[str, Evaluation]], args: argparse.Namespace) -> None:
    """Save one panel of recall curves for each set."""
    with save_plot(args, columns=len(results)) as panels:
        for panel, (test_set, evaluations) in zip(panels, results.items(), strict=True):
            false_positive_count = round(test_set.false_positive_count / args.every)
            curves = {title.replace("`", ""): curve for title, curve in evaluations.items()}
            draw_recall(panel, curves, max_false_positives=4 * false_positive_count)
            panel.axvline(false_positive_count, color="gray", linestyle=":")
            panel.set(title=test_set.title, ylim=(0.5, 1))


def main() -> None:
    parser = make_parser(__doc__)
    add_every_option(parser)
    add_peer_options(parser)
    add_plot_options(parser)
    peer_names = [*WORKER_PEERS, YUNET]
    parser.add_argument("--peers", nargs="*", choices=peer_names, default=peer_names)
    parser.add_argument("--only", nargs="+", choices=TEST_SETS, default=list(TEST_SETS))
    args = parser.parse_args()
    check_plot_path(args)
    results = {TEST_SETS[name]: compare_detectors(TEST_SETS[name], args) for name in args.only}
    if args.plot:
        plot_recall(results, args)


if __name__ == "__main__":
    run_benchmark(main)
