"""Records PyTorch's optimizers and schedules on a fixed run of gradients: python record.py writes recorded.json."""

import json
from pathlib import Path

import torch
from torch import optim
from torch.optim import lr_scheduler as schedules

torch.set_default_dtype(torch.float64)
torch.manual_seed(0)
START, GRADIENTS = torch.randn(5).round(decimals=2), torch.randn(8, 5).round(decimals=2)
GRADIENTS[:, 4] = 0  # A weight that no row ever reaches.


def scheduled(schedule, make):
    return {"type": "sgd", "learningRate": 0.5, "schedule": {"unit": "step", **schedule}}, optim.SGD, {"lr": 0.5}, make


# scull's options, then PyTorch's class, its arguments and its schedule.
CASES = [
    ({"type": "adamax"}, optim.Adamax, {}),
    ({"type": "adamax", "learningRate": 0.1, "beta2": 0.5, "weightDecay": 0.1}, optim.Adamax, {"lr": 0.1, "betas": (0.9, 0.5), "weight_decay": 0.1}),
    ({"type": "adagrad"}, optim.Adagrad, {}),
    ({"type": "adagrad", "learningRate": 0.2, "initialAccumulator": 0.1}, optim.Adagrad, {"lr": 0.2, "initial_accumulator_value": 0.1}),
    ({"type": "adadelta"}, optim.Adadelta, {}),
    ({"type": "adadelta", "rho": 0.5, "epsilon": 0.01}, optim.Adadelta, {"rho": 0.5, "eps": 0.01}),
    ({"type": "rmsprop"}, optim.RMSprop, {}),
    ({"type": "rmsprop", "alpha": 0.8, "momentum": 0.5, "centered": True}, optim.RMSprop, {"alpha": 0.8, "momentum": 0.5, "centered": True}),
    ({"type": "adam", "learningRate": 0.1, "clipValue": 0.5}, optim.Adam, {"lr": 0.1}),
    scheduled({"type": "exponential", "factor": 0.8}, lambda o: schedules.ExponentialLR(o, 0.8)),
    scheduled({"type": "polynomial", "over": 5, "power": 2}, lambda o: schedules.PolynomialLR(o, 5, 2)),
    scheduled({"type": "polynomial", "over": 5, "floor": 0.2}, lambda o: schedules.LinearLR(o, 1, 0.2, 5)),
    scheduled({"type": "cosine", "over": 8, "floor": 0.2}, lambda o: schedules.CosineAnnealingLR(o, 8, 0.1)),
    scheduled({"type": "manual", "from": {"5": 0.25, "2": 0.5}}, lambda o: schedules.MultiStepLR(o, [2, 5], 0.5)),
    scheduled({"type": "constant", "warmup": 4}, lambda o: schedules.LinearLR(o, 0.25, 1, 3)),
]


def run(options, kind, arguments, make_schedule=None):
    weight = START.clone().requires_grad_()
    optimizer = kind([weight], **arguments)
    schedule = make_schedule and make_schedule(optimizer)
    for gradient in GRADIENTS:
        weight.grad = gradient.clone()
        if "clipValue" in options:
            torch.nn.utils.clip_grad_value_([weight], options["clipValue"])
        optimizer.step()
        if schedule:
            schedule.step()
    return {"options": options, "weights": weight.tolist()}


record = {"start": START.tolist(), "gradients": GRADIENTS.tolist(), "cases": [run(*case) for case in CASES]}
(Path(__file__).parent / "recorded.json").write_text(json.dumps(record) + "\n")
