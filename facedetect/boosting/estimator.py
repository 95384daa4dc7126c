"""The public AdaBoost classifier."""

from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

# Only scikit-learn calls `__sklearn_tags__`, so it is not a dependency.
lazy from sklearn.utils import ClassifierTags, Tags, TargetTags

from facedetect.boosting.adaboost import run_boosting
from facedetect.boosting.split_search import rank_values
from facedetect.errors import FacedetectError
from facedetect.jit.threads import get_cpu_count


class Stump(NamedTuple):
    """A decision stump: votes `above` where `feature` exceeds `threshold`, or else `below`."""

    feature: int
    threshold: float
    below: float
    above: float

    def compute_votes(self, X: np.ndarray) -> np.ndarray:
        """Return the vote for each row of a (samples, features) array."""
        return np.where(X[:, self.feature] > np.float64(self.threshold), self.above, self.below)


class AdaBoost:
    """A binary classifier that sums the votes of decision stumps.

    Each round selects the stump with the least weighted error ε, over every feature and threshold,
    and gives it the vote α = ln √((1 − ε)/ε). Fitting stops early once a stump is perfect or none
    is better than chance. The class follows scikit-learn's classifier API without requiring it.

    Args:
        rounds: The maximum number of stumps.
        confidence: Whether each side of a stump gets a real-valued vote of its own instead of ±α.
        threads: The maximum number of threads for `fit`; by default, one for each CPU.

    Attributes:
        stumps: After `fit`, each round's Stump.
        errors: Each round's ε.
        alphas: Each round's α.
        classes: The two labels, sorted. A positive score predicts the second.

    >>> model = AdaBoost(rounds=10).fit([[1], [2], [3], [4]], ["no", "no", "yes", "yes"])
    >>> model.stumps[0].threshold, model.predict([[0], [9]]).tolist()
    (2.5, ['no', 'yes'])
    """

    def __init__(
        self, rounds: int = 50, *, confidence: bool = False, threads: int | None = None
    ) -> None:
        _check_rounds(rounds)
        self.rounds = rounds
        self.confidence = confidence
        self.threads = threads
        self.stumps: list[Stump] = []
        self.errors = np.empty(0)
        self.alphas = np.empty(0)
        self.classes = np.empty(0)

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the stumps, replacing any earlier fit, and return this classifier.

        Args:
            X: (samples, features) finite numbers.
            y: (samples,) labels of exactly two classes.
            sample_weight: (samples,) non-negative weights; by default, equal.

        Raises:
            FacedetectError: If an argument, or `rounds`, is invalid.
        """
        _check_rounds(self.rounds)  # `set_params` does not validate values
        values = _validate_matrix(X)
        labels, weights = _validate_labels_and_weights(len(values), y, sample_weight)
        classes = np.unique(labels)
        if len(classes) != 2:
            raise FacedetectError(f"y must contain two classes, got {len(classes)}")
        if not weights.all():  # samples with zero weight must not affect the thresholds either
            values, labels, weights = (array[weights > 0] for array in (values, labels, weights))

        bins, thresholds = rank_values(values)
        boosting_rounds = run_boosting(
            bins,
            labels == classes[1],
            weights,
            confidence=self.confidence,
            threads=self.threads or get_cpu_count(),
        )
        self.stumps, errors, alphas = [], [], []
        for boosting_round in islice(boosting_rounds, self.rounds):
            feature = int(boosting_round.feature_indices[0])
            threshold = float(thresholds[feature][boosting_round.split_bins[0]])
            self.stumps.append(Stump(feature, threshold, *boosting_round.votes.tolist()))
            errors.append(boosting_round.error)
            alphas.append(boosting_round.alpha)
        self.errors = np.array(errors)
        self.alphas = np.array(alphas)
        self.classes = self.classes_ = classes  # scikit-learn reads the names with an underscore
        self.n_features_in_ = values.shape[1]
        return self

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Return the sum of the stumps' votes for each row of (samples, features) `X`."""
        values = _validate_matrix(X)
        if not hasattr(self, "n_features_in_"):
            raise FacedetectError("this AdaBoost is not fitted; call fit first")
        if values.shape[1] != self.n_features_in_:
            raise FacedetectError(
                f"X must have {self.n_features_in_} columns, as in fit, got {values.shape[1]}"
            )
        return sum((stump.compute_votes(values) for stump in self.stumps), np.zeros(len(values)))

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the predicted label for each row of (samples, features) `X`."""
        is_positive = self.decision_function(X) > 0
        return self.classes[is_positive.astype(int)]

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Return (samples, 2) probabilities of `classes`, taking scores as half the log-odds."""
        return np.exp(-np.logaddexp(0, np.outer(self.decision_function(X), [2, -2])))

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the weighted accuracy of `predict(X)` against the labels `y`."""
        predicted = self.predict(X)
        labels, weights = _validate_labels_and_weights(len(predicted), y, sample_weight)
        return float(np.average(predicted == labels, weights=weights))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor's arguments. `deep` is scikit-learn's, and has no effect."""
        return {"rounds": self.rounds, "confidence": self.confidence, "threads": self.threads}

    def set_params(self, **params: Any) -> Self:
        """Set constructor arguments for the next `fit`, and return this classifier."""
        valid_names = self.get_params().keys()
        if unknown_names := params.keys() - valid_names:
            raise FacedetectError(
                f"AdaBoost has no parameter {min(unknown_names)!r}; "
                f"valid parameters are {', '.join(valid_names)}"
            )
        vars(self).update(params)
        return self

    def __sklearn_tags__(self) -> Any:
        classifier_tags = ClassifierTags(multi_class=False)
        return Tags("classifier", TargetTags(required=True), classifier_tags=classifier_tags)

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self.get_params().items())
        return f"AdaBoost({arguments})"


def _check_rounds(rounds: int) -> None:
    if rounds < 1:
        raise FacedetectError(f"rounds must be at least 1, got {rounds}")


def _validate_labels_and_weights(
    sample_count: int, y: ArrayLike, sample_weight: ArrayLike | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return `y` and `sample_weight` as arrays, or raise FacedetectError."""
    labels = np.asarray(y)
    weights = np.ones(sample_count) if sample_weight is None else np.asarray(sample_weight, float)
    for name, array in ("y", labels), ("sample_weight", weights):
        if array.shape != (sample_count,):
            raise FacedetectError(
                f"{name} must have shape ({sample_count},) to match X, got {array.shape}"
            )
    invalid = weights[~np.isfinite(weights) | (weights < 0)]
    if invalid.size:
        raise FacedetectError(f"sample_weight must be finite and non-negative, got {invalid[0]}")
    if not weights.any():
        raise FacedetectError("sample_weight must have a positive entry, got none")
    return labels, weights


def _validate_matrix(X: ArrayLike) -> np.ndarray:
    """Return `X` as a 2-D array of finite numbers, or raise FacedetectError."""
    values = np.asarray(X)
    if values.ndim != 2 or not values.shape[1] or values.dtype.kind not in "biuf":
        raise FacedetectError(
            "X must be a 2-D numeric array of shape (samples, features), "
            f"got shape {values.shape} and dtype {values.dtype}"
        )
    if not np.isfinite(values).all():
        row, column = np.argwhere(~np.isfinite(values))[0]
        raise FacedetectError(
            f"X must not contain NaN or infinity, got {values[row, column]} at [{row}, {column}]"
        )
    return values
