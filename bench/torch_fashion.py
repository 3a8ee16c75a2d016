"""The job of fashion.yaml in PyTorch, with all its data on the device. It prints `pass` and `done` events as scull does.

    python torch_fashion.py cuda|cpu DATA_FOLDER OUT_FOLDER
"""
import gzip
import json
import sys
import time
from pathlib import Path

import torch
from torch import nn

PASSES, BATCH = 10, 256
device, folder, out = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])


def read(name, header):
    contents = bytearray(gzip.decompress((folder / f"{name}-ubyte.gz").read_bytes()))
    return torch.frombuffer(contents, dtype=torch.uint8, offset=header).to(device)


def load(part):
    return read(f"{part}-images-idx3", 16).view(-1, 1, 28, 28) / 255, read(f"{part}-labels-idx1", 8).long()


torch.manual_seed(0)
(images, labels), (test_images, test_labels) = load("train"), load("t10k")
model = nn.Sequential(
    nn.Conv2d(1, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2),
    nn.Conv2d(32, 64, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2),
    nn.Flatten(), nn.Linear(64 * 7 * 7, 128), nn.ReLU(), nn.Dropout(0.3), nn.Linear(128, 10),
).to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=0.002)

for number in range(1, PASSES + 1):
    began, total = time.perf_counter(), torch.zeros((), device=device)
    for rows in torch.randperm(len(labels), device=device).split(BATCH):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images[rows]), labels[rows])
        loss.backward()
        optimizer.step()
        total.add_(loss.detach(), alpha=len(rows))
    cost = total.item() / len(labels)
    print(json.dumps({"event": "pass", "pass": number, "cost": cost, "seconds": time.perf_counter() - began}), flush=True)

model.eval()
with torch.no_grad():
    guesses = torch.cat([model(batch).argmax(1) for batch in test_images.split(BATCH)])
torch.save(model.state_dict(), out / "model.pt")
print(json.dumps({"event": "done", "test": {"accuracy": (guesses == test_labels).float().mean().item()}}))
