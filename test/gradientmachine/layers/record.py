"""Records the values and gradients of PyTorch's layers, and of whole models: python record.py writes recorded.json."""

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


def listed(x):
    return [float(f"{value:.8g}") for value in x.flatten().tolist()]


def case(options, function, *shapes):
    inputs = [wave([ROWS, *shape], 1 + i).requires_grad_() for i, shape in enumerate(shapes)]
    named = dict(function.named_parameters()) if isinstance(function, nn.Module) else {}
    for name, parameter in named.items():
        parameter.data = wave(parameter.shape, len(name) + 10)
    output = function(*inputs)
    (output * wave(output.shape, 0.5)).sum().backward()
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


class Gated(nn.Module):
    def __init__(self, features, size, gate, bias):
        super().__init__()
        self.gate = gate
        self.gate_proj, self.up_proj = nn.Linear(features, size, bias), nn.Linear(features, size, bias)
        self.down_proj = nn.Linear(size, features, bias)

    def forward(self, x):
        return self.down_proj(self.gate(self.gate_proj(x)) * self.up_proj(x))


ACTIVATIONS = {
    "linear": lambda x: x,
    "brelu": lambda x: F.hardtanh(x, 0, 24),
    "leakyRelu": F.leaky_relu,
    "softrelu": F.softplus,
    "elu": F.elu,
    "gelu": F.gelu,
    "geluTanh": lambda x: F.gelu(x, approximate="tanh"),
    "silu": F.silu,
    "hardswish": F.hardswish,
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
    case({"type": "rmsNorm", "epsilon": 0.25}, nn.RMSNorm(19, 0.25), [19]),
    case({"type": "gatedFeedForward", "size": 5}, Gated(3, 5, F.silu, False), [3]),
    case({"type": "gatedFeedForward", "size": 2, "gate": "gelu", "bias": True}, Gated(3, 2, F.gelu, True), [3]),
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
    case({"type": "multiply"}, lambda gate, x: gate[..., None, None] * x, [3], [3, 2, 3]),
    case({"type": "multiply"}, lambda x, a, b: x * a * b, [3, 2, 2], [3, 1, 1], [1, 2, 2]),
    case({"type": "multiply"}, lambda a, w, b: a * w[..., None] * b, [2, 1], [1], [1, 3]),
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


class Scale(nn.Module):
    """Gives an input parameters, through which a cost's gradient shows."""

    def __init__(self, size):
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.empty(size)), nn.Parameter(torch.empty(size))

    def forward(self, x):
        return x * self.weight + self.bias


def dense(size, lengths=None):
    """An input's declaration, and a function from its name to its rows."""
    spec = {"type": "dense", "shape": [size], **({"lengths": lengths} if lengths else {})}
    return spec, lambda name: wave([sum(lengths), size], key(name)).split(lengths) if lengths else wave([3, size], key(name))


def given(rows, **spec):
    dtype = torch.float64 if spec["type"] == "dense" else torch.int64
    tensors = [torch.tensor(row, dtype=dtype) for row in rows]
    return {**spec, "rows": rows}, lambda _: tensors if spec.get("sequence") else torch.stack(tensors)


def key(name):
    return sum(name.encode()) % 97


def model(title, job, modules, function, **inputs):
    """A model of three rows. `function` gives its cost and, if that is worth recording, its last layer's output."""
    named = {f"{layer}.{name}": x for layer, module in modules.items() for name, x in module.named_parameters()}
    for name, parameter in named.items():
        parameter.data = wave(parameter.shape, key(name)) / 2
    cost, output = function(*modules.values(), **{name: rows(name) for name, (_, rows) in inputs.items()})
    cost.backward()
    return {
        "title": title,
        "inputs": {name: spec for name, (spec, _) in inputs.items()},
        "job": job,
        "cost": listed(cost)[0],
        **({} if output is None else {"output": listed(output)}),
        "gradients": {name: listed(x.grad) for name, x in named.items()},
    }


LENGTHS = [3, 1, 4]


def network(title, job, modules, function, size, lengths=LENGTHS, **inputs):
    """`function` sees one row at a time, so PyTorch needs neither padding nor masks."""

    def whole(*modules, label, **values):
        output = torch.cat([function(*modules, **{name: x[row] for name, x in values.items()}).view(-1, size) for row in range(3)])
        return F.mse_loss(output, torch.cat(label) if lengths else label), output

    return model(title, {**job, "cost": "squaredError"}, modules, whole, label=dense(size, lengths), **inputs)


