"""Print CatBoost's test error with its defaults: catboost_defaults.py TRAIN TEST TARGET TASK"""

import sys

import catboost
import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error

(train, test), (target, task) = map(pd.read_csv, sys.argv[1:3]), sys.argv[3:]
categories = [name for name in train if name != target and not pd.api.types.is_numeric_dtype(train[name])]
x, new = (frame.drop(columns=target).fillna(dict.fromkeys(categories, "")) for frame in (train, test))
kind = catboost.CatBoostRegressor if task == "regression" else catboost.CatBoostClassifier
model = kind(verbose=0, allow_writing_files=False, cat_features=categories).fit(x, train[target])
if task == "regression":
    print(catboost.__version__, root_mean_squared_error(test[target], model.predict(new)))
else:
    print(catboost.__version__, log_loss(test[target], model.predict_proba(new), labels=model.classes_))
