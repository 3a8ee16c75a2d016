"""Real XGBoost, for the tests to compare with.

peer.py write FOLDER             trains on seeded rows, and writes what test/fixtures/xgboost holds
peer.py predict MODEL DATA ...   prints what each model gives for its data, LIBSVM or CSV with the label first
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np

# XGBoost imports these if it can, which would be most of each call's time.
sys.modules.update(sklearn=None, pandas=None)
import xgboost

warnings.simplefilter("ignore")
ROWS, FEATURES, ROUNDS = 12, 4, 4
COMMON = {"booster": "gblinear", "updater": "coord_descent", "lambda": 0.1, "alpha": 0.01, "nthread": 1}


def matrix(path):
    if not str(path).endswith(".csv"):
        return xgboost.DMatrix(f"{path}?format=libsvm")
    return xgboost.DMatrix(np.genfromtxt(path, delimiter=",", skip_header=1)[:, 1:])


def answers(booster, data):
    """Predictions [rows, groups] and contributions [rows, groups, features + 1]."""
    rows, plain = data.num_row(), {"validate_features": booster.feature_names is None}
    contributions = booster.predict(data, pred_contribs=True, **plain)
    return {
        "names": booster.feature_names,
        "predictions": booster.predict(data, **plain).reshape(rows, -1).tolist(),
        "contributions": contributions.reshape(rows, -1, contributions.shape[-1]).tolist(),
    }


def write(folder):
    random = np.random.default_rng(0)
    x = random.normal(size=(ROWS, FEATURES)).round(2) * (random.random((ROWS, FEATURES)) < 0.7)
    score = x @ [1, -1, 0.5, 0.3]
    share = (1 / (1 + np.exp(-score))).round(2)
    cases = {
        "binary": (score > 0, {"objective": "binary:logistic", "scale_pos_weight": 2, "eval_metric": ["auc", "aucpr"]}),
        "regression": (score.round(2) + 1, {"eta": 0.3, "feature_selector": "greedy", "top_k": 2, "base_score": 0.25}),
        "fraction": (share, {"objective": "reg:logistic", "base_score": 0.999, "eta": 0.001}),
        "classes": (x[:, :3].argmax(1), {"objective": "multi:softprob", "num_class": 3, "feature_selector": "random", "seed": 7}),
        "targets": (np.stack([score, 2 - x[:, 0]], 1), {}),
        "labels": (x[:, :2] > 0, {"objective": "binary:logistic"}),
    }
    for name, (y, parameters) in cases.items():
        y = y.astype(float).reshape(ROWS, -1)
        pairs = [" ".join(f"{j}:{value:g}" for j, value in enumerate(row) if value) for row in x]
        rows = folder / f"{name}.libsvm"
        rows.write_text("".join(f"{label[0]:g} {text}\n" for label, text in zip(y, pairs)))
        data = matrix(rows)
        data.set_label(y)
        if name == "binary":
            data.feature_names = ["age", "=1+1", "größe, cm", "dose"]
        # Not train(), which returns a booster whose config has lost its penalties.
        booster = xgboost.Booster({**COMMON, **parameters}, [data])
        for step in range(ROUNDS):
            booster.update(data, step)
        booster.save_model(folder / f"{name}.json")
        if y.shape[1] == 1:
            config = json.loads(booster.save_config())
            del config["learner"]["generic_param"]["rng_state"]  # 7 kB
            (folder / f"{name}.config.json").write_text(json.dumps(config))
        (folder / f"{name}.answers.json").write_text(json.dumps(answers(booster, data)))
    data = matrix(folder / "regression.libsvm")
    xgboost.train({"max_depth": 1}, data, 1).save_model(folder / "trees.json")
    xgboost.train(COMMON, data, 1).save_model(folder / "model.ubj")


if sys.argv[1] == "write":
    write(Path(sys.argv[2]))
else:
    pairs = zip(sys.argv[2::2], sys.argv[3::2])
    print(json.dumps([answers(xgboost.Booster(model_file=model), matrix(data)) for model, data in pairs]))
