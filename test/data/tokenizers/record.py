"""Records what transformers and its Rust tokenizers make of untidy text, with tiny vocabularies.

    python record.py ../../fixtures/data/tokenizers.json   writes the fixture of WordPiece and BPE
    python record.py ../../fixtures/data/unigram.json      by its name, writes that of Unigram
    python record.py FILE COUNT                            uses COUNT random texts, and every other supported stage too
"""

import json
import os
import random
import struct
import sys
import tempfile

os.environ["TOKENIZERS_PARALLELISM"] = "false"
os.environ["TRANSFORMERS_VERBOSITY"] = "error"
os.environ["USE_TORCH"] = "0"
sys.dont_write_bytecode = True

from charsmap import compile_charsmap
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers import AutoTokenizer

TEXTS = [
    "The tea's good, isn't it? I'LL say 1234567.",
    "",
    " \t\n",
    "  the end  \r\n\r\n the ",
    "Café cafe\u0301 İstanbul ǅ ﬁ Straße",
    "ΟΔΟΣ οδος Σ",
    "👩‍👩‍👧 🇫🇷😀!",
    "中文字𠀀𠀁 かな 한국어",
    "a\x00b\x04\x1f\x7f c\u200bd\ufffd\ue000",
    "\ufeffthe\x85\x85tea \ufeff \xa0\u3000x\u2028",
    "٣٤²½ 12Ⅷ it'ſt",
    "<s>the <mask>  tea</s> [SEP]the<|im_end|>\n<|eot_id|>",
    "Teapot teapots ateapot $& __proto__ ▁the",
    "t" * 101,
    "NA",
]
UNIGRAM_TEXTS = [
    # Two orders of the same pieces.
    "000 00000 1111111 222 22222 x000 x111 x222 55555 5555555 555555555 x55555555555",
    # Unknown characters: alone, in runs, beside the unknown token's own spelling, and where a piece starts with one.
    "q qq aqqa 😀𠀀q a<unk>q <unk> qz qzz ж жз жзq жq",
    "jk jkk kj xy wv twice",
    # Clusters of up to five bytes, longer ones, and ones that the character before decides.
    "ｔｅａ ﬁ\u0301 ﬁ\u0301\u0301 ²\u0301 e\u0301 e\u0301\u0302 e\u0302\u0301 o\u0302\u0301 ｶﾞ \u0600² 😀\u200d©\u0301 ©\u0301",
    "\x04a\r\nb\n\rc\x00\u0301 \xa0\u0301 ab ™\x04g",
    # Clusters on the edges of the parts in which a long text is segmented.
    "a" * 255 + "²\u0301" + "a" * 251 + "😀\u200d©\u0301 e" + "\u0301" * 600 + "²\u0301",
]
RULES = {
    **dict.fromkeys(["\t", "\n", "\r", "\xa0", "\u3000", "\u200b", "\ufeff", "\ufffd", "▁"], " "),
    **dict.fromkeys(["\x04", "\x1f", "\x7f"], ""),
    **{"ｔ": "t", "ｅ": "e", "ａ": "a", "ﬁ": "fi", "²": "2", "™": "TM", "©": "(c)", "𠀁": "😀", "ｶ": "カ", "ｶﾞ": "ガ"},
    **{"e\u0301": "é", "o\u0302": "ô", "o\u0302\u0301": "ố", "ab": "x"},
}
LLAMA3_WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
ADDED = [AddedToken("<mask>", lstrip=True, rstrip=True, normalized=False), AddedToken("teapot", single_word=True), AddedToken("$&")]
MAX_LENGTH = 12

count = int(sys.argv[2]) if len(sys.argv) > 2 else 0
is_unigram = os.path.basename(sys.argv[1]) == "unigram.json"
generator = random.Random(1)
corpus = [text for text in TEXTS if "<" not in text] + ["the tea and the end of the teas"] * 3
if count or is_unigram:
    TEXTS += UNIGRAM_TEXTS
