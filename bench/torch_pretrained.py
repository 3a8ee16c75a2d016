"""transformers' and PEFT's side of pretrained.mjs, and the checkpoints that both sides load.

    python torch_pretrained.py cuda|cpu save FOLDER SIZES
    python torch_pretrained.py cuda|cpu bert|lora|generate FOLDER SIZES eager|autocast

SIZES is JSON. `save` writes FOLDER/bert and FOLDER/llama, with random weights. The others print one JSON line.
`eager` is f32 throughout. `autocast` is bf16 autocast, and holds the Llama's frozen weights in bf16.
A step is: copy the batch from the host, forward, backward, clip the gradient, and AdamW.
"""
import json
import sys
import time
from pathlib import Path

import peft
import tokenizers
import torch
import transformers

from torch_step import median_ms, raise_clock


def save(folder, sizes, device):
    """The word wN is the token N, so a text has as many tokens as words."""
    torch.manual_seed(0)
    bert = transformers.BertForSequenceClassification(transformers.BertConfig(**sizes["bert"]["config"]))
    config = transformers.LlamaConfig(**sizes["lora"]["config"], bos_token_id=None, eos_token_id=0)
    with torch.device(device):
        llama = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    for name, model in [("bert", bert), ("llama", llama)]:
        model.save_pretrained(folder / name)
        words = {f"w{number}": number for number in range(model.config.vocab_size)}
        tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece(words, unk_token="w1"))
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
        tokenizer.save(str(folder / name / "tokenizer.json"))


def load_llama(folder, mode):
    dtype = torch.bfloat16 if mode == "autocast" else torch.float32
    return transformers.AutoModelForCausalLM.from_pretrained(folder / "llama", dtype=dtype)


def training_step(case, folder, size, device, mode):
    ids = torch.randint(2, size["config"]["vocab_size"], (size["rows"], size["tokens"]))
    if case == "bert":
        model = transformers.AutoModelForSequenceClassification.from_pretrained(folder / "bert")
        labels = torch.randint(2, (size["rows"],))
    else:
        model = load_llama(folder, mode)
        model.config.use_cache = False
        lora = peft.LoraConfig(task_type="CAUSAL_LM", r=size["rank"], lora_alpha=2 * size["rank"])
        model, labels = peft.get_peft_model(model, lora), ids
    model.to(device).train()
    trained = [tensor for tensor in model.parameters() if tensor.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=3e-5, fused=True)

    def step():
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16, enabled=mode == "autocast"):
            loss = model(input_ids=ids.to(device), labels=labels.to(device)).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1)
        optimizer.step()

    return step, {"weights": sum(tensor.numel() for tensor in trained)}


def generation(folder, size, device, mode):
    model = load_llama(folder, mode).to(device).eval()
    prompt = torch.arange(2, 2 + size["prompt"])[None]

    def step():
        ids = prompt.to(device)
        options = {"max_new_tokens": size["tokens"], "do_sample": False, "pad_token_id": 0}
        return model.generate(ids, attention_mask=torch.ones_like(ids), **options).shape[1] - size["prompt"]

    return step, {"tokens": step()}


def measure(case, folder, size, device, mode):
    cuda = device == "cuda"
    if cuda:
        raise_clock()
    if case == "generate":
        step, figures = generation(folder, size, device, mode)
    else:
        step, figures = training_step(case, folder, size, device, mode)

    def run(steps):
        start = time.perf_counter()
        for _ in range(steps):
            step()
        if cuda:
            torch.cuda.synchronize()
        return (time.perf_counter() - start) * 1000 / steps

    figures["msPerStep"] = median_ms(run, 500)
    if cuda:
        torch.cuda.reset_peak_memory_stats()
        run(2)
        figures["peakBytes"] = torch.cuda.max_memory_allocated()
    return figures


if __name__ == "__main__":
    device, case, folder, sizes, *mode = sys.argv[1:]
    if case == "save":
        save(Path(folder), json.loads(sizes), device)
        print(json.dumps({"transformers": transformers.__version__, "peft": peft.__version__}))
    else:
        print(json.dumps(measure(case, Path(folder), json.loads(sizes)[case], device, *mode)))
