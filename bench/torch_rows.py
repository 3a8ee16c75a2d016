"""A step of rows.yaml on one thread. The table is an array with a row for each id, so nothing is hashed.

    python torch_rows.py cpu
"""
import itertools
import json
import sys
import time

import torch
from torch import nn

from torch_step import median_ms

FIELDS, IDS_PER_FIELD, SIZE, BATCH, BATCHES = 26, 40_000, 64, 4096, 4

torch.set_num_threads(1)
torch.set_default_device(sys.argv[1])
table = nn.EmbeddingBag(FIELDS * IDS_PER_FIELD, SIZE, mode="sum", sparse=True)
head = nn.Linear(SIZE, 2)
optimizer = torch.optim.Adagrad([table.weight, *head.parameters()], lr=1e-3)
first_rows = torch.arange(FIELDS) * IDS_PER_FIELD
all_ids = first_rows + torch.randint(IDS_PER_FIELD, (BATCHES, BATCH, FIELDS))
batches = itertools.cycle(zip(all_ids, torch.randint(2, (BATCHES, BATCH))))


def run(steps):
    began = time.perf_counter()
    for ids, labels in itertools.islice(batches, steps):
        optimizer.zero_grad()
        nn.functional.cross_entropy(head(table(ids)), labels).backward()
        optimizer.step()
    return (time.perf_counter() - began) * 1000 / steps


print(json.dumps({"msPerStep": median_ms(run, 500)}))
