"""PyTorch's rate on a square matrix product: python torch_matmul.py [cuda|cpu] [SIDE]. One JSON line per precision."""
import json
import math
import statistics
import sys
import time

import torch

device, side = sys.argv[1], int(sys.argv[2])
torch.backends.cuda.matmul.allow_tf32 = False


def milliseconds(a, b, repeats):
    finish = torch.cuda.synchronize if device == "cuda" else lambda: None
    finish()
    began = time.perf_counter()
    for _ in range(repeats):
        a @ b
    finish()
    return (time.perf_counter() - began) * 1000 / repeats


for precision, dtype in [("f32", torch.float32), ("mixed", torch.float16)][: 2 if device == "cuda" else 1]:
    a, b = (torch.randn(side, side, device=device, dtype=dtype) for _ in range(2))
    warm = time.perf_counter() + 2
    while time.perf_counter() < warm:
        milliseconds(a, b, 2)
    repeats = math.ceil(30 / milliseconds(a, b, 2))
    median = statistics.median(milliseconds(a, b, repeats) for _ in range(5))
    print(json.dumps({"precision": precision, "teraflops": 2 * side**3 / median / 1e9}))
