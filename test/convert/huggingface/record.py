"""Saves a tiny checkpoint of each family, with every weight random, and records what transformers makes of it.

    python record.py FOLDER         the fixtures
    python record.py FOLDER SEED    the same families, with sizes and settings drawn from the seed, and their other heads

SCULL_TEST_CHECKPOINTS=FOLDER gives such a folder to the tests in place of the fixtures, and has them try every combination.
"""

import copy
import json
import random
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers as hf
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict
from PIL import Image
from safetensors.torch import save_file
from sentence_transformers import SentenceTransformer, models as stages
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

OUT = Path(sys.argv[1])
SEED = int(sys.argv[2]) if len(sys.argv) > 2 else None
DRAW = random.Random(SEED)

# Not in the order of the alphabet, which a reader that sorts them would give.
CLASSES = ["poor", "good", "fair"]
TEXTS = ["The tea was good.", "no", "A slow train, and the Café by the river was shut for 2 days!", "it rains in the hills"]
WORDS = "the a tea train river road bread was is good slow warm cold and not very in by hills rains shut open".split()
# 19 rows make five steps, of which the last is short.
ROWS, BATCH = 19, 4
# A key's bias has no gradient but rounding error, which Adam would scale up to whole steps under its usual epsilon.
ADAMW = dict(lr=2e-3, eps=1e-5, weight_decay=0.1)
NEW_TOKENS = 12
# A language model's log-probabilities are recorded for every this many ids.
ID_STRIDE = 23
# In version 5, the usual class resizes with torchvision, whose pixels are not quite Pillow's.
ImageProcessor = getattr(hf, "ViTImageProcessorPil", hf.ViTImageProcessor)


def pick(fixed, *others):
    """The fixtures' value, or under a seed any of these."""
    return fixed if SEED is None else DRAW.choice([fixed, *others])


def sentences(count, seed):
    draw = random.Random(seed)
    return [" ".join(draw.choices(WORDS, k=draw.randint(1, 6))) for _ in range(count)]


CORPUS = TEXTS + sentences(200, 0)


def word_pieces():
    tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=True)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    tokenizer.train_from_iterator(CORPUS, trainers.WordPieceTrainer(vocab_size=90, special_tokens=special))
    tokenizer.post_processor = processors.TemplateProcessing(
        single="[CLS] $A [SEP]", pair="[CLS] $A [SEP] $B:1 [SEP]:1", special_tokens=[("[CLS]", 2), ("[SEP]", 3)]
    )
    return hf.BertTokenizerFast(tokenizer_object=tokenizer)


def byte_pairs(special, has_start=False):
    """The first of the `special` tokens ends a text, and with `has_start` the second begins each."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    tokenizer.train_from_iterator(CORPUS, trainers.BpeTrainer(vocab_size=296, special_tokens=special, initial_alphabet=alphabet))
    if has_start:
        tokenizer.post_processor = processors.TemplateProcessing(single=f"{special[1]} $A", special_tokens=[(special[1], 1)])
    start = {"bos_token": special[1]} if has_start else {}
    names = ["input_ids", "attention_mask"]
    return hf.PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token=special[0], pad_token=special[0], model_input_names=names, **start)


def redraw(parameters):
    """Unit norms, zero biases and a zero B would hide mistakes. A norm's scale stays near 1, so that tokens still differ."""
    for name, parameter in parameters:
        is_scale = parameter.dim() == 1 and name.endswith("weight")
        parameter.data = torch.randn_like(parameter) * 0.3 + is_scale


def save(name, kind, config, preprocessor, dtype=torch.float32, **options):
    """Returns the folder, and the model as it loads from there in f32."""
    folder = OUT / name
    shutil.rmtree(folder, ignore_errors=True)
    model = kind(config)
    redraw(model.named_parameters())
    model.to(dtype).save_pretrained(folder, **options)
    preprocessor.save_pretrained(folder)
    (folder / "recorded").mkdir()
    return folder, kind.from_pretrained(folder, dtype=torch.float32).eval()


def storage(dtype, shard="1GB"):
    return dict(dtype=pick(dtype, torch.float32, torch.float16, torch.bfloat16), max_shard_size=pick(shard, "1GB", "5KB"))


def rounded(tensor):
    return tensor.detach().double().round(decimals=7).tolist()


def record(folder, **values):
    (folder / "recorded/values.json").write_text(json.dumps(values, ensure_ascii=False) + "\n", encoding="utf8")


