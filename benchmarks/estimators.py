"""Run all of scikit-learn's checks on the estimators: python -m benchmarks.estimators"""

import sys

from sklearn.utils.estimator_checks import check_estimator

import nas_runner
from benchmarks.measure import print_table


def small(trial, spec):
    import keras

    model = keras.Sequential([keras.Input(spec.input_shape), keras.layers.Dense(spec.outputs, spec.activation)])
    model.compile(keras.optimizers.SGD(0.2), spec.loss)
    return model


def quick(kind):
    return kind(small, trials=1, epochs=20, workers=1, random_state=0, options={"scale": "all"})


def failed_checks(kind, **options):
    """Give the number of checks, and each failed one's error."""
    results = check_estimator(quick(kind), on_fail=None, **options)
    return len(results), {own["check_name"]: repr(own["exception"]) for own in results if own["status"] == "failed"}


if __name__ == "__main__":
    rows = []
    for name in sys.argv[1:] or ("NASClassifier", "NASRegressor"):
        count, failed = failed_checks(getattr(nas_runner, name))
        rows.append([name, count, len(failed)])
        print(*(f"{check}: {error}" for check, error in failed.items()), sep="\n")
    print_table(["estimator", "checks", "failed"], rows)
