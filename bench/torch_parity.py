"""How far PyTorch itself ends from the parity cases' weights: in f32, and under f16 autocast with a GradScaler.

    python torch_parity.py cuda|cpu
"""
import json
import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import nn, optim
from torch.nn.utils.rnn import pack_sequence, pad_packed_sequence

CASES = Path(__file__).parent.parent / "test/parity/cases"
BATCH, PASSES = 16, 3
device = sys.argv[1]


def column(rows, name):
    return torch.tensor([row[name] for row in rows], device=device)


def images(rows):
    return column(rows, "image").view(-1, 2, 9, 11)


def words(net, rows):
    embedded = [net.embed(torch.tensor(row["words"], device=device)) for row in rows]
    return pack_sequence(embedded, enforce_sorted=False)


def classified(logits, rows):
    return F.cross_entropy(logits, column(rows, "label"))


# Each mirrors its case's job.yaml, and gives the modules, the cost of some rows, the optimizer and any clipNorm.


def mlp():
    net = nn.ModuleDict({"first": nn.Linear(13, 33), "second": nn.Linear(33, 33), "out": nn.Linear(33, 3)})

    def cost(rows):
        first = net.first(column(rows, "x")).tanh()
        return classified(net.out(first + net.second(first).relu()), rows)

    return net, cost, lambda weights: optim.SGD(weights, 0.1, momentum=0.9, weight_decay=0.01), None


def cnn():
    net = nn.ModuleDict({"conv1": nn.Conv2d(2, 5, 3, 1, 1), "conv2": nn.Conv2d(5, 7, 3, 2, 1), "out": nn.Linear(84, 3)})

    def cost(rows):
        x = net.conv2(F.max_pool2d(net.conv1(images(rows)).relu(), 2)).tanh()
        return classified(net.out(F.avg_pool2d(x, 2, 1, 1).flatten(1)), rows)

    return net, cost, lambda weights: optim.Adam(weights, 0.01, eps=1e-4), None


def batchnorm():
    net = nn.ModuleDict({"conv": nn.Conv2d(2, 4, 3), "norm": nn.BatchNorm2d(4), "out": nn.Linear(252, 3)})

    def cost(rows):
        return classified(net.out(net.norm(net.conv(images(rows)).tanh()).relu().flatten(1)), rows)

    return net, cost, lambda weights: optim.SGD(weights, 0.02, momentum=0.5), None


def lstm():
    recurrent = {"rnn": nn.LSTM(6, 7, bidirectional=True), "top": nn.LSTM(14, 5)}
    net = nn.ModuleDict({"embed": nn.Embedding(23, 6), **recurrent, "out": nn.Linear(5, 3)})

    def cost(rows):
        states, _ = pad_packed_sequence(net.top(net.rnn(words(net, rows))[0])[0], padding_value=-2)
        return classified(net.out(states.max(0).values), rows)

    return net, cost, lambda weights: optim.Adam(weights, 0.02, eps=1e-4), 0.1


def gru():
    net = nn.ModuleDict({"embed": nn.Embedding(23, 5), "rnn": nn.GRU(5, 8), "out": nn.Linear(8, 2)})

    def cost(rows):
        return F.mse_loss(net.out(net.rnn(words(net, rows))[1][0]), column(rows, "target"))

    return net, cost, lambda weights: optim.RMSprop(weights, 0.005, eps=1e-4), None


def sparse():
    net = nn.ModuleDict({"embed": nn.Embedding(101, 4), "hidden": nn.Linear(16, 16), "out": nn.Linear(16, 3)})

    def cost(rows):
        slots = [net.embed(column(rows, name)) for name in ("user", "item", "shop")]
        return classified(net.out(net.hidden(torch.cat([*slots, column(rows, "counts")], 1)).relu()), rows)

    return net, cost, lambda weights: optim.Adagrad(weights, 0.2, initial_accumulator_value=0.1), None


def largest_difference(case, is_mixed):
    folder = CASES / case.__name__
    net, cost, create_optimizer, clip = case()
    net.load_state_dict(load_file(folder / "init.safetensors"), strict=False)
    optimizer = create_optimizer(net.to(device).parameters())
    scaler = torch.amp.GradScaler(device, enabled=is_mixed)
    rows = [json.loads(line) for line in (folder / "rows.jsonl").read_text().splitlines()]
    for first in PASSES * list(range(0, len(rows), BATCH)):
        optimizer.zero_grad()
        with torch.autocast(device, torch.float16, enabled=is_mixed):
            loss = cost(rows[first : first + BATCH])
        scaler.scale(loss).backward()
        if clip:
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(net.parameters(), clip)
        scaler.step(optimizer)
        scaler.update()
    found, expected = net.state_dict(), load_file(folder / "expected.safetensors", device)
    return max((found[name] - weights).abs().max().item() for name, weights in expected.items())


# TF32 would round the convolutions of the f32 runs.
torch.backends.cudnn.allow_tf32 = False
for case in mlp, cnn, batchnorm, lstm, gru, sparse:
    differences = {mode: largest_difference(case, mode == "mixed") for mode in ("f32", "mixed")}
    print(json.dumps({"case": case.__name__, **differences}), flush=True)