if count:
    TEXTS[-1] = TEXTS[-1][250:260]
    pieces = [*"".join(TEXTS), *" ".join(TEXTS).split(" "), *[" "] * 60, "<s>", "</s>", "<mask>", "[SEP]", "teapot", "'S", "do not", "end\r"]
    TEXTS = ["".join(generator.choices(pieces, k=generator.randrange(30))) for _ in range(count)]
    # A BPE that has learnt to merge its unknown token is a known difference.
    corpus += [text for text in TEXTS[: count // 10] if "<unk>" not in text]


def assemble(model, trainer, normalizer=None, pre_tokenizer=None, decoder=None):
    tokenizer = Tokenizer(model)
    tokenizer.normalizer, tokenizer.pre_tokenizer, tokenizer.decoder = normalizer, pre_tokenizer, decoder
    tokenizer.train_from_iterator(corpus, trainer)
    return tokenizer


def sized(trainer, size, **options):
    """In a random run, enough merges that a word which is cut in another place has other ids."""
    return trainer(vocab_size=size + count, show_progress=False, **options)


def bert(settings, **options):
    trainer = sized(trainers.WordPieceTrainer, 190, special_tokens=["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"])
    normalizer = normalizers.BertNormalizer(**options)
    tokenizer = assemble(models.WordPiece(unk_token="[UNK]"), trainer, normalizer, pre_tokenizers.BertPreTokenizer(), decoders.WordPiece())
    specials = [("[CLS]", 2), ("[SEP]", 3)]
    tokenizer.post_processor = processors.TemplateProcessing("[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1 [SEP]:1", specials)
    return tokenizer, dict(tokenizer_class="BertTokenizer", **settings)


def byte_level(before=None, normalizer=None, post_processor=None, use_regex=True, lacks="", ignore_merges=False, **settings):
    pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=use_regex)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = sized(trainers.BpeTrainer, 350, special_tokens=["<s>", "</s>", "<|im_end|>", "<|eot_id|>"], initial_alphabet=alphabet)
    stages = pre_tokenizers.Sequence([before, pre_tokenizer]) if before else pre_tokenizer
    data = json.loads(assemble(models.BPE(), trainer, normalizer, stages, decoders.ByteLevel()).to_str())
    model = data["model"]
    kept = [token for token in model["vocab"] if not set(token) & set(lacks)] + ["Ġsay"] * ignore_merges
    model["vocab"] = {token: id for id, token in enumerate(dict.fromkeys(kept))}
    model["merges"] = [merge for merge in model["merges"] if "".join(merge) in model["vocab"]]
    model["ignore_merges"] = ignore_merges
    tokenizer = Tokenizer.from_str(json.dumps(data))
    tokenizer.post_processor = post_processor or processors.ByteLevel()
    return tokenizer, {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "</s>", **settings}


def sentence_piece(is_legacy, **settings):
    """Llama 2 has two forms: one marks spaces in its normalizer, and the later one in its pre-tokenizer."""
    specials = ["<unk>", "<s>", "</s>"]
    trainer = sized(trainers.BpeTrainer, 340, special_tokens=specials + [f"<0x{byte:02X}>" for byte in range(256)], limit_alphabet=40)
    normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]) if is_legacy else None
    pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=is_legacy)
    decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)])
    model = models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    data = json.loads(assemble(model, trainer, normalizer, pre_tokenizer, decoder).to_str())
    if is_legacy:
        data["pre_tokenizer"] = None
    data["added_tokens"] = data["added_tokens"][: len(specials)]
    tokenizer = Tokenizer.from_str(json.dumps(data))
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", "<s> $A <s>:1 $B:1", [("<s>", 1)])
    return tokenizer, dict(tokenizer_class="LlamaTokenizer", bos_token="<s>", eos_token="</s>", unk_token="<unk>", add_bos_token=True, **settings)


def scored_pieces():
    """Scores are 32-bit, as SentencePiece's are. They are not trained, since no trainer gives the same ones twice."""
    scores = random.Random(2)
    spelled = ["▁" + word for text in corpus[:14] for word in text.split()]
    parts = sorted({word[start : start + size] for word in spelled for start in range(len(word)) for size in (2, 3, 4)})
    pieces = [*"abcdefghinostxTM().,'!?éôốカガ中文01234\u0301\u0302", "00", "11", "22", *scores.sample(parts, 60)]
    drawn = [(piece, struct.unpack("f", struct.pack("f", scores.uniform(-13, -9)))[0]) for piece in pieces]
    # The rarest piece is the first of two, and an unknown character scores -30: enough to win in jk, but not in wv.
    chosen = [("twice", -20.0), ("twice", -1.0), ("jk", -19.0), ("k", 11.5), ("wv", -19.0), ("v", 10.5)]
    # The Rust library misreads the last bit of one of these, which changes their order in a long number.
    chosen += [("▁", -2.0), ("5", -12.045536041259766), ("55", -9.129838943481445)]
    return [*drawn, *chosen, ("qz", -3.0), ("xy", -2.0), ("y", -1.0), ("", -1.0), ("</s>", -5.0)]


def unigram(pre_tokenizer, normalizer=None, bytes=(), **settings):
    specials = ["<s>", "<pad>", "</s>", "<unk>"]
    vocab = [(token, 0.0) for token in specials + [f"<0x{byte:02X}>" for byte in bytes]] + scored_pieces()
    tokenizer = Tokenizer(models.Unigram(vocab, 3, bool(bytes)))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    tokenizer.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Metaspace()]) if bytes else decoders.Metaspace()
    # The model itself sees the spelling of an unknown token that is not added.
    tokenizer.add_special_tokens(specials[:3] if bytes else specials)
    ends = [(token, tokenizer.token_to_id(token)) for token in ["<s>", "</s>"]]
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A </s>", "<s> $A </s> </s> $B </s>", ends)
    return tokenizer, {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "</s>", **settings}


