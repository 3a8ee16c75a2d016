"""Times 20 rounds of XGBoost's gblinear, with its default updater on all cores, and prints a JSON line.

python bench/xgboost_linear.py FILE L2
"""

import json
import sys
import time
import warnings

import numpy as np
import xgboost

warnings.simplefilter("ignore")
path, l2 = sys.argv[1], float(sys.argv[2])
began = time.perf_counter()
data = xgboost.DMatrix(f"{path}?format=libsvm")
read = time.perf_counter()
model = xgboost.train({"booster": "gblinear", "objective": "binary:logistic", "lambda": l2}, data, 20)
ended = time.perf_counter()

margins = model.predict(data, output_margin=True).astype(np.float64)
weights = np.array(json.loads(model.save_raw("json"))["learner"]["gradient_booster"]["model"]["weights"][:-1])
objective = np.mean(np.logaddexp(0, margins) - margins * data.get_label()) + l2 / 2 * weights @ weights
times = {"seconds": ended - began, "solving": ended - read}
print(json.dumps({"solver": f"XGBoost {xgboost.__version__}", "objective": objective, "rounds": 20, **times}))
