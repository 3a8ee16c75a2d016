"""Records the values and gradients of PyTorch's layers: python record.py writes recorded.json."""

import json
import math
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional as F

torch.set_default_dtype(torch.float64)
ROWS = 2


def wave(shape, key):
    """The same values as `wave` in support.ts."""
    i = torch.arange(math.prod(shape)) + 1.0
    return (2 * torch.sin(i * i * 0.37 + i * key)).float().double().reshape(shape)


def case(options, function, *shapes):
    inputs = [wave([ROWS, *shape], 1 + i).requires_grad_() for i, shape in enumerate(shapes)]
    named = dict(function.named_parameters()) if isinstance(function, nn.Module) else {}
    for name, parameter in named.items():
        parameter.data = wave(parameter.shape, len(name) + 10)
    output = function(*inputs)
    (output * wave(output.shape, 0.5)).sum().backward()
    listed = lambda x: [float(f"{value:.8g}") for value in x.flatten().tolist()]
    return {
        "options": options,
        "inputs": shapes,
        "output": output.shape[1:],
        "parameters": {name: parameter.shape for name, parameter in named.items()},
        "values": [listed(output), *(listed(x.grad) for x in [*inputs, *named.values()])],
    }


def conv(shape, filters, size, **rest):
    return case({"type": "conv", "filters": filters, "size": size, **rest}, nn.Conv2d(shape[0], filters, size, **rest), shape)


def conv_transpose(shape, filters, size, extra=0, **rest):
    options = {"type": "convTranspose", "filters": filters, "size": size, "outputPadding": extra, **rest}
    return case(options, nn.ConvTranspose2d(shape[0], filters, size, output_padding=extra, **rest), shape)


def pools(shape, size, **rest):
    kinds = {"maxPool": nn.MaxPool2d, "avgPool": nn.AvgPool2d}
    return [case({"type": name, "size": size, "ceil": True, **rest}, kind(size, ceil_mode=True, **rest), shape) for name, kind in kinds.items()]


def resize(shape, size, align):
    options = {"type": "bilinearResize", "size": size, "alignCorners": align}
    return case(options, nn.Upsample(size, mode="bilinear", align_corners=align), shape)


def pyramid(pool, levels):
    return lambda x: torch.cat([pool(x, 2**level).flatten(1) for level in range(levels)], 1)


class ChannelNorm(nn.LayerNorm):
    def forward(self, x):
        return super().forward(x.movedim(1, -1)).movedim(-1, 1)


ACTIVATIONS = {
    "linear": lambda x: x,
    "brelu": lambda x: F.hardtanh(x, 0, 24),
    "leakyRelu": F.leaky_relu,
    "softrelu": F.softplus,
    "elu": F.elu,
    "gelu": F.gelu,
    "silu": F.silu,
    "abs": torch.abs,
    "square": torch.square,
    "exponential": torch.exp,
}