def unigram_cases():
    """XLM-RoBERTa has two forms: one joins spaces in its normalizer, and the earlier one splits at them."""
    precompiled = normalizers.Precompiled(compile_charsmap(RULES))
    joined = normalizers.Sequence([precompiled, normalizers.Replace(Regex(" {2,}"), " ")])
    split = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()])
    return {
        "xlm-roberta": unigram(pre_tokenizers.Metaspace(), joined, tokenizer_class="XLMRobertaTokenizer", mask_token=None),
        "xlm-roberta with WhitespaceSplit": unigram(split, precompiled, do_lower_case=True),
        "Unigram with some bytes": unigram(pre_tokenizers.Metaspace(split=False), bytes=sorted({*"жз<unk>j😀".encode()})),
    }


def words(pattern):
    return pre_tokenizers.Split(Regex(pattern), "isolated")


def with_stages(pre_tokenizer=None, normalizer=None, decoder=None):
    model = models.BPE(unk_token="<unk>", fuse_unk=True)
    trainer = sized(trainers.BpeTrainer, 50, limit_alphabet=90, special_tokens=["<unk>"])
    return assemble(model, trainer, normalizer, pre_tokenizer, decoder), dict(tokenizer_class="PreTrainedTokenizerFast", eos_token="<unk>")


starts = processors.TemplateProcessing("<s> $A", "<s> $A <s>:1 $B:1", [("<s>", 0)])
cases = {
    "bert": bert({}, lowercase=True),
    "gpt2": byte_level(),
    "llama3": byte_level(words(LLAMA3_WORDS), None, processors.Sequence([processors.ByteLevel(), starts]), False, ignore_merges=True),
    # Its vocabulary lacks some control bytes.
    "smollm": byte_level(pre_tokenizers.Digits(individual_digits=True), lacks="Ąğ"),
    "qwen2": byte_level(words(LLAMA3_WORDS.replace("{1,3}", "")), normalizers.NFC(), use_regex=False),
    "llama2": sentence_piece(True),
}
if count:
    cases |= {
        "bert, cased by its settings": bert(dict(do_lower_case=False, tokenize_chinese_chars=False), lowercase=True),
        "bert, cut on the left": bert(dict(truncation_side="left", split_special_tokens=True, strip_accents=False), clean_text=False),
        "gpt2 with a space before": byte_level(add_prefix_space=True),
        "BertProcessing": byte_level(post_processor=processors.BertProcessing(("</s>", 1), ("<s>", 0))),
        "RobertaProcessing": byte_level(post_processor=processors.RobertaProcessing(("</s>", 1), ("<s>", 0))),
        "llama2 with Metaspace": sentence_piece(False, add_eos_token=True),
        "Metaspace": with_stages(pre_tokenizers.Metaspace(), normalizers.NFKC(), decoders.Metaspace()),
        "Whitespace": with_stages(pre_tokenizers.Whitespace(), normalizers.Sequence([normalizers.NFD(), normalizers.StripAccents(), normalizers.Lowercase()])),
        "WhitespaceSplit": with_stages(pre_tokenizers.WhitespaceSplit(), normalizers.Sequence([normalizers.NFKD(), normalizers.Replace(Regex("t+"), "$&")])),
        "Digits": with_stages(pre_tokenizers.Digits(), normalizers.Strip()),
        "Punctuation": with_stages(pre_tokenizers.Punctuation()),
    }
    for behavior in ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]:
        for invert in [False, True]:
            cases[f"Split, {behavior}, invert {invert}"] = with_stages(pre_tokenizers.Split(Regex(r"[t\s]"), behavior, invert))
    cases |= unigram_cases()
elif is_unigram:
    cases = unigram_cases()


def record(rust, settings):
    rust.add_tokens(ADDED)
    files = {"tokenizer.json": json.loads(rust.to_str()), "tokenizer_config.json": settings}
    # A token that only the settings list.
    flags = dict(single_word=False, lstrip=False, rstrip=False, normalized=False, special=False)
    listed = {str(token.pop("id")): token for token in json.loads(rust.to_str())["added_tokens"]}
    if count:
        settings["added_tokens_decoder"] = listed | {str(max(rust.get_vocab().values()) + 1): dict(content="end\r", **flags)}
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            with open(os.path.join(folder, name), "w") as file:
                json.dump(content, file)
        tokenizer = AutoTokenizer.from_pretrained(folder)
    cut = dict(truncation=True, max_length=MAX_LENGTH, return_token_type_ids=True)
    ids = tokenizer(TEXTS).input_ids
    pairs = tokenizer(TEXTS, TEXTS[1:] + TEXTS[:1], **cut)
    # Each text's own ids, and others in no order, which need not make whole characters.
    undecoded = ids + [generator.choices(range(len(tokenizer)), k=12) for _ in TEXTS]
    return dict(
        files=files,
        ids=ids,
        cut=tokenizer(TEXTS, **cut).input_ids,
        pairIds=pairs.input_ids,
        pairTypes=pairs.token_type_ids,
        shuffled=undecoded[len(ids) :],
        decoded=tokenizer.batch_decode(undecoded, skip_special_tokens=True, clean_up_tokenization_spaces=False),
    )


recorded = dict(texts=TEXTS, maxLength=MAX_LENGTH, cases={name: record(*case) for name, case in cases.items()})
with open(sys.argv[1], "w", encoding="utf-8") as file:
    json.dump(recorded, file, ensure_ascii=False, separators=(",", ":"))
    file.write("\n")
