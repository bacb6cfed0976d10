"""Seeded texts, and small tokenizers trained on them in the style of each family."""

import functools
import io
import json
import random
import struct

import pytest

tokenizers = pytest.importorskip("tokenizers")
decoders, normalizers, pre = tokenizers.decoders, tokenizers.normalizers, tokenizers.pre_tokenizers

CONTROLS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
SENTENCEPIECE_CONTROLS = ["<unk>", "<s>", "</s>"]
BERT_CONTROLS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
ROBERTA_CONTROLS = ["<s>", "<pad>", "</s>", "<unk>"]
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]

WORDS = [
    *["the", "then", "there", "river", "Weir", "WATER", "flows", "overFlow", "HTTPServer", "a", "I", "x_y"],
    *["'s", "'T", "'re", "'LL", "'ve", "'ſ", "’s", "0", "12", "345", "67890", "3.14", "²", "½", "Ⅷ", "٣٤"],
    *[
        ".",
        ",",
        "!?",
        "...",
        "--",
        "/",
        "//\n",
        "(",
        ")",
        "$",
        "+=",
        "^",
        "`",
        "|",
        "<",
        ">",
        "。",
        "、",
        "…",
    ],
    *["café", "naïve", "Straße", "İ", "ǅ", "ΟΔΟΣ", "привет", "你好", "世界", "こんにちは", "한국어", "مرحبا"],
    *["हिन्दी", "ภาษาไทย", "😀", "👩\u200d🚀", "❤\ufe0f", "ﬁ", "Ａ", "①"],
]
SPACES = [" ", " ", " ", " ", "", "", "  ", "    ", "\n", "\n\n", "\r\n", "\t", " \n ", "\n  "]
RARITIES = [
    *["e\u0301", "\u0301", "a\u0323\u0307", "a\u0307\u0323", "\u212b", "\u0958", "\u0344", "<\u0338"],
    *["\u1100\u1161\u11a8", "가\u11a7", "\u180e", "\x85", "\xa0", "\u2028", "\u3000", "\u200b", "\ufeff"],
    *["\0", "\x04", "\x1c", "\x7f", "\xad", "\ufffd", "\U0010ffff", "▁", "Ġ", "<0x41>", "<|im_", "end|>"],
]


def make_texts(seed, count, extras=()):
    """Words and spaces, and among them the `extras`."""
    rng = random.Random(seed)

    def word():
        return rng.choice(extras if extras and rng.random() < 0.3 else WORDS)

    def text():
        parts = [part for _ in range(rng.randrange(14)) for part in (rng.choice(SPACES), word())]
        return "".join(parts) + rng.choice(SPACES)

    return [text() for _ in range(count)]


def hard_texts(seed, count=400, extras=()):
    """The same, with added tokens and with characters that training never saw."""
    extras = [*RARITIES, *CONTROLS, *SENTENCEPIECE_CONTROLS, "<think>", *extras]
    return ["", " ", *extras, *make_texts(seed, count, extras)]


def split(pattern):
    return pre.Split(tokenizers.Regex(pattern), "isolated")


def byte_level(*steps, use_regex=False):
    return pre.Sequence([*steps, pre.ByteLevel(add_prefix_space=False, use_regex=use_regex)])


CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
SPACE_RULES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
QWEN2 = CONTRACTION + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + SPACE_RULES
QWEN35 = CONTRACTION + r"|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|" + SPACE_RULES
LLAMA3 = QWEN2.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
TEKKEN = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|"
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|"
    r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + SPACE_RULES
)
GPT4O = TEKKEN.replace("]+|[^", "]+" + CONTRACTION + "?|[^").replace(
    r"]*|\p{N}", "]*" + CONTRACTION + r"?|\p{N}{1,3}"
)
FLINT = GPT4O.replace(r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*", r" ?[\p{P}\p{S}]+[\r\n]*")
LING = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]++[\r\n]*|"
    r"\s*[\r\n]|\s+(?!\S)|\s+"
)

# By their names in GGUF: the normalizer, the pre-tokenizer and ignore_merges.
BYTE_LEVEL_STYLES = {
    "qwen2": (normalizers.NFC(), byte_level(split(QWEN2)), False),
    "qwen35": (normalizers.NFC(), byte_level(split(QWEN35)), False),
    "llama-bpe": (None, byte_level(split(LLAMA3)), True),
    "tekken": (None, byte_level(split(TEKKEN)), True),
    "gpt-4o": (None, byte_level(split(GPT4O)), False),
    "tiny_aya": (None, byte_level(split(r"\d{1,3}(?=(?:\d{3})*\b)"), split(GPT4O)), False),
    "bailingmoe2": (None, byte_level(split(LING)), False),
    "flint": (None, byte_level(split(r"\p{N}{1,3}"), split("[一-龥\u3040-ゟ゠-ヿ]+"), split(FLINT)), False),
    "laguna": (None, byte_level(split(r"[^\n]+|[\n]+"), split(QWEN2)), False),
    "gpt-2": (None, byte_level(use_regex=True), False),
    "smollm": (None, byte_level(pre.Digits(individual_digits=True), use_regex=True), False),
}
SENTENCEPIECE_STYLES = {
    "llama2": (normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]), None),
    "first": (None, pre.Metaspace(prepend_scheme="first", split=False)),
    "always": (None, pre.Metaspace(prepend_scheme="always", split=True)),
    "never": (None, pre.Metaspace(prepend_scheme="never", split=False)),
}
STYLES = [*BYTE_LEVEL_STYLES, *SENTENCEPIECE_STYLES]


