"""facedetect.AdaBoost compared with scikit-learn's AdaBoostClassifier, both on one thread.

At the default size scikit-learn takes several minutes.
"""

import argparse

import numpy as np
import sklearn
from common import print_table
from sklearn.datasets import make_classification
from sklearn.ensemble import AdaBoostClassifier
from workers import time_call

from facedetect import AdaBoost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=20_000, help="for training, and for testing")
    parser.add_argument("--features", type=int, default=500)
    parser.add_argument("--rounds", type=int, default=200)
    args = parser.parse_args()
    values, labels = make_classification(
        2 * args.samples, args.features, n_informative=max(2, args.features // 10), random_state=0
    )
    train_values, test_values = np.split(values.astype(np.float32), 2)
    train_labels, test_labels = np.split(labels, 2)
    AdaBoost(2, threads=1).fit(train_values, train_labels)  # compilation is not timed

    estimators = {
        "facedetect": AdaBoost(args.rounds, threads=1),
        f"scikit-learn {sklearn.__version__}": AdaBoostClassifier(
            n_estimators=args.rounds, random_state=0
        ),
    }
    rows = []
    for title, estimator in estimators.items():
        _, seconds = time_call(estimator.fit, train_values, train_labels)
        train_accuracy = estimator.score(train_values, train_labels)
        test_accuracy = estimator.score(test_values, test_labels)
        rows.append([title, f"{seconds:.2f}", f"{train_accuracy:.2%}", f"{test_accuracy:.2%}"])
    print(f"{args.samples:,} samples of {args.features} features, {args.rounds} rounds:")
    print_table(["Estimator", "CPU seconds to fit", "Training accuracy", "Test accuracy"], rows)


if __name__ == "__main__":
    main()
