"""AdaBoost, against exhaustive search and the textbook's properties."""

import doctest

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
lazy from sklearn import base, model_selection, multiclass, pipeline, preprocessing

from facedetect import AdaBoost, FacedetectError
from facedetect.boosting import estimator
from facedetect.boosting.adaboost import run_boosting
from tests.helpers.processes import run_python

SEEDS = st.integers(0, 10_000)


def make_noisy_dataset(seed, sample_count=60, feature_count=5):
    """Return X and labels of ±1. X is rounded, so that values repeat and stumps tie."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(sample_count, feature_count)).round(1)
    y = np.where(X[:, 0] * X[:, 1] + X[:, 2] + random.normal(size=sample_count) > 0, 1, -1)
    return X, y


def compute_sample_weights(stumps, X, y):
    """Return the normalized sample weights after the rounds that produced `stumps`."""
    weights = np.exp(-y * sum((stump.compute_votes(X) for stump in stumps), np.zeros(len(y))))
    return weights / weights.sum()


@given(SEEDS)
def test_each_round_selects_the_same_error_as_exhaustive_search(seed):
    X, y = make_noisy_dataset(seed)
    model = AdaBoost(6).fit(X, y)
    for index, stump in enumerate(model.stumps):
        weights = compute_sample_weights(model.stumps[:index], X, y)
        min_error = min(
            weights[np.where(column > threshold, sign, -sign) != y].sum()
            for column in X.T
            for threshold in column
            for sign in (1, -1)
        )
        assert model.errors[index] == pytest.approx(min_error)
        assert weights[np.sign(stump.compute_votes(X)) != y].sum() == pytest.approx(min_error)
        alpha = np.log(np.sqrt((1 - min_error) / min_error))
        assert model.alphas[index] == abs(stump.above) == pytest.approx(alpha)


@given(SEEDS)
def test_confidence_rated_stump_minimizes_gini_impurity(seed):
    X, y = make_noisy_dataset(seed)
    (stump,) = AdaBoost(1, confidence=True).fit(X, y).stumps

    def compute_impurity(above):
        leaves = [y[mask] for mask in (above, ~above) if mask.any()]
        return sum((labels > 0).sum() * (labels < 0).mean() for labels in leaves)

    min_impurity = min(
        compute_impurity(column > threshold) for column in X.T for threshold in column
    )
    assert compute_impurity(X[:, stump.feature] > stump.threshold) == pytest.approx(min_impurity)
    above = y[X[:, stump.feature] > stump.threshold]
    odds = ((above > 0).sum() / len(y) + 1e-4) / ((above < 0).sum() / len(y) + 1e-4)
    assert stump.above == pytest.approx(np.log(odds) / 2)


@given(SEEDS)
def test_reweighting_gives_the_last_stump_an_error_of_one_half(seed):
    X, y = make_noisy_dataset(seed)
    stumps = AdaBoost(8).fit(X, y).stumps
    for count, stump in enumerate(stumps, 1):
        is_misclassified = np.sign(stump.compute_votes(X)) != y
        assert compute_sample_weights(stumps[:count], X, y)[
            is_misclassified
        ].sum() == pytest.approx(0.5, abs=1e-12)


@given(SEEDS, st.booleans())
def test_integer_weights_are_equivalent_to_repeated_rows(seed, confidence):
    X, y = make_noisy_dataset(seed)
    counts = np.random.default_rng(seed).multinomial(len(y), np.full(len(y), 1 / len(y)))
    weighted = AdaBoost(12, confidence=confidence).fit(X, y, sample_weight=counts)
    repeated = AdaBoost(12, confidence=confidence).fit(X.repeat(counts, axis=0), y.repeat(counts))
    np.testing.assert_allclose(weighted.stumps, repeated.stumps, atol=1e-9)


@given(SEEDS, st.integers(1, 30))
def test_training_error_is_bounded_by_the_exponential_loss(seed, rounds):
    X, y = make_noisy_dataset(seed)
    model = AdaBoost(rounds).fit(X, y)
    bound = np.prod(2 * np.sqrt(model.errors * (1 - model.errors)))
    assert np.exp(-y * model.decision_function(X)).mean() == pytest.approx(bound)
    assert (model.predict(X) != y).mean() <= bound


@pytest.mark.parametrize("confidence", [False, True])
def test_perfect_stump_has_a_finite_vote(confidence):
    X, y = [[0, 5], [1, 5], [2, 5], [3, 5]], ["a", "a", "b", "b"]
    model = AdaBoost(500, confidence=confidence).fit(X, y)
    assert model.errors[0] == 0 and (confidence or len(model.stumps) == 1)
    assert np.isfinite(model.decision_function(X)).all() and model.predict(X).tolist() == y


@pytest.mark.parametrize("X", [[[0, 0], [1, 1], [0, 1], [1, 0]], [[7]] * 4])
def test_model_is_empty_if_no_stump_is_better_than_chance(X):
    model = AdaBoost().fit(X, [0, 0, 1, 1])
    assert model.stumps == [] and model.decision_function(X).tolist() == [0] * 4


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_adjacent_floats_are_separated(dtype):
    X = np.array([[np.nextafter(dtype(1), dtype(0))], [1]])
    assert AdaBoost().fit(X, [0, 1]).predict(X).tolist() == [0, 1]


def test_threads_do_not_change_the_model():
    X, y = make_noisy_dataset(0, sample_count=70_000, feature_count=60)
    serial, parallel = (AdaBoost(3, threads=threads).fit(X, y).stumps for threads in (1, 2))
    assert serial == parallel


def test_depth_two_tree_learns_a_feature_interaction():
    bins = np.random.default_rng(0).integers(8, size=(3, 400)).astype(np.uint8)
    is_positive = np.where(bins[0] > 2, bins[1] > 1, bins[2] > 6)
    tree = next(run_boosting(bins, is_positive, np.ones(400, "f4"), depth=2, confidence=True))
    assert (tree.feature_indices.tolist(), tree.split_bins.tolist()) == ([0, 2, 1], [2, 6, 1])
    assert tree.error == 0 and ((tree.sample_votes > 0) == is_positive).all()


@given(SEEDS)
def test_each_level_of_a_fern_has_the_best_shared_stump(seed):
    rng = np.random.default_rng(seed)
    bins = rng.integers(6, size=(5, 200)).astype(np.uint8)
    is_positive, weights = bins[0] * bins[1] + rng.normal(0, 3, 200) > 6, rng.random(200)

    def compute_gini_impurity(leaves):
        negative, positive = np.bincount(2 * leaves + is_positive, weights, 16).reshape(-1, 2).T
        return (negative * positive / np.maximum(negative + positive, 1e-12)).sum()

    fern = next(run_boosting(bins, is_positive, weights, depth=3, is_fern=True, confidence=True))
    leaves = np.zeros(200, int)
    for level in range(3):
        nodes = slice(2**level - 1, 2 ** (level + 1) - 1)
        ((feature, split_bin),) = set(
            zip(fern.feature_indices[nodes], fern.split_bins[nodes], strict=True)
        )
        expected = min(
            compute_gini_impurity(2 * leaves + (row > each)) for row in bins for each in range(5)
        )
        leaves = 2 * leaves + (bins[feature] > split_bin)
        assert compute_gini_impurity(leaves) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    "arguments, message",
    [
        (([1, 2], [0, 1]), r"X must be a 2-D .* got shape \(2,\)"),
        (([[1], [np.nan]], [0, 1]), r"NaN or infinity, got nan at \[1, 0\]"),
        (([[1], [2]], [0, 0]), "two classes, got 1"),
        (([[1], [2]], [0, 1, 1]), r"y must have shape \(2,\) to match X, got \(3,\)"),
        (([[1], [2]], [0, 1], [1]), r"sample_weight must have shape \(2,\)"),
        (([[1], [2]], [0, 1], [1, -1]), "non-negative, got -1"),
        (([[1], [2]], [0, 1], [1, np.inf]), "finite and non-negative, got inf"),
        (([[1], [2]], [0, 1], [0, 0]), "sample_weight must have a positive entry"),
    ],
)
def test_fit_rejects_invalid_input(arguments, message):
    with pytest.raises(FacedetectError, match=message):
        AdaBoost().fit(*arguments)


def test_probabilities_match_the_training_frequencies():
    X, y = [[0]] * 4 + [[1]] * 4, list("aaabbbba")
    model = AdaBoost(1).fit(X, y)
    np.testing.assert_allclose(model.predict_proba([[0], [1]]), [[0.75, 0.25], [0.25, 0.75]])
    assert model.score(X, y) == 0.75 and model.score(X, y, [1, 1, 1, 0, 1, 1, 1, 0]) == 1


def test_scikit_learn_accepts_it_as_a_classifier():
    X = np.random.default_rng(0).normal(size=(150, 3))
    y = np.where(X[:, 0] + X[:, 1] > 0, "yes", "no")
    copy = base.clone(AdaBoost(7, confidence=True).fit(X, y))
    assert base.is_classifier(copy) and not hasattr(copy, "classes_")
    assert repr(copy) == "AdaBoost(rounds=7, confidence=True, threads=None)"
    steps = pipeline.make_pipeline(preprocessing.StandardScaler(), AdaBoost(20))
    for scoring in None, "roc_auc":
        assert model_selection.cross_val_score(steps, X, y, scoring=scoring, cv=3).min() > 0.8
    grid = {"adaboost__rounds": [1, 20]}
    search = model_selection.GridSearchCV(steps, grid, scoring="neg_log_loss", cv=3).fit(X, y)
    assert search.best_params_ == {"adaboost__rounds": 20} and search.score(X, y) > -0.3
    three_classes = np.digitize(X[:, 2], [-0.5, 0.5])
    assert (
        multiclass.OneVsRestClassifier(AdaBoost()).fit(X, three_classes).score(X, three_classes)
        == 1
    )


def test_invalid_parameters_are_rejected():
    with pytest.raises(FacedetectError, match="no parameter 'depth'; valid parameters are rounds"):
        AdaBoost().set_params(depth=2)
    with pytest.raises(FacedetectError, match="rounds must be at least 1, got 0"):
        AdaBoost().set_params(rounds=0).fit([[1], [2]], [0, 1])


def test_docstring_example():
    result = doctest.testmod(estimator)
    assert result.attempted and not result.failed


def test_prediction_needs_a_fit_on_the_same_columns():
    with pytest.raises(FacedetectError, match="not fitted"):
        AdaBoost().predict([[1]])
    with pytest.raises(FacedetectError, match="X must have 1 columns, as in fit, got 2"):
        AdaBoost().fit([[1], [2]], [0, 1]).predict([[1, 2]])


def test_fitting_does_not_import_scikit_learn():
    program = (
        "import sys, facedetect; facedetect.AdaBoost().fit([[1], [2]], [0, 1]).predict([[1]]);"
        "print('sklearn' in sys.modules)"
    )
    assert run_python("-c", program).stdout == "False\n"
