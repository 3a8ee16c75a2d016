"""A step of one of torch_step.py's models under DistributedDataParallel over Gloo, whose ranks share the batch and the device.

    python torch_ddp.py cuda|cpu RANKS MODEL f32|mixed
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


def be_rank(rank, ranks, device, name, is_mixed, meeting):
    torch.set_num_threads(max(1, torch.get_num_threads() // ranks))
    dist.init_process_group("gloo", init_method=meeting, rank=rank, world_size=ranks, timeout=timedelta(seconds=60))
    layers, whole, classes = MODELS[name]()
    batch = whole.chunk(ranks)[rank]
    if device == "cuda":
        batch = batch.pin_memory()
    labels = torch.randint(classes, (len(batch),), device=device)
    module = nn.Sequential(*layers).to(device)
    if is_mixed and batch.dim() == 4:
        module = module.to(memory_format=torch.channels_last)
    model = nn.parallel.DistributedDataParallel(module, gradient_as_bucket_view=True)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9)

    def run(steps):
        began = time.perf_counter()
        for _ in range(steps):
            optimizer.zero_grad()
            with torch.autocast(device, torch.float16, enabled=is_mixed):
                cost = nn.functional.cross_entropy(model(batch.to(device, non_blocking=True)), labels)
            cost.backward()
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
        arguments = (count, sys.argv[1], sys.argv[3], sys.argv[4] == "mixed", (Path(folder) / "meeting").as_uri())
        torch.multiprocessing.spawn(be_rank, arguments, count)
