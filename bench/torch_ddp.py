"""A step of torch_step.py's mlp under DistributedDataParallel over Gloo, whose ranks share the batch and the device.

    python torch_ddp.py cuda|cpu RANKS
"""
import json
import sys
import tempfile
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

from torch_step import MODELS, median_ms


def be_rank(rank, ranks, device, meeting):
    torch.set_num_threads(max(1, torch.get_num_threads() // ranks))
    dist.init_process_group("gloo", init_method=meeting, rank=rank, world_size=ranks, timeout=timedelta(seconds=60))
    layers, whole, classes = MODELS["mlp"]()
    batch = whole.chunk(ranks)[rank]
    if device == "cuda":
        batch = batch.pin_memory()
    labels = torch.randint(classes, (len(batch),), device=device)
    model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers).to(device), gradient_as_bucket_view=True)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9)

    def run(steps):
        began = time.perf_counter()
        for _ in range(steps):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(batch.to(device, non_blocking=True)), labels).backward()
            optimizer.step()
        if device == "cuda":
            torch.cuda.synchronize()
        # All ranks take rank 0's time, and so choose the same numbers of steps.
        ms = torch.tensor([(time.perf_counter() - began) * 1000 / steps])
        dist.broadcast(ms, 0)
        return ms.item()

    ms = median_ms(run, 3000 if device == "cuda" else 500)
    if rank == 0:
        print(f"\n{json.dumps({'msPerStep': ms})}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    count = int(sys.argv[2])
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(be_rank, (count, sys.argv[1], (Path(folder) / "meeting").as_uri()), count)