def layer(options, module, function, size, lengths=LENGTHS, **inputs):
    job = {"layers": {"a": {**options, "input": list(inputs)}}}
    return network(json.dumps(options), job, {"a": module}, function, size, lengths, **inputs)


def self_attention(heads, causal=False, bias=True):
    options = {"type": "selfAttention", "heads": heads, "causal": causal, "bias": bias}
    attend = lambda a, x: a(x, x, x, attn_mask=later(x) if causal else None)[0]
    return layer(options, nn.MultiheadAttention(4, heads, bias=bias), attend, 4, x=dense(4, LENGTHS))


def later(x):
    return nn.Transformer.generate_square_subsequent_mask(len(x), dtype=x.dtype)


class OwnAttention(nn.Module):
    """What own-attention.ts defines. A pair of features is a complex number, which its position turns."""

    def __init__(self, heads, causal):
        super().__init__()
        self.heads, self.causal = heads, causal
        self.query, self.key, self.value = (nn.Parameter(torch.empty(8, 8)) for _ in range(3))
        self.bias = nn.Parameter(torch.empty(heads, 3))

    def forward(self, x):
        q, k, v = ((x @ weight).view(len(x), self.heads, -1).transpose(0, 1) for weight in (self.query, self.key, self.value))
        places, half = torch.arange(len(x)), q.shape[-1] // 2
        turns = torch.exp(1j * places[:, None] * 100.0 ** (-torch.arange(half) / half))
        q, k = (torch.view_as_real(torch.complex(*y.chunk(2, -1)) * turns).flatten(2) for y in (q, k))
        bias = self.bias[:, (places[:, None] - places).abs().clamp(max=2)]
        return F.scaled_dot_product_attention(q, k, v, bias + later(x) if self.causal else bias).transpose(0, 1).flatten(1)


def own_attention(**options):
    job = {"layers": {"before": {"type": "scaleShift", "input": "x", "perChannel": True}, "own": {"type": "ownAttention", **options}}}
    modules, lengths = {"before": Scale(8), "own": OwnAttention(**options)}, [6, 1, 4]
    return network(f"a user's attention, {json.dumps(options)}", job, modules, lambda before, own, x: own(before(x)), 8, lengths, x=dense(8, lengths))


def cross_attention(lengths):
    attend = lambda a, x, y: a(x.view(-1, 4), y, y)[0]
    inputs = {"x": dense(4, lengths), "y": dense(4, [2, 5, 1])}
    case = layer({"type": "crossAttention", "heads": 2}, nn.MultiheadAttention(4, 2), attend, 4, lengths, **inputs)
    return {**case, "title": f"crossAttention of {'tokens' if lengths else 'rows'}"}


def sweep(name, kind, **rest):
    size = 4 if rest.get("bidirectional") else 2
    return layer({"type": name, "size": 2, **rest}, kind(3, 2, **rest), lambda a, x: a(x)[0], size, x=dense(3, LENGTHS))


def cell(name, kind, **rest):
    return layer({"type": name, **rest}, kind(3, 2, **rest), lambda a, x, h: a(x, h), 2, None, x=dense(3), h=dense(2))


ENCODER = {
    "norm1": {"type": "layerNorm"},
    "self_attn": {"type": "selfAttention", "heads": "$heads", "causal": True},
    "attended": {"type": "add", "input": ["input", "self_attn"]},
    "norm2": {"type": "layerNorm"},
    "linear1": {"type": "fc", "size": 3, "activation": "gelu"},
    "linear2": {"type": "fc", "size": 4},
    "sum": {"type": "add", "input": ["attended", "linear2"]},
}


def transform(embed, places, stack, words):
    x = embed(words) + places.weight[: len(words)]
    for block in stack:
        x = block(x, later(x))
    return x


def cost(options, size, function, lengths=None, **inputs):
    def whole(out, x, **values):
        return function([out(row) for row in x] if lengths else out(x), **values), None

    costs = [{"label": "label", **one} for one in (options if isinstance(options, list) else [options])]
    job = {"layers": {"out": {"type": "scaleShift", "input": "x", "perChannel": True}}, "cost": costs}
    title = json.dumps(options) + (f" on {lengths} tokens" if lengths else "")
    return model(title, job, {"out": Scale(size)}, whole, x=dense(size, lengths), **inputs)


