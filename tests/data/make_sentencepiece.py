"""Writes small tokenizers of the SentencePiece kind, and what transformers and SentencePiece make of fixed texts.

Usage: make_sentencepiece.py FOLDER
"""

import io
import json
import pathlib
import random
import shutil
import sys
import tempfile
from typing import Any

import sentencepiece
from transformers import AutoTokenizer

Json = dict[str, Any]

WORDS = "the of and to a in is it that for shard mesh tensor token Token What two colour sky blue é 語 мир 1 23 . > </"
RARE = ["\n", "\t", "▁", "e\u0301", "ﬁ", "の", "🙂", "𓀀", "<0x41>", "<s", "<s>", "</s>", "[INST]", "<turn>", "<new>"]
MARK = "▁"
REPLACE = {"type": "Replace", "pattern": {"String": " "}, "content": MARK}
LEGACY = {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": MARK}, REPLACE]}
DECODERS = [
    {"type": "Replace", "pattern": {"String": MARK}, "content": " "},
    {"type": "ByteFallback"},
    {"type": "Fuse"},
]
NAMES = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}


def train(dice: random.Random, **options: Any) -> bytes:
    model = io.BytesIO()
    lines = (" ".join(dice.choices([*WORDS.split(), "", ""], k=8)) for _ in range(3000))
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=lines, model_writer=model, normalization_rule_name="identity", minloglevel=2,
        hard_vocab_limit=False, control_symbols=["[INST]"], user_defined_symbols=["<turn>"], **options,
    )  # fmt: skip
    return model.getvalue()


def added(content: str, special: bool = True, normalized: bool = False, strips: bool = False) -> Json:
    flags = {"single_word": False, "lstrip": strips, "rstrip": strips, "normalized": normalized, "special": special}
    return {"content": content, **flags}


def converted(model: bytes) -> Json:
    """The tokenizer.json of a BPE model, laid out as Llama 2's."""
    processor = sentencepiece.SentencePieceProcessor(model_proto=model)
    vocab = {processor.id_to_piece(i): i for i in range(len(processor))}
    halves = [[piece[:cut], piece[cut:]] for piece in vocab for cut in range(1, len(piece))]
    merges = [pair for pair in halves if pair[0] in vocab and pair[1] in vocab]
    begin, text = {"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}
    starts = {"<s>": {"id": "<s>", "ids": [1], "tokens": ["<s>"]}}
    strip = {"type": "Strip", "content": " ", "start": 1, "stop": 0}
    return {
        "added_tokens": [{"id": i, **added(piece)} for piece, i in list(vocab.items())[:5]],
        "normalizer": LEGACY,
        "pre_tokenizer": None,
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [begin, text],
            "pair": [text],
            "special_tokens": starts,
        },
        "decoder": {"type": "Sequence", "decoders": [*DECODERS, strip]},
        "model": {
            "type": "BPE",
            "unk_token": "<unk>",
            "fuse_unk": True,
            "byte_fallback": True,
            "vocab": vocab,
            "merges": merges,
        },
    }


def metaspace(scheme: str, split: bool) -> Json:
    stage = {"type": "Metaspace", "replacement": MARK, "prepend_scheme": scheme, "split": split}
    return {"normalizer": None, "pre_tokenizer": stage}


def split(behavior: str, pattern: str) -> Json:
    return {"type": "Split", "pattern": {"String": pattern}, "behavior": behavior, "invert": False}