def train(folder, model, rows, encode, targets, head=None):
    """Records the weights after five steps in full, and the adapters before and after five steps of LoRA."""

    def run(model):
        optimizer = torch.optim.AdamW([one for one in model.parameters() if one.requires_grad], **ADAMW)
        for first in range(0, ROWS, BATCH):
            optimizer.zero_grad()
            model(**encode(rows[first : first + BATCH])).loss.backward()
            optimizer.step()

    def write(name, tensors):
        save_file({key: value.detach().contiguous() for key, value in tensors.items()}, folder / f"recorded/{name}.safetensors")

    full = copy.deepcopy(model)
    run(full)
    # Version 5 has other names in memory than in its files.
    with tempfile.TemporaryDirectory() as scratch:
        full.save_pretrained(scratch)
        shutil.copy(Path(scratch) / "model.safetensors", folder / "recorded/full.safetensors")
    rank, alpha = pick(2, 1, 5), pick(3, 8)
    is_transposed = model.config.model_type == "gpt2"
    settings = LoraConfig(r=rank, lora_alpha=alpha, target_modules=targets, modules_to_save=head and [head], fan_in_fan_out=is_transposed)
    adapted = get_peft_model(copy.deepcopy(model), settings)
    redraw((name, one) for name, one in adapted.named_parameters() if "lora_" in name)
    write("lora-before", {name: one for name, one in get_peft_model_state_dict(adapted).items() if "lora_" in name})
    run(adapted)
    write("lora-after", get_peft_model_state_dict(adapted))
    adamw = dict(learningRate=ADAMW["lr"], epsilon=ADAMW["eps"], weightDecay=ADAMW["weight_decay"])
    return dict(rows=rows, batchSize=BATCH, adamw=adamw, lora=dict(rank=rank, alpha=alpha))


def encoder_settings():
    heads = pick(3, 1, 2, 5)
    return dict(
        hidden_size=heads * pick(4, 3, 8, 17),
        num_attention_heads=heads,
        num_hidden_layers=pick(2, 1, 3),
        intermediate_size=pick(20, 7, 65),
        hidden_act=pick("gelu", "gelu_new", "gelu_pytorch_tanh", "relu", "silu"),
        layer_norm_eps=pick(1e-12, 1e-2),
        hidden_dropout_prob=0.0,
        attention_probs_dropout_prob=0.0,
    )


def bert_config(tokenizer, **more):
    sizes = dict(vocab_size=len(tokenizer) + pick(0, 6), max_position_embeddings=pick(48, 61, 512), type_vocab_size=pick(2, 3))
    more["pad_token_id"] = pick(0, tokenizer.sep_token_id)
    return hf.BertConfig(**sizes, **encoder_settings(), **more)


def labels_of(rows):
    return torch.tensor([CLASSES.index(row["label"]) for row in rows])


