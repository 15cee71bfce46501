import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.estimators import failed_checks, quick
from nas_runner import NASClassifier, NASRegressor, UsageError

RANDOM = np.random.default_rng(0)


def test_a_regressor_is_cross_validated_in_a_pipeline():
    x = RANDOM.normal(100, 20, (120, 2))
    assert min(cross_val_score(make_pipeline(StandardScaler(), quick(NASRegressor)), x, x @ [3, -2], cv=2)) > 0.9


@pytest.mark.filterwarnings("error:X does not have valid feature names")
def test_a_classifier_takes_text_and_gaps_and_pickles():
    x = pd.DataFrame({"answer": ["yes", "no", None] * 30, "noise": RANDOM.random(90)})
    y = (x.answer == "yes").to_numpy()
    fitted = clone(quick(NASClassifier)).fit(x, y)
    new = pd.DataFrame({"answer": ["YES", "no", None], "noise": [0.5, 0.5, np.nan]}, index=[5, 5, 1])
    copy = pickle.loads(pickle.dumps(fitted))
    assert copy.predict(new).tolist() == [True, False, False]
    np.testing.assert_array_equal(copy.predict_proba(new), fitted.predict_proba(new))
    assert fitted.study_["trials"]["complete"] == 1


@pytest.mark.parametrize("name", list(NASRegressor().get_params()))
def test_a_wrong_argument_is_named(name):
    with pytest.raises(UsageError, match=name):
        NASRegressor(**{name: object()}).fit(np.eye(9), np.arange(9))


@pytest.mark.slow
@pytest.mark.parametrize("kind", [NASClassifier, NASRegressor])
def test_scikit_learns_checks_of_the_interface(kind):
    """`python -m benchmarks.estimators` runs the others too, which fit a hundred models more."""
    assert failed_checks(kind, legacy=False)[1] == {}