CASES = [
    *(
        case({"type": "slopeIntercept", "slope": slope, "intercept": 0.25, "activation": name}, lambda x: f(slope * x + 0.25), [7])
        for name, f in ACTIVATIONS.items()
        for slope in [20 if name == "brelu" else 3]
    ),
    conv([2, 5, 6], 3, (2, 3), dilation=(3, 2), padding=(1, 2)),
    conv([1, 7, 6], 2, (3, 2), dilation=(2, 1), stride=(2, 3), padding=(3, 1), bias=False),
    conv([4, 3, 4], 6, (2, 3), groups=2, stride=(1, 2), padding=1),
    conv([6, 4, 3], 3, 2, groups=3, dilation=2, stride=3, padding=1),
    conv([3, 4, 3], 3, 3, groups=3, padding=1),
    conv([2, 5, 4], 6, (3, 2), groups=2, stride=2, dilation=(1, 2), padding=(1, 0)),
    conv_transpose([2, 2, 3], 3, 3),
    conv_transpose([3, 3, 2], 1, (4, 3), stride=2, padding=1, extra=(0, 1), bias=False),
    conv_transpose([1, 3, 2], 2, (1, 2), stride=(2, 3), padding=(2, 0), extra=(1, 2)),
    conv_transpose([4, 2, 2], 6, 2, stride=(2, 1), dilation=(3, 2), groups=2, padding=1, extra=(1, 0)),
    conv_transpose([2, 2, 2], 2, 3, stride=2, groups=2),
    *pools([2, 6, 5], 3, stride=2, padding=1),
    *pools([1, 5, 7], (2, 3), padding=1),  # The window that would start in the padding is dropped.
    *pools([1, 2, 8], (3, 2), stride=(2, 5)),  # The only window overhangs.
    case({"type": "globalPool", "mode": "max"}, lambda x: F.adaptive_max_pool2d(x, 1).flatten(1), [3, 5, 4]),
    case({"type": "globalPool", "mode": "mean"}, lambda x: F.adaptive_avg_pool2d(x, 1).flatten(1), [3, 1, 4]),
    case({"type": "spp", "levels": 3}, pyramid(F.adaptive_max_pool2d, 3), [2, 5, 3]),
    case({"type": "spp", "levels": 3, "mode": "mean"}, pyramid(F.adaptive_avg_pool2d, 3), [2, 4, 7]),
    *(resize([2, 3, 5], (7, 2), align) for align in [False, True]),
    *(resize([1, 4, 1], (1, 3), align) for align in [False, True]),
    case({"type": "pad", "channels": [0, 1], "height": 1, "width": [2, 0], "value": 0.5}, lambda x: F.pad(x, (2, 0, 1, 1, 0, 1), value=0.5), [2, 1, 2]),
    case({"type": "crop", "size": [2, 3]}, lambda x: x[..., 1:3, 0:3], [2, 5, 4]),
    case({"type": "crop", "size": 2, "offset": [0, 2]}, lambda x: x[..., 0:2, 2:4], [2, 3, 4]),
    case({"type": "localResponseNorm", "size": 5}, nn.LocalResponseNorm(5), [3, 2, 2]),
    case({"type": "localResponseNorm", "size": 4, "alpha": 0.7, "beta": 1.5, "k": 2}, nn.LocalResponseNorm(4, 0.7, 1.5, 2), [7, 1, 2]),
    case({"type": "layerNorm"}, nn.LayerNorm(19), [19]),
    case({"type": "layerNorm", "epsilon": 0.5, "bias": False}, ChannelNorm(3, 0.5, bias=False), [3, 2, 2]),
    case({"type": "rowL2Norm"}, lambda x: F.normalize(x.flatten(1)).view_as(x), [3, 2, 3]),
    case({"type": "prelu"}, nn.PReLU(), [5]),
    case({"type": "prelu", "perChannel": True}, nn.PReLU(3), [3, 2, 2]),
    case({"type": "tensor", "size": 3}, nn.Bilinear(2, 5, 3), [2], [5]),
    case({"type": "maxout", "pieces": 3}, lambda x: x.unflatten(1, (2, 3)).amax(2), [6, 1, 2]),
    case({"type": "cosSim", "scale": 5}, lambda a, b: 5 * F.cosine_similarity(a, b)[:, None], [17], [17]),
    case({"type": "cosSim", "size": 2}, lambda a, b: F.cosine_similarity(a[:, None], b, 2), [3], [2, 3]),
    case({"type": "l2Distance"}, nn.PairwiseDistance(eps=0, keepdim=True), [5], [5]),
    case({"type": "dotProd"}, lambda a, b: torch.linalg.vecdot(a, b)[:, None], [5], [5]),
    case({"type": "outProd"}, lambda a, b: torch.vmap(torch.outer)(a, b).flatten(1), [2], [3]),
    case({"type": "interpolation"}, lambda w, a, b: torch.lerp(b, a, w[..., None]), [1], [2, 3], [2, 3]),
    case({"type": "multiply"}, lambda a, b, c: a * b * c, [3], [3], [3]),
    case({"type": "clip", "min": -1, "max": 0.5}, lambda x: x.clamp(-1, 0.5), [7]),
    case({"type": "clip", "max": 0.5}, lambda x: x.clamp(max=0.5), [7]),
    case({"type": "concat", "flatten": False}, lambda a, b: torch.cat([a, b], 1), [1, 2, 3], [2, 2, 3]),
    case({"type": "slice", "start": 1, "size": 2}, lambda x: x[:, 1:3], [4, 2, 2]),
    case({"type": "slice", "start": 3}, lambda x: x[:, 3:], [5]),
    case({"type": "repeat", "times": 2}, lambda x: x.repeat(1, 2, 1, 1), [3, 1, 2]),
    case({"type": "repeat", "times": 3, "each": True}, lambda x: x.repeat_interleave(3, 1), [2]),
    case({"type": "reshape", "shape": [2, 3, 2]}, lambda x: x.reshape(-1, 2, 3, 2), [12]),
    case({"type": "reshape", "shape": [4, 3]}, lambda x: x.reshape(-1, 4, 3), [3, 2, 2]),
    case({"type": "transpose"}, lambda x: x.mT, [2, 3]),
    case({"type": "transpose"}, lambda x: x.mT, [2, 3, 4]),
]

(Path(__file__).parent / "recorded.json").write_text(json.dumps(CASES) + "\n")