def bert():
    tokenizer = word_pieces()
    config = bert_config(tokenizer, id2label=dict(enumerate(CLASSES)))
    folder, model = save("bert", hf.BertForSequenceClassification, config, tokenizer, **storage(torch.float32))
    tokenize = lambda *texts: tokenizer(*texts, padding=True, truncation=True, max_length=config.max_position_embeddings, return_tensors="pt")
    # The last is cut to the model's positions.
    texts = TEXTS + [" ".join(sentences(200, 4)[: config.max_position_embeddings // 3])]
    rows = [dict(text=text, label=CLASSES[len(text) % 3]) for text in sentences(ROWS, 1)]
    encode = lambda rows: dict(**tokenize([row["text"] for row in rows]), labels=labels_of(rows))
    record(
        folder,
        rows=[dict(text=text) for text in texts],
        ids=tokenizer(texts, truncation=True, max_length=config.max_position_embeddings).input_ids,
        logits=rounded(model(**tokenize(texts)).logits),
        pairs=[dict(text=text, second=second) for text, second in zip(TEXTS, TEXTS[::-1])],
        pairLogits=rounded(model(**tokenize(TEXTS, TEXTS[::-1])).logits),
        training=train(folder, model, rows, encode, ["query", "value"], "classifier"),
    )


def sentence_bert():
    tokenizer = word_pieces()
    folder, model = save("sentence-bert", hf.BertModel, bert_config(tokenizer), tokenizer)
    # The third text is longer than this.
    body = stages.Transformer(str(folder), max_seq_length=pick(16, 9))
    size = model.config.hidden_size
    pooling = stages.Pooling(size, pooling_mode=pick("mean", "cls", "max", "lasttoken"))
    whole = SentenceTransformer(modules=[body, pooling, *pick([stages.Normalize()], [])], device="cpu")
    whole.save(str(folder), create_model_card=False)
    vectors_of = lambda model: rounded(model.encode(TEXTS, convert_to_tensor=True))
    pooled_by = lambda **options: vectors_of(SentenceTransformer(modules=[body, stages.Pooling(size, **options)], device="cpu"))
    record(
        folder,
        rows=[dict(text=text) for text in TEXTS],
        vectors=vectors_of(SentenceTransformer(str(folder), device="cpu")),
        # With other pooling, and no Normalize.
        pooled=dict(
            {mode: pooled_by(pooling_mode=mode) for mode in ["mean", "cls", "max", "lasttoken"]},
            joined=pooled_by(pooling_mode_cls_token=True, pooling_mode_max_tokens=True, pooling_mode_mean_tokens=True),
        ),
    )


def language_model(name, kind, config, tokenizer, targets, stored):
    folder, model = save(name, kind, config, tokenizer, **stored)
    ids = tokenizer(TEXTS).input_ids

    def encode(rows):
        prompts = [tokenizer(row["prompt"]).input_ids for row in rows]
        endings = [tokenizer(row["completion"], add_special_tokens=False).input_ids + [tokenizer.eos_token_id] for row in rows]
        pad = lambda lists, value: torch.nn.utils.rnn.pad_sequence([torch.tensor(one) for one in lists], True, value)
        whole = [prompt + ending for prompt, ending in zip(prompts, endings)]
        labels = [[-100] * len(prompt) + ending for prompt, ending in zip(prompts, endings)]
        return dict(input_ids=pad(whole, 0), attention_mask=pad([[1] * len(one) for one in whole], 0), labels=pad(labels, -100))

    def greedy(prompt):
        start = torch.tensor([prompt])
        options = dict(attention_mask=torch.ones_like(start), do_sample=False, max_new_tokens=NEW_TOKENS, pad_token_id=0)
        return model.generate(start, **options)[0, len(prompt) :].tolist()

    rows = [dict(prompt=prompt, completion=" " + completion) for prompt, completion in zip(sentences(ROWS, 2), sentences(ROWS, 3))]
    generated = [greedy(one) for one in ids]
    record(
        folder,
        rows=[dict(text=text) for text in TEXTS],
        ids=ids,
        idStride=ID_STRIDE,
        # For each text and each of its tokens, of the token after.
        logProbabilities=[rounded(model(torch.tensor([one])).logits[0].log_softmax(1)[:, ::ID_STRIDE]) for one in ids],
        newTokens=NEW_TOKENS,
        greedy=generated,
        greedyTexts=tokenizer.batch_decode(generated, skip_special_tokens=True),
        training=train(folder, model, rows, encode, targets),
    )


def padding_of(tokenizer):
    """None, or a token that ends one of the texts, which a classifier then skips and the table does not train."""
    return pick(None, *(ids[-1] for ids in tokenizer(TEXTS).input_ids))


def gpt2():
    tokenizer = byte_pairs(["<|endoftext|>"])
    heads = pick(3, 1, 4)
    config = hf.GPT2Config(
        vocab_size=len(tokenizer) + pick(0, 5),
        n_embd=heads * pick(4, 5, 16),
        n_head=heads,
        n_layer=pick(2, 1, 3),
        n_inner=pick(20, None),
        n_positions=pick(64, 77, 1024),
        activation_function=pick("gelu_new", "gelu", "relu"),
        layer_norm_epsilon=pick(1e-5, 1e-2),
        tie_word_embeddings=pick(True, False),
        embd_pdrop=0.0,
        attn_pdrop=0.0,
        resid_pdrop=0.0,
        bos_token_id=0,
        eos_token_id=0,
        pad_token_id=padding_of(tokenizer),
    )
    language_model("gpt2", hf.GPT2LMHeadModel, config, tokenizer, ["c_attn"], storage(torch.float32))


def decoder_settings():
    heads, key_heads = pick((4, 2), (1, 1), (3, 3), (6, 2), (4, 1))
    return dict(
        hidden_size=heads * pick(4, 2, 10),
        num_attention_heads=heads,
        num_key_value_heads=key_heads,
        num_hidden_layers=pick(2, 1, 3),
        intermediate_size=pick(12, 7, 65),
        max_position_embeddings=pick(128, 131072),
        hidden_act=pick("silu", "gelu", "gelu_pytorch_tanh"),
        rms_norm_eps=pick(1e-5, 1e-2),
        rope_theta=pick(500.0, 10000.0, 1e6),
    )


def llama():
    tokenizer = byte_pairs(["<|end_of_text|>", "<|begin_of_text|>", "<|eot_id|>"], has_start=True)
    # With these, the three frequencies of a head are one kept, one blended and one divided.
    scaling = dict(rope_type="llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0, original_max_position_embeddings=96)
    config = hf.LlamaConfig(
        **decoder_settings(),
        vocab_size=len(tokenizer),
        head_dim=pick(6, None, 2, 32),
        rope_scaling=pick(scaling, None),
        attention_bias=pick(False, True),
        mlp_bias=pick(False, True),
        tie_word_embeddings=pick(False, True),
        bos_token_id=1,
        eos_token_id=[0, 2],
        pad_token_id=padding_of(tokenizer),
    )
    language_model("llama", hf.LlamaForCausalLM, config, tokenizer, ["q_proj", "v_proj"], storage(torch.bfloat16, "10KB"))


def qwen2():
    tokenizer = byte_pairs(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    # As in the published models, the table has more rows than the tokenizer has tokens.
    config = hf.Qwen2Config(**decoder_settings(), vocab_size=len(tokenizer) + 8, tie_word_embeddings=pick(True, False), bos_token_id=0, eos_token_id=0)
    config.pad_token_id = padding_of(tokenizer)
    language_model("qwen2", hf.Qwen2ForCausalLM, config, tokenizer, ["q_proj", "v_proj"], storage(torch.float16))


def photos():
    """Larger and smaller than the model's images, and one of them grey. Their paths are from OUT."""
    (OUT / "photos").mkdir(exist_ok=True)
    noise = np.random.default_rng(0)
    shapes = [(12, 12, 3), (31, 22, 3), (7, 9, 3), (17, 40), (25, 25, 3)]
    paths = [f"photos/{i}.png" for i in range(len(shapes))]
    for path, shape in zip(paths, shapes):
        Image.fromarray(noise.integers(0, 256, shape, dtype=np.uint8)).save(OUT / path)
    return paths


def vit():
    patch = pick(4, 3, 5)
    # Pixels past the last whole patch are left out.
    size = patch * pick(3, 1, 4) + pick(0, 1)
    scaling = pick({}, dict(image_mean=[0.485, 0.456, 0.406], image_std=[0.229, 0.224, 0.225]), dict(do_normalize=False), dict(rescale_factor=1 / 128))
    processor = ImageProcessor(size=dict(height=size, width=size), resample=pick(2, 0, 1, 3), **scaling)
    config = hf.ViTConfig(**encoder_settings(), image_size=size, patch_size=patch, qkv_bias=pick(True, False), id2label=dict(enumerate(CLASSES)))
    folder, model = save("vit", hf.ViTForImageClassification, config, processor, **storage(torch.float32))
    pixels_of = lambda rows: processor([Image.open(OUT / row["image"]).convert("RGB") for row in rows], return_tensors="pt")
    shown = [dict(image=path) for path in photos()]
    rows = [dict(shown[i % len(shown)], label=CLASSES[i % 3]) for i in range(ROWS)]
    encode = lambda rows: dict(**pixels_of(rows), labels=labels_of(rows))
    record(folder, rows=shown, logits=rounded(model(**pixels_of(shown)).logits), training=train(folder, model, rows, encode, ["query", "value", "q_proj", "v_proj"], "classifier"))


def other_heads():
    """Each family's settings again, under the heads that the fixtures lack."""

    def add(source, name, kind, outputs_of, **changes):
        config = hf.AutoConfig.from_pretrained(OUT / source, **changes)
        reader = (ImageProcessor if source == "vit" else hf.PreTrainedTokenizerFast).from_pretrained(OUT / source)
        folder, model = save(f"{source}-{name}", kind, config, reader)
        rows = [dict(image=path) for path in photos()] if source == "vit" else [dict(text=text) for text in TEXTS]
        values = [Image.open(OUT / row["image"]).convert("RGB") if source == "vit" else row["text"] for row in rows]
        inputs = [reader(value, return_tensors="pt") for value in values]
        inputs = [{key: one[key] for key in ["input_ids", "pixel_values"] if key in one} for one in inputs]
        record(folder, rows=rows, vectors=[rounded(outputs_of(model, one)[0]) for one in inputs])

    tokens = lambda model, inputs: model.base_model(**inputs).last_hidden_state
    mean = lambda model, inputs: tokens(model, inputs).mean(1)
    logits = lambda model, inputs: model(**inputs).logits
    probabilities = lambda *given: logits(*given).softmax(1)
    add("bert", "masked", hf.BertForMaskedLM, mean)
    add("bert", "pretraining", hf.BertForPreTraining, mean)
    add("bert", "score", hf.BertForSequenceClassification, logits, id2label={0: "LABEL_0"})
    add("bert", "regression", hf.BertForSequenceClassification, logits, problem_type="regression")
    add("bert", "labels", hf.BertForSequenceClassification, lambda *given: logits(*given).sigmoid(), problem_type="multi_label_classification")
    add("vit", "bare", hf.ViTModel, lambda *given: tokens(*given)[:, 0])
    for source, family in dict(gpt2="GPT2", llama="Llama", qwen2="Qwen2").items():
        add(source, "bare", getattr(hf, f"{family}Model"), mean)
        add(source, "classifier", getattr(hf, f"{family}ForSequenceClassification"), probabilities)


hf.logging.set_verbosity_error()
OUT.mkdir(parents=True, exist_ok=True)
for make in [bert, sentence_bert, gpt2, llama, qwen2, vit] + ([] if SEED is None else [other_heads]):
    torch.manual_seed(SEED or 0)
    make()
