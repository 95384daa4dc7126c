"""facedetect's models and YuNet in OpenCV, behind one interface."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from common import TRAINING_DATA_DIRECTORY, format_model_name
from peer_cache import cache_results, compute_digest
from peers import DetectFunction
from workers import SETUP_HINT

from facedetect import Detector, Face, FacedetectError
from facedetect.geometry import make_pose_fields

YUNET = "yunet"
YUNET_SCORE_FLOOR = 0.05  # low enough that no recall curve ends early
YUNET_MIN_SCORE = 0.6  # the threshold that is compared with facedetect's default settings


class NamedDetector(NamedTuple):
    """A detector under test.

    Attributes:
        title: Its name in tables.
        min_score: Its default threshold.
        detect: Maps gray or RGB pixels to faces, including those below `min_score`.
    """

    title: str
    min_score: float
    detect: Callable[[np.ndarray], list[Face]]


def add_peer_options(parser: argparse.ArgumentParser) -> None:
    """Add --yunet and --cache."""
    parser.add_argument(
        "--yunet",
        type=Path,
        default=TRAINING_DATA_DIRECTORY / "peers" / "yunet.onnx",
        metavar="WEIGHTS",
        help="YuNet's ONNX file",
    )
    parser.add_argument(
        "--cache", type=Path, metavar="FILE", help="an SQLite cache of the peers' results"
    )


def make_detector(
    model: str,
    args: argparse.Namespace,
    min_size: int | None = None,
    yunet_score_floor: float = YUNET_SCORE_FLOOR,
) -> NamedDetector:
    """Return a one-thread detector for `model`: a model's name or path, or YUNET."""
    if model != YUNET:
        detector = Detector(model, min_size=min_size, min_score=0, threads=1)
        return NamedDetector(format_model_name(model), detector.model.min_score, detector.detect)
    detect_rows = make_cached_yunet(args, 1, yunet_score_floor)

    def detect(pixels: np.ndarray) -> list[Face]:
        faces = []
        for row in detect_rows(convert_to_bgr(pixels)):
            x, y, w, h, score = row[:5].tolist()
            pose_fields = make_pose_fields(row[5:].reshape(5, 2).tolist())
            faces.append(Face(x, y, w, h, score, *pose_fields))
        return faces

    return NamedDetector("YuNet", YUNET_MIN_SCORE, detect)


def convert_to_bgr(pixels: np.ndarray) -> np.ndarray:
    """Return gray or RGB `pixels` in OpenCV's channel order."""
    return cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR if pixels.ndim == 3 else cv2.COLOR_GRAY2BGR)


def make_yunet(weights_path: Path, scale: float, min_score: float) -> DetectFunction:
    """Return YuNet in OpenCV, on one thread and on a copy that is resized by `scale`.

    It maps a BGR image to (n, 15) rows of x, y, w, h, score and five landmarks.
    """
    cv2.setNumThreads(1)
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)  # it warns of unused options
    network = cv2.FaceDetectorYN.create(str(weights_path), "", (320, 320), min_score)

    def detect(bgr: np.ndarray) -> np.ndarray:
        if scale != 1:
            bgr = cv2.resize(bgr, None, fx=scale, fy=scale)
        if network.getInputSize() != bgr.shape[1::-1]:
            network.setInputSize(bgr.shape[1::-1])
        _, rows = network.detect(bgr)
        if rows is None:
            return np.empty((0, 15))
        return np.hstack([rows[:, :4] / scale, rows[:, 14:], rows[:, 4:14] / scale], dtype=float)

    return detect


def make_cached_yunet(args: argparse.Namespace, scale: float, min_score: float) -> DetectFunction:
    """Return `make_yunet` for --yunet, memoized in --cache."""
    settings = format_yunet_settings(args.yunet, scale, min_score)
    return cache_results(make_yunet(args.yunet, scale, min_score), args.cache, settings)


def format_yunet_settings(weights_path: Path, scale: float, min_score: float) -> str:
    """Return the part of a cache key that identifies the weights and the settings."""
    if not weights_path.is_file():
        raise FacedetectError(f"{weights_path}: no such file; check --yunet. {SETUP_HINT}")
    return f"{YUNET} {compute_digest(weights_path.read_bytes())} {scale:g} {min_score:g}"