def weighted(losses, weights):
    return (losses.view(len(weights), -1).mean(1) * weights.flatten()).sum() / weights.sum()


def weighted_tokens(y, label, w):
    y, w, label = torch.cat(y), w.flatten().repeat_interleave(torch.tensor(LENGTHS)), torch.cat(label)
    return weighted(F.cross_entropy(y, label, reduction="none"), w * BY_CLASS[label])


def ctc(y, label, reduction="mean"):
    frames, lengths = (torch.tensor([len(row) for row in rows]) for rows in (y, label))
    return F.ctc_loss(nn.utils.rnn.pad_sequence(y).log_softmax(2), torch.cat(label) + 1, frames, lengths, reduction=reduction)


BY_CLASS = torch.tensor([0.5, 2, 3.0])
CLASS = given([2, 0, 1], type="class", classes=3)
BINARY = given([1, 0, 1], type="class", classes=2)
TAGS = given([[2, 0, 0], [1], [1, 2, 1, 0]], type="class", classes=3, sequence=True)
MARKS = given([[1, 0, 0.25], [0, 0, 0], [1, 1, 0]], type="dense", shape=[3])
WEIGHTS = given([[0.5], [3], [1.25]], type="dense", shape=[1])
# A mask holds 1 more than each class, and 0 where it is ignored. The second row has nothing else.
MASK = given([[[[1, 3, 0], [2, 2, 3]]], [[[0, 0, 0], [0, 0, 0]]], [[[3, 0, 0], [1, 0, 2]]]], type="dense", shape=[1, 2, 3], maskClasses=["a", "b", "c"])
BINARY_MASK = given([[[[1, 2, 0], [2, 2, 1]]]] * 3, type="dense", shape=[1, 2, 3], maskClasses=["a", "b"])


def segmentation(options, filters, function, label=MASK, **inputs):
    job = {"layers": {"out": {"type": "conv", "input": "x", "filters": filters, "size": 1}}, "cost": {"label": "label", **options}}
    whole = lambda out, x, label, **values: (function(out(x), label[:, 0].long() - 1, **values), None)
    x = given(wave([3, 2, 2, 3], 3).round(decimals=2).tolist(), type="dense", shape=[2, 2, 3])
    return model(json.dumps(options) + " on a mask", job, {"out": nn.Conv2d(2, filters, 1)}, whole, x=x, label=label, **inputs)


def weighted_pixels(y, label, w):
    losses = F.cross_entropy(y, label, BY_CLASS, ignore_index=-1, reduction="none")
    return (losses * w[..., None]).sum() / (BY_CLASS[label] * (label >= 0) * w[..., None]).sum()


spelling = lambda *rows: given(list(rows), type="class", classes=3, sequence=True)
logistic = F.binary_cross_entropy_with_logits

