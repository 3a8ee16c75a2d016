"""Records parity cases from PyTorch: python record.py. Each function below mirrors the job.yaml in its case's folder."""

import json
import struct
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn, optim
from torch.optim.lr_scheduler import StepLR

# The last batch has two rows, so one of three trainers gets none.
ROWS, BATCH, PASSES = 26, 8, 3


def normal(*shape):
    return torch.randn(ROWS, *shape).round(decimals=2)


def windows():
    net = nn.ModuleDict({"conv": nn.Conv2d(2, 3, (2, 1), (1, 2), (1, 0), bias=False), "out": nn.Linear(63, 1)})
    # With coarse pixels and weights, unlike patches tie exactly in the first step, so it matters which one wins.
    net.conv.weight.data = torch.randint(-2, 3, net.conv.weight.shape) / 4
    rows = {"image": torch.randint(4, (ROWS, 2, 6, 7)) * 64, "extra": normal(3), "label": torch.randint(2, (ROWS,))}

    def cost(image, extra, label):
        pooled = F.max_pool2d(net.conv(image / 128), (3, 2), (2, 1), 1)
        logit = net.out(torch.cat([pooled.flatten(1), extra], 1))
        return F.binary_cross_entropy_with_logits(logit[:, 0], label.double())

    optimizer = optim.SGD(net.parameters(), 0.05, momentum=0.8, nesterov=True, weight_decay=0.1)
    return dict(net=net, rows=rows, cost=cost, optimizer=optimizer, clip=0.6, each_pass=StepLR(optimizer, 2, 0.5))


def regression():
    net = nn.ModuleDict({"gate": nn.Linear(5, 7), "mix": nn.Linear(7, 4, bias=False), "out": nn.Linear(4, 2)})
    rows = {"x": normal(5), "label": normal(2)}

    def cost(x, label):
        return F.mse_loss(net.out(net.mix(net.gate(x).sigmoid()).softmax(1)), label)

    optimizer = optim.AdamW(net.parameters(), 0.1)
    return dict(net=net, rows=rows, cost=cost, optimizer=optimizer, each_step=StepLR(optimizer, 7))


def channels():
    net = nn.ModuleDict({"conv": nn.Conv2d(2, 3, (1, 2))})
    rows = {"image": normal(2, 5, 4), "label": normal(3, 2, 2)}

    def cost(image, label):
        return F.mse_loss(F.avg_pool2d(net.conv(image).softmax(1), (3, 2), padding=1), label)

    optimizer = optim.Adam(net.parameters(), 0.05, betas=(0.7, 0.9), weight_decay=0.01)
    return dict(net=net, rows=rows, cost=cost, optimizer=optimizer)


def normalized():
    net = nn.ModuleDict({"hidden": nn.Linear(5, 6, bias=False), "norm": nn.BatchNorm1d(6), "out": nn.Linear(6, 3)})
    rows = {"x": normal(5), "label": torch.randint(3, (ROWS,))}

    def cost(x, label):
        return F.cross_entropy(net.out(net.norm(net.hidden(x)).tanh()), label)

    return dict(net=net, rows=rows, cost=cost, optimizer=optim.Adam(net.parameters()))


def save(file, net, **metadata):
    header, data = {"__metadata__": metadata}, b""
    for name, tensor in net.state_dict().items():
        if tensor.is_floating_point():
            start = len(data)
            data += struct.pack(f"<{tensor.numel()}f", *tensor.flatten().tolist())
            header[name] = {"dtype": "F32", "shape": list(tensor.shape), "data_offsets": [start, len(data)]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    file.write_bytes(struct.pack("<Q", len(text)) + text + data)


def record(folder, net, rows, cost, optimizer, clip=None, each_step=None, each_pass=None):
    lines = [{name: (x[i].flatten() if x.dim() > 1 else x[i]).tolist() for name, x in rows.items()} for i in range(ROWS)]
    (folder / "rows.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    # Start from exactly the weights that an f32 file holds.
    net.float().double()
    save(folder / "init.safetensors", net)

    for _ in range(PASSES):
        for first in range(0, ROWS, BATCH):
            optimizer.zero_grad()
            cost(**{name: x[first : first + BATCH] for name, x in rows.items()}).backward()
            if clip:
                nn.utils.clip_grad_norm_(net.parameters(), clip)
            optimizer.step()
            if each_step:
                each_step.step()
        if each_pass:
            each_pass.step()

    net.eval()
    save(folder / "expected.safetensors", net, testCost=repr(cost(**rows).item()))


torch.set_default_dtype(torch.float64)
for case in windows, regression, channels, normalized:
    torch.manual_seed(0)
    record(Path(__file__).parent / "cases" / case.__name__, **case())
