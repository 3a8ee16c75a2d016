"""PyTorch's side of pytorch.slow.test.ts. It works in the current folder, and prints what it computes as JSON."""

import json

import numpy as np
import torch
import torchvision
from PIL import Image
from safetensors.torch import load_file, save_file
from torch import nn

torch.manual_seed(0)
torch.set_num_threads(1)
torch.set_grad_enabled(False)


class Both(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(2, 3, (3, 2)), nn.BatchNorm2d(3), nn.ReLU(), nn.Flatten())
        self.embed = nn.Embedding(7, 4)
        self.lstm = nn.LSTM(4, 3, bidirectional=True)
        self.gru = nn.GRU(6, 5)
        self.out = nn.Linear(3 * 2 * 4 + 5, 2)

    def forward(self, image, words):
        states, _ = self.gru(self.lstm(self.embed(words))[0])
        return self.out(torch.cat([self.features(image[None])[0], states[-1]]))


def outputs_of_our_model():
    model = Both().eval()
    model.load_state_dict(load_file("both/model.safetensors"))
    with open("rows.jsonl") as lines:
        rows = [json.loads(line) for line in lines]
    outputs = [model(torch.tensor(row["image"]).reshape(2, 4, 5), torch.tensor(row["words"])) for row in rows]
    return model, torch.cat(outputs).tolist()


def save_arrays(model):
    """Each tensor in another of NumPy's forms."""
    for i, (name, tensor) in enumerate(model.state_dict().items()):
        array = tensor.numpy().astype(["<f4", ">f4", "<f8", ">f8"][i % 4])
        with open(f"arrays/{name}.npy", "wb") as file:
            np.lib.format.write_array(file, np.asfortranarray(array) if array.ndim > 1 else array, (1 + i % 3, 0))


def logits_of_resnet():
    model = torchvision.models.resnet18().eval()
    for norm in (module for module in model.modules() if isinstance(module, nn.BatchNorm2d)):
        for tensor in norm.weight, norm.running_var:
            tensor.uniform_(0.5, 1.5)
        for tensor in norm.bias, norm.running_mean:
            tensor.normal_(0, 0.2)
    pixels = torch.randint(0, 256, (224, 224, 3), dtype=torch.uint8)
    Image.fromarray(pixels.numpy()).save("photo.png")
    normalize = torchvision.transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    image = normalize(pixels.permute(2, 0, 1) / 255)[None]
    logits = {}
    for name, dtype in {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}.items():
        save_file(model.to(dtype).state_dict(), f"resnet-{name}.safetensors")
        logits[name] = model.float()(image)[0].tolist()
    return logits


both, outputs = outputs_of_our_model()
save_arrays(both)
torch.save(both.state_dict(), "both.pt")
torch.save(both.state_dict(), "both-old.pth", _use_new_zipfile_serialization=False)
print(json.dumps({"outputs": outputs, "logits": logits_of_resnet()}))
