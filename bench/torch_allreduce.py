"""Times Gloo's all-reduce as collectives.mjs times ours: python torch_allreduce.py RANKS BYTES,..."""
import json
import sys
import tempfile
import time
from pathlib import Path

import torch
import torch.distributed as dist


def be_rank(rank, ranks, sizes, meeting):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=meeting, rank=rank, world_size=ranks)
    for size in sizes:
        data = torch.zeros(size // 4)
        times = torch.zeros(2 * min(1000, max(9, 2**26 // size)), dtype=torch.float64)
        for i in range(len(times)):
            dist.barrier()
            began = time.perf_counter()
            dist.all_reduce(data)
            times[i] = 1000 * (time.perf_counter() - began)
        dist.all_reduce(times, dist.ReduceOp.MAX)
        ms = times[len(times) // 2 :].median().item()
        if rank == 0:
            print(json.dumps({"bytes": size, "ms": ms, "busbw": size / ms / 1e6 * 2 * (ranks - 1) / ranks}), flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    count, wanted = int(sys.argv[1]), [int(size) for size in sys.argv[2].split(",")]
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(be_rank, (count, wanted, (Path(folder) / "meeting").as_uri()), count)
