"""Loads scull's exports with the real libraries, and prints what they give.

    python load.py CASES.json

A case has a `folder`, its `rows`, and for an adapter the `base` folder.
"""

import json
import sys
from pathlib import Path

import torch
import transformers as hf
from peft import PeftModel, get_peft_model_state_dict
from PIL import Image
from safetensors.torch import load_file
from sentence_transformers import SentenceTransformer
from sentence_transformers import models as stages


def load(folder, base):
    """Returns the model, and the names of the tensors that its file lacks or has too."""
    config = hf.AutoConfig.from_pretrained(folder)
    kind = getattr(hf, config.architectures[0])
    if not base:
        model, info = kind.from_pretrained(folder, output_loading_info=True)
        return model, sorted(map(str, [*info["missing_keys"], *info["unexpected_keys"], *info["mismatched_keys"]]))
    options = dict(config=config, ignore_mismatched_sizes=True) if "Classification" in kind.__name__ else {}
    model = PeftModel.from_pretrained(kind.from_pretrained(base, dtype=torch.float32, **options), folder)
    expected = get_peft_model_state_dict(model, save_embedding_layers=False)
    return model, sorted(set(expected) ^ set(load_file(Path(folder) / "adapter_model.safetensors")))


def read(folder):
    return json.loads((Path(folder) / "config.json").read_text(encoding="utf8"))


def outputs(model, folder, rows):
    config = model.config
    if "image" in rows[0]:
        photos = [Image.open(row["image"]).convert("RGB") for row in rows]
        result = model(**hf.AutoImageProcessor.from_pretrained(folder, use_fast=False)(photos, return_tensors="pt"))
        return result.logits.softmax(1) if "logits" in result else result.last_hidden_state[:, 0]
    texts = [row["text"] for row in rows]
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    architecture = read(folder)["architectures"][0]
    if architecture.endswith(("CausalLM", "LMHeadModel")):
        return torch.cat([model(input_ids=torch.tensor([ids])).logits[0, :-1] for ids in tokenizer(texts).input_ids])
    batch = tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
    if architecture.endswith("Classification"):
        logits = model(**batch).logits
        problems = dict(regression=logits, multi_label_classification=logits.sigmoid())
        return problems.get(config.problem_type, logits.softmax(1))
    if not isinstance(model, PeftModel):
        return SentenceTransformer(folder, device="cpu").encode(texts, convert_to_tensor=True)
    features = dict(token_embeddings=model(**batch).last_hidden_state, attention_mask=batch.attention_mask)
    pooling = stages.Pooling.load(str(Path(folder) / "1_Pooling"))
    return stages.Normalize()(pooling(features))["sentence_embedding"]


hf.logging.set_verbosity_error()
torch.set_grad_enabled(False)
results = {}
for name, case in json.loads(Path(sys.argv[1]).read_text(encoding="utf8")).items():
    folder, rows = case["folder"], case["rows"]
    model, odd_keys = load(folder, case.get("base"))
    result = dict(oddKeys=odd_keys, classes=list(model.config.id2label.values()), outputs=outputs(model.eval(), folder, rows).flatten().tolist())
    if isinstance(model, PeftModel):
        for tensor_name, tensor in model.named_parameters():
            if "lora_B" in tensor_name:
                tensor.zero_()
        result["withoutAdapters"] = outputs(model, folder, rows).flatten().tolist()
    results[name] = result
print(json.dumps(results))