@functools.cache
def trained_model(is_byte_level):
    """Trained on unsplit text, so that merges cross word boundaries and a wrong cut changes the ids."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    if is_byte_level:
        tokenizer.pre_tokenizer = byte_level()
        options = {"special_tokens": CONTROLS, "initial_alphabet": pre.ByteLevel.alphabet()}
    else:
        tokenizer.normalizer = normalizers.Replace(" ", "▁")
        options = {"special_tokens": SENTENCEPIECE_CONTROLS + BYTE_TOKENS}
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=3000, show_progress=False, **options)
    tokenizer.train_from_iterator(make_texts(1, 3000, RARITIES[:-5] if is_byte_level else ()), trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return model["vocab"], [tuple(merge) for merge in model["merges"]]


def make_tokenizer(style, **options):
    """`options` override those of the BPE model."""
    vocab, merges = trained_model(style in BYTE_LEVEL_STYLES)
    if style in BYTE_LEVEL_STYLES:
        normalizer, pre_tokenizer, ignore_merges = BYTE_LEVEL_STYLES[style]
        # Without some of its merges, a vocabulary has tokens that only ignore_merges can reach.
        merges = [merge for i, merge in enumerate(merges) if i % 9 != 8]
        options = {"ignore_merges": ignore_merges} | options
        controls, decoder = CONTROLS, decoders.ByteLevel()
    else:
        normalizer, pre_tokenizer = SENTENCEPIECE_STYLES[style]
        options = {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True} | options
        steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
        controls = SENTENCEPIECE_CONTROLS
        decoder = decoders.Sequence(steps if style == "never" else [*steps, decoders.Strip(" ", left=1)])
    options = {name: value for name, value in options.items() if value is not None}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocab, merges, **options))
    tokenizer.normalizer, tokenizer.pre_tokenizer, tokenizer.decoder = normalizer, pre_tokenizer, decoder
    tokenizer.add_special_tokens(controls)
    tokenizer.add_tokens([tokenizers.AddedToken("<think>", normalized=False)])
    return tokenizer


def wordpiece(**rules):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece(unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer(**rules)
    tokenizer.pre_tokenizer = pre.BertPreTokenizer()
    tokenizer.decoder = tokenizers.decoders.WordPiece(cleanup=False)
    trainer = tokenizers.trainers.WordPieceTrainer(
        vocab_size=330, special_tokens=BERT_CONTROLS, show_progress=False
    )
    tokenizer.train_from_iterator(make_texts(1, 300), trainer)
    tokenizer.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    return tokenizer


@functools.cache
def trained_unigram():
    """SentencePiece's pieces and scores, and its usual character map."""
    sentencepiece = pytest.importorskip("sentencepiece")
    from sentencepiece.sentencepiece_model_pb2 import ModelProto

    written = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(make_texts(1, 300)),
        model_writer=written,
        vocab_size=180,
        minloglevel=2,
    )
    model = ModelProto.FromString(written.getvalue())
    return [(piece.piece, piece.score) for piece in model.pieces], model.normalizer_spec.precompiled_charsmap


def unigram(squeeze=True):
    pieces, character_map = trained_unigram()
    # Sums of these are exact, so ties are broken by the rule and not by rounding.
    pieces = [(name, 0) for name in ROBERTA_CONTROLS] + [
        (name, round(score * 4) / 4) for name, score in pieces[3:]
    ]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.Unigram(pieces, 3))
    tokenizer.add_special_tokens(ROBERTA_CONTROLS)
    tokenizer.normalizer = normalizers.Precompiled(character_map)
    tokenizer.pre_tokenizer = pre.Sequence([pre.WhitespaceSplit()] * squeeze + [pre.Metaspace()])
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        "<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 2)]
    )
    return tokenizer


def write_folder(folder, tokenizer=None, **files):
    """A checkpoint without weights. `files` are JSON files, named without the suffix."""
    folder.mkdir(exist_ok=True)
    header = json.dumps({"x": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}}).encode()
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + bytes(4))
    if tokenizer:
        files["tokenizer"] = tokenizer if isinstance(tokenizer, dict) else json.loads(tokenizer.to_str())
    for name, value in ({"config": {"model_type": "llama"}} | files).items():
        (folder / f"{name}.json").write_text(json.dumps(value))
    return folder


def gguf_settings(style):
    """The standard keys alone, as other converters write them."""
    tokenizer = make_tokenizer(style)
    tokens = [tokenizer.id_to_token(id) for id in range(tokenizer.get_vocab_size())]
    types = [6 if token in BYTE_TOKENS else 1 for token in tokens]
    for id, token in tokenizer.get_added_tokens_decoder().items():
        types[id] = 3 if token.special else 4
    settings = {"tokens": tokens, "token_type": types}
    if style in SENTENCEPIECE_STYLES:
        return settings | {"model": "llama", "scores": [-float(id) for id in range(len(tokens))]}
    merges = [" ".join(merge) for merge in json.loads(tokenizer.to_str())["model"]["merges"]]
    return settings | {"model": "gpt2", "pre": style, "merges": merges}


def write_gguf(path, settings):
    """`settings` go under tokenizer.ggml, and None leaves one out."""
    gguf = pytest.importorskip("gguf")
    writer = gguf.GGUFWriter(path, "llama")
    for key, value in settings.items():
        if value is not None:
            writer.add_key_value(f"tokenizer.ggml.{key}", value, gguf.GGUFValueType.get_type(value))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def assert_ids(tool, model, texts, want):
    """`want` is a tokenizer, or the ids of each text."""
    if not isinstance(want, list):
        want = [encoding.ids for encoding in want.encode_batch_fast(texts, add_special_tokens=False)]
    for text, got, ids in zip(texts, tool.encode(model, texts), want, strict=True):
        same = got == ids  # spares pytest from explaining a difference between long lists
        assert same, f"{text[:200]!a}: got {got[:60]}, want {ids[:60]}"