def folders(base: Json) -> list[Json]:
    """Each has a `file` of the fixture, `changes` to it, and the `settings` files beside it."""
    size = len(base["model"]["vocab"])
    tokens = [*base["added_tokens"], {"id": size, **added("<new>", special=False, normalized=True)}]
    stripping = [*base["added_tokens"], {"id": size, **added("<new>", strips=True)}]
    doubled = {"type": "Replace", "pattern": {"Regex": "\\A▁"}, "content": "▁▁"}
    spanning = {"vocab": base["model"]["vocab"] | {">▁": size}, "merges": [[">", MARK], *base["model"]["merges"]]}
    digits_first = [{"type": "Digits", "individual_digits": True}, metaspace("first", True)["pre_tokenizer"]]
    pipelines = [
        {},
        {"added_tokens": tokens},
        metaspace("first", False) | {"added_tokens": tokens},
        metaspace("first", False) | {"added_tokens": stripping},
        metaspace("always", True),
        metaspace("never", True) | {"decoder": {"type": "Sequence", "decoders": DECODERS}},
        metaspace("always", False) | {"normalizer": {"type": "Sequence", "normalizers": [REPLACE, doubled]}},
        {"normalizer": {"type": "NFKC"}, "pre_tokenizer": {"type": "Sequence", "pretokenizers": digits_first}},
        {"normalizer": REPLACE, "pre_tokenizer": split("MergedWithPrevious", " "), "model": spanning},
        {"pre_tokenizer": split("MergedWithPrevious", MARK)},
        {"model": {"byte_fallback": False}},
        {"model": {"byte_fallback": False, "fuse_unk": False}},
        metaspace("first", True) | {"model": {"ignore_merges": True, "merges": base["model"]["merges"][::2]}},
    ]
    plain = {"tokenizer_class": "PreTrainedTokenizerFast", **NAMES}
    llama = {"tokenizer_class": "LlamaTokenizer", "add_bos_token": True}
    gemma = {"tokenizer_class": "GemmaTokenizer", "pad_token": "<unk>", "mask_token": "<unk>", **NAMES}
    listed = {"added_tokens_decoder": {"4": added("<turn>"), str(size): added("<new>", special=False)}}

    def folder(file: str, config: Json, model_type: str = "llama", changes: Json | None = None, **more: Json) -> Json:
        settings = {"tokenizer_config.json": config, "config.json": {"model_type": model_type}}
        return {
            "file": file,
            "changes": changes or {},
            "settings": settings | {f"{k}.json": v for k, v in more.items()},
        }

    return [
        *(folder("tokenizer.json", plain, changes=changes) for changes in pipelines),
        folder("tokenizer.json", llama),
        folder("tokenizer.json", llama | {"legacy": True}),
        folder("tokenizer.json", llama | {"add_prefix_space": False}),
        folder("tokenizer.json", llama | NAMES, "mistral"),
        folder("tokenizer.json", gemma, "gemma"),
        folder("tokenizer.model", llama | listed),
        folder("tokenizer.model", llama | listed | {"legacy": True, "add_eos_token": True}),
        folder("tokenizer.model", llama | listed, "mistral"),
        folder("tokenizer.model", llama | listed | {"legacy": False}, "mistral"),
        folder("tokenizer.model", gemma | listed, "gemma"),
        folder(
            "tokenizer.model", llama, added_tokens={"<new>": size},
            special_tokens_map={"eos_token": "<new>", "additional_special_tokens": ["<turn>"]},
        ),
    ]  # fmt: skip


def answers(case: Json, fixture: pathlib.Path, base: Json, texts: list[str]) -> Json:
    with tempfile.TemporaryDirectory() as scratch:
        files = dict(case["settings"])
        if case["file"] == "tokenizer.json":
            model = base["model"] | case["changes"].get("model", {})
            files["tokenizer.json"] = base | case["changes"] | {"model": model}
        else:
            shutil.copy(fixture / case["file"], scratch)
        for name, contents in files.items():
            pathlib.Path(scratch, name).write_text(json.dumps(contents))
        peer = AutoTokenizer.from_pretrained(scratch)
    bare = [peer.encode(text, add_special_tokens=False) for text in texts]
    return {"ids": [peer.encode(text) for text in texts], "decoded": peer.batch_decode(bare), "end": peer.eos_token_id}


def main() -> None:
    fixture = pathlib.Path(sys.argv[1])
    fixture.mkdir(exist_ok=True)
    dice = random.Random(1)
    models = {
        "tokenizer.model": train(
            dice, model_type="bpe", vocab_size=370, byte_fallback=True, remove_extra_whitespaces=False,
            allow_whitespace_only_pieces=True,
        ),
        "unigram.model": train(dice, model_type="unigram", vocab_size=70),
    }  # fmt: skip
    for name, model in models.items():
        (fixture / name).write_bytes(model)
    base = converted(models["tokenizer.model"])
    pieces = [*WORDS.split(), *RARE, *[" "] * 16]
    texts = ["".join(dice.choices(pieces, k=dice.choice([1, 3, 6, 14]))) for _ in range(40)]
    texts += [
        "",
        " ",
        "  a",
        "a  ",
        "<s>a",
        "<s> a",
        "a <new> a<new>a",
        "> </s>> a",
        "🙂𓀀 a🙂",
        "▁a",
        "<turn>a",
        "1a 23",
    ]
    cases = [case | answers(case, fixture, base, texts) for case in folders(base)]
    # SentencePiece itself finds a user-defined piece in any text, and no other added token.
    alone = {
        name: sentencepiece.SentencePieceProcessor(model_proto=model).encode(texts) for name, model in models.items()
    }
    for name, contents in {
        "tokenizer.json": base,
        "expected.json": {"texts": texts, "folders": cases, "alone": alone},
    }.items():
        (fixture / name).write_text(json.dumps(contents, ensure_ascii=False, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
