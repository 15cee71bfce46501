"""Print AutoGluon's test error: autogluon_defaults.py TRAIN TEST TARGET TASK PRESET SECONDS"""

import sys
from importlib.metadata import version

import pandas as pd
from autogluon.tabular import TabularPredictor

(train, test), (target, task, preset, seconds) = map(pd.read_csv, sys.argv[1:3]), sys.argv[3:]
metric = "root_mean_squared_error" if task == "regression" else "log_loss"
predictor = TabularPredictor(target, problem_type=task, eval_metric=metric, verbosity=0)
predictor.fit(train, presets=preset, time_limit=int(seconds))
print(version("autogluon.tabular"), -predictor.evaluate(test, auxiliary_metrics=False)[metric])
