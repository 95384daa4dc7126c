"""Smoothing the boxes and landmarks of a track."""

import math

import numpy as np

from facedetect.tracking.boxes import CenterBox

# Errors are fractions of the face's height.
_MOTION_ERROR = 0.11  # a single error this large indicates motion, not the detector's jitter
_MOTION_DRIFT = 0.05  # so does a running mean of the errors this large
_DRIFT_RATE = 0.4  # weight of the newest error in that running mean
_MIN_GAIN = 0.12
_COASTING_DECAY = 0.8  # factor on the velocity in each frame without a detection
_SIZE_TOLERANCE = 2.5  # sizes are measured less exactly than positions, and change more slowly
# The landmarks' tolerance adapts to their jitter, which varies widely among models and faces.
_MIN_LANDMARK_TOLERANCE = 0.3
_MAX_LANDMARK_TOLERANCE = 1.0
_TOLERANCE_PER_JITTER = 25


class AlphaBetaFilter:
    """An alpha-beta filter for a box, whose gain rises with the evidence of real motion.

    At rest it averages many frames. Its velocity removes the lag behind steady motion, and its
    adaptive gain follows a sudden jump.
    """

    def __init__(self, box: CenterBox) -> None:
        self.x, self.y, self.w, self.h = box
        self._velocity_x = self._velocity_y = 0.0  # pixels per frame
        self._drift_x = self._drift_y = self._drift_h = 0.0  # running means of the errors
        self._detection_count = 1

    @property
    def box(self) -> CenterBox:
        return self.x, self.y, self.w, self.h

    def predict_next_frame(self, *, coasting: bool) -> None:
        """Advance by one frame. While `coasting`, without detections, the velocity decays."""
        if coasting:
            self._velocity_x *= _COASTING_DECAY
            self._velocity_y *= _COASTING_DECAY
        self.x += self._velocity_x
        self.y += self._velocity_y

    def add_detection(self, box: CenterBox, elapsed_frames: int) -> None:
        """Correct the prediction with a `box` detected `elapsed_frames` after the previous one."""
        error_x, error_y = box[0] - self.x, box[1] - self.y
        error_w, error_h = box[2] - self.w, box[3] - self.h
        self._detection_count += 1
        averaging_gain = 1 / self._detection_count  # the first few detections are averaged
        self._drift_x += _DRIFT_RATE * (error_x - self._drift_x)
        self._drift_y += _DRIFT_RATE * (error_y - self._drift_y)
        self._drift_h += _DRIFT_RATE * (error_h - self._drift_h)

        gain = _compute_gain(
            math.hypot(error_x, error_y) / self.h, math.hypot(self._drift_x, self._drift_y) / self.h
        )
        velocity_gain = _compute_velocity_gain(gain) / elapsed_frames
        self._velocity_x += velocity_gain * error_x
        self._velocity_y += velocity_gain * error_y
        gain = max(gain, averaging_gain)
        self.x += gain * error_x
        self.y += gain * error_y

        unit = self.h * _SIZE_TOLERANCE
        gain = max(_compute_gain(abs(error_h) / unit, abs(self._drift_h) / unit), averaging_gain)
        self.w += gain * error_w
        self.h += gain * error_h


class LandmarkFilter:
    """The same filter for landmarks, which move with the box while the face is missed.

    Each landmark has its own velocity, to follow a head that rolls, turns or approaches. All share
    one gain, which preserves their shape. `points` arguments are float64 of shape (5, 2);
    internally a point is the complex number x + iy.
    """

    def __init__(self, points: np.ndarray, box: CenterBox) -> None:
        self._points = points.view(complex)[:, 0].copy()
        self._velocities, self._drifts, self._errors = np.zeros((3, len(points)), complex)
        self._tolerance = math.sqrt(_MIN_LANDMARK_TOLERANCE * _MAX_LANDMARK_TOLERANCE)
        self._center = complex(*box[:2])  # of the box at the last detection
        self._detection_count = 1

    def get_points(self, box: CenterBox) -> list[tuple[float, float]]:
        """Return the landmarks of the face, whose box is now `box`."""
        return [(point.real, point.imag) for point in self._translate_to(box).tolist()]

    def add_detection(
        self,
        points: np.ndarray,
        elapsed_frames: int,
        predicted_box: CenterBox,
        corrected_box: CenterBox,
    ) -> None:
        """Correct the landmarks, given the filtered box before and after the same detection."""
        if elapsed_frames == 1:
            predicted_points = self._points + self._velocities
        else:
            predicted_points = self._translate_to(predicted_box)
        errors = points.view(complex)[:, 0] - predicted_points
        self._detection_count += 1
        self._drifts += _DRIFT_RATE * (errors - self._drifts)
        jitter = _compute_rms(errors - self._errors) / corrected_box[3]
        self._errors = errors
        # A running median, which an occasional real jump hardly affects.
        self._tolerance *= 1.1 if _TOLERANCE_PER_JITTER * jitter > self._tolerance else 1 / 1.1
        self._tolerance = min(
            max(self._tolerance, _MIN_LANDMARK_TOLERANCE), _MAX_LANDMARK_TOLERANCE
        )
        unit = corrected_box[3] * self._tolerance
        gain = _compute_gain(_compute_rms(errors) / unit, _compute_rms(self._drifts) / unit)
        self._velocities += _compute_velocity_gain(gain) / elapsed_frames * errors
        self._points = predicted_points + max(gain, 1 / self._detection_count) * errors
        self._center = complex(*corrected_box[:2])

    def _translate_to(self, box: CenterBox) -> np.ndarray:
        return self._points + (complex(*box[:2]) - self._center)


def _compute_rms(errors: np.ndarray) -> float:
    return math.sqrt(np.vdot(errors, errors).real / len(errors))


def _compute_velocity_gain(gain: float) -> float:
    """Return beta, the fraction of an error that corrects the velocity, for the alpha `gain`."""
    return 0.6 * gain**2 / (2 - gain)


def _compute_gain(error: float, drift: float) -> float:
    """Return alpha, the fraction of an error that corrects the position."""
    motion_evidence = (error / _MOTION_ERROR) ** 4 + (drift / _MOTION_DRIFT) ** 4
    return _MIN_GAIN + (1 - _MIN_GAIN) * motion_evidence / (1 + motion_evidence)