MODELS = [
    self_attention(1, bias=False),
    self_attention(2),
    self_attention(2, causal=True),
    cross_attention(LENGTHS),
    cross_attention(None),
    layer({"type": "layerNorm"}, nn.LayerNorm(3), lambda a, x: a(x), 3, x=dense(3, LENGTHS)),
    layer({"type": "conv1d", "filters": 2, "size": 2, "dilation": 3}, nn.Conv1d(3, 2, 2, dilation=3), lambda a, x: a(F.pad(x.T, (1, 2))).T.contiguous(), 2, x=dense(3, LENGTHS)),
    sweep("rnn", nn.RNN, nonlinearity="relu"),
    sweep("lstm", nn.LSTM, bidirectional=True),
    sweep("gru", nn.GRU, bias=False),
    cell("rnnStep", nn.RNNCell),
    cell("gruStep", nn.GRUCell),
    network(
        "lstmStep, with its cell",
        {"layers": {"a": {"type": "lstmStep", "input": ["x", "h", "c"]}, "both": {"type": "concat", "input": ["a", "a.cell"]}}},
        {"a": nn.LSTMCell(3, 2)},
        lambda a, x, h, c: torch.cat(a(x, (h, c))),
        4, None, x=dense(3), h=dense(2), c=dense(2),
    ),
    network(
        "a transformer of two blocks",
        {
            "blocks": {"encoder": {"layers": ENCODER}},
            "layers": {
                "embed": {"type": "embedding", "input": "words", "size": 4},
                "places": {"type": "positions", "learned": 4},
                "stack": {"type": "block", "block": "encoder", "with": {"heads": 2}, "repeat": 2},
            },
        },
        {
            "embed": nn.Embedding(3, 4),
            "places": nn.Embedding(4, 4),
            "stack": nn.ModuleList(nn.TransformerEncoderLayer(4, 2, 3, 0, "gelu", norm_first=True) for _ in range(2)),
        },
        transform,
        4, words=TAGS,
    ),
    cost({"type": "crossEntropy"}, 3, lambda y, label: F.cross_entropy(y, label), label=CLASS),
    cost({"type": "crossEntropy", "classWeights": BY_CLASS.tolist()}, 3, lambda y, label: F.cross_entropy(y, label, BY_CLASS), label=CLASS),
    cost({"type": "crossEntropy"}, 3, lambda y, label: F.cross_entropy(torch.cat(y), torch.cat(label)), LENGTHS, label=TAGS),
    cost({"type": "crossEntropy", "classWeights": BY_CLASS.tolist(), "rowWeight": "w"}, 3, weighted_tokens, LENGTHS, label=TAGS, w=WEIGHTS),
    cost({"type": "logistic"}, 1, lambda y, label: logistic(y[:, 0], label.double()), label=BINARY),
    cost({"type": "logistic", "classWeights": [0.5, 2]}, 1, lambda y, label: F.cross_entropy(F.pad(y, (1, 0)), label, BY_CLASS[:2]), label=BINARY),
    cost({"type": "multiLabel", "rowWeight": "w"}, 3, lambda y, label, w: weighted(logistic(y, label, reduction="none"), w), label=MARKS, w=WEIGHTS),
    cost({"type": "huber", "delta": 1.5}, 5, lambda y, label: F.huber_loss(y, label, delta=1.5), label=dense(5)),
    cost({"type": "smoothL1", "beta": 1.5}, 5, lambda y, label: F.smooth_l1_loss(y, label, beta=1.5), label=dense(5)),
    cost({"type": "smoothL1", "beta": 0}, 2, lambda y, label: F.l1_loss(torch.cat(y), torch.cat(label)), LENGTHS, label=dense(2, LENGTHS)),
    cost(
        [
            {"type": "squaredError", "label": "target", "weight": 0.25},
            {"type": "crossEntropy", "classWeights": BY_CLASS.tolist(), "weight": 3},
            {"type": "multiLabel", "label": "marks", "rowWeight": "w"},
        ],
        3,
        lambda y, target, label, marks, w: F.mse_loss(y, target) / 4 + 3 * F.cross_entropy(y, label, BY_CLASS) + weighted(logistic(y, marks, reduction="none"), w),
        target=dense(3), label=CLASS, marks=MARKS, w=WEIGHTS,
    ),
    own_attention(heads=2, causal=True),
    own_attention(heads=1, causal=False),
    segmentation({"type": "crossEntropy"}, 3, nn.CrossEntropyLoss(ignore_index=-1)),
    segmentation({"type": "crossEntropy", "classWeights": BY_CLASS.tolist()}, 3, nn.CrossEntropyLoss(BY_CLASS, ignore_index=-1)),
    segmentation({"type": "crossEntropy", "labelSmoothing": 0.2}, 3, nn.CrossEntropyLoss(ignore_index=-1, label_smoothing=0.2)),
    segmentation({"type": "crossEntropy", "classWeights": BY_CLASS.tolist(), "rowWeight": "w"}, 3, weighted_pixels, w=WEIGHTS),
    segmentation({"type": "logistic"}, 1, lambda y, label: logistic(y[:, 0][label >= 0], label[label >= 0].double()), BINARY_MASK),
    cost({"type": "ctc"}, 4, ctc, [11, 2, 7], label=spelling([0, 1, 1, 2, 0], [2], [1, 1, 1])),
    # Each row has just enough frames, so only one alignment.
    cost({"type": "ctc"}, 4, ctc, [1, 5, 3], label=spelling([1], [0, 0, 0], [2, 0, 2])),
    cost(
        {"type": "ctc", "rowWeight": "w"},
        4,
        lambda y, label, w: weighted(ctc(y, label, "none") / torch.tensor([2, 1, 3]), w),
        [4, 6, 5], label=spelling([0, 0], [2], [1, 0, 1]), w=WEIGHTS,
    ),
]

(Path(__file__).parent / "recorded.json").write_text(json.dumps({"layers": CASES, "models": MODELS}) + "\n")
