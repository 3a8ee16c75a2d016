"""Writes rows.jsonl, and in recorded.json the weights that XGBoost's gblinear ends with on them.

Run it from this folder, with XGBoost 3.4 on Linux.
"""

import json

import numpy as np
import scipy.sparse
import xgboost

ROWS, FEATURES, ROUNDS = 60, 70, 4
random = np.random.default_rng(6)
x = np.round(random.normal(0.3, 1, (ROWS, FEATURES)) * (random.random((ROWS, FEATURES)) < 0.15), 2)
x[7], x[:, 11] = 0, 0
scores = x @ random.normal(size=(FEATURES, 3)) + random.normal(size=(ROWS, 3))
columns = {
    "value": np.round(scores[:, 0], 2),
    "values": np.round(scores[:, :2], 2),
    "binary": (scores[:, 0] > 0).astype(int),
    "share": np.round(1 / (1 + np.exp(-scores[:, 1])), 2),
    "class": scores.argmax(axis=1),
    "weight": np.round(random.uniform(0.2, 3, ROWS), 2),
}
with open("rows.jsonl", "w") as file:
    for i, row in enumerate(x):
        features = {int(j): row[j] for j in row.nonzero()[0]}
        print(json.dumps({"x": features, **{name: held[i].tolist() for name, held in columns.items()}}), file=file)

OBJECTIVES = {
    "value": {"objective": "reg:squarederror"},
    "values": {"objective": "reg:squarederror"},
    "binary": {"objective": "binary:logistic"},
    "share": {"objective": "reg:logistic"},
    "class": {"objective": "multi:softprob", "num_class": 3},
}
PENALTIES = {"lambda": 0.05, "alpha": 0.01}
CASES = [
    ("value", False, {}),
    ("values", True, {**PENALTIES, "eta": 1}),
    ("share", True, {**PENALTIES, "feature_selector": "shuffle", "base_score": 0.3}),
    ("binary", True, {**PENALTIES, "scale_pos_weight": 3}),
    ("binary", False, {"reg_lambda": 0.5, "learning_rate": 0.9, "tolerance": 0.05}),
    ("binary", False, {**PENALTIES, "feature_selector": "greedy", "top_k": 9}),
    ("class", True, PENALTIES),
    ("class", False, {**PENALTIES, "feature_selector": "shuffle"}),
    ("class", False, {**PENALTIES, "feature_selector": "random"}),
    ("class", True, {**PENALTIES, "feature_selector": "greedy", "top_k": 5}),
    ("class", True, {"lambda": 0.05, "feature_selector": "thrifty", "top_k": 30}),
]

recorded = []
for label, is_weighted, options in CASES:
    data = xgboost.DMatrix(scipy.sparse.csr_matrix(x), columns[label], weight=columns["weight"] if is_weighted else None)
    settings = {"booster": "gblinear", "updater": "coord_descent", "nthread": 1, **OBJECTIVES[label], **options}
    learner = json.loads(xgboost.train(settings, data, ROUNDS).save_raw("json"))["learner"]
    weights = np.array(learner["gradient_booster"]["model"]["weights"]).reshape(FEATURES + 1, -1)
    tensors = {"weight": weights[:-1].T.ravel().tolist(), "bias": weights[-1].tolist()}
    recorded.append({"label": label, "isWeighted": is_weighted, "options": options, **tensors})
with open("recorded.json", "w") as file:
    print("[\n" + ",\n".join(map(json.dumps, recorded)) + "\n]", file=file)
