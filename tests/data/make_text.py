"""Writes a small tokenizer, and what `tokenizers` and transformers' Jinja make of fixed inputs.

Usage: make_text.py FOLDER
"""

import copy
import json
import pathlib
import random
import sys

from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from transformers.utils.chat_template_utils import render_jinja_template

WORDS = "the of and to a in is it that for shard mesh tensor token Token TOKEN What two colour sky blue"
PIECES = [
    *WORDS.split(),
    *["'s", "'T", "'ll", "'ſ", "1", "23", "4567", "٣٤", "½", "3.14", "==", "->", "();", "...", "_", "/", "\\", "\x1c"],
    *[" "] * 12,
    *["  ", "\n", "\n\n", "\t", "\r\n", "\u00a0", "\u3000", "\u180e", "\u0085", "\u2028", "\u200b", "\ufeff", "\0"],
    *["é", "e\u0301", "q\u0307\u0323", "\u212b", "ﬁ", "Ａ", "한", "\u1112\u1161\u11ab", "가\u11a7", "語", "の", "カ"],
    *["мир", "हिन्दी", "ไทย", "🙂", "👩\u200d💻", "<|im_end|>", "<|im_", "<think>", "<|user|>", "[fill]", "[é]", "aaaa"],
]


def added(content, **flags):
    plain = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": False}
    return {"content": content, **plain, **flags}


def split(pattern, behavior="Isolated", invert=False, kind="Regex"):
    return {"type": "Split", "pattern": {kind: pattern}, "behavior": behavior, "invert": invert}


def stages(*first, use_regex=False, add_prefix_space=False):
    last = {"type": "ByteLevel", "add_prefix_space": add_prefix_space, "trim_offsets": True, "use_regex": use_regex}
    return {"type": "Sequence", "pretokenizers": [*first, last]}


def base_tokenizer(dice):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=700, initial_alphabet=alphabet, show_progress=False)
    plain = [piece for piece in PIECES if not piece.startswith(("<", "["))]
    tokenizer.train_from_iterator(("".join(dice.choices(plain, k=2)) for _ in range(20000)), trainer)
    base = json.loads(tokenizer.to_str())
    tokens = [added(text, special=True) for text in ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]]
    tokens += [added("<think>"), added("</think>"), added("<|user|>", normalized=True)]
    tokens += [added("[fill]", lstrip=True, rstrip=True), added("[é]", normalized=True)]
    base["added_tokens"] = [{"id": 700 + i, **token} for i, token in enumerate(tokens)]
    words = r"(?i:'s|'t|'ll)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    decoder = stages()["pretokenizers"][0]
    return base | {"normalizer": {"type": "NFC"}, "pre_tokenizer": stages(split(words)), "decoder": decoder}


def variants(base, dice):
    begin = {"SpecialToken": {"id": "<|im_start|>", "type_id": 0}}
    text = {"Sequence": {"id": "A", "type_id": 0}}
    starts = {"<|im_start|>": {"id": "<|im_start|>", "ids": [701], "tokens": ["<|im_start|>"]}}
    template = {"type": "TemplateProcessing", "single": [begin, text], "pair": [text], "special_tokens": starts}
    shuffled = base["model"] | {"merges": dice.sample(base["model"]["merges"], len(base["model"]["merges"]))}
    digits = {"type": "Digits", "individual_digits": True}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    roberta = {"type": "RobertaProcessing", "cls": ["<|im_start|>", 701], "sep": ["<|im_end|>", 702]}
    return [
        {},
        {"normalizer": None, "pre_tokenizer": stages(digits, use_regex=True)},
        {"pre_tokenizer": stages(split(r"\p{N}{1,3}"), split("[一-龥぀-ヿ]+"), split(r" ?[\p{L}\p{M}]+|\s+$"))},
        {"normalizer": {"type": "NFKC"}, "pre_tokenizer": stages(use_regex=True, add_prefix_space=True)},
        {
            "normalizer": {"type": "NFD"},
            "pre_tokenizer": stages(split(r"\S+", "Removed", True), split(".", kind="String")),
        },
        {"model": shuffled, "pre_tokenizer": stages()},
        {"model": shuffled | {"ignore_merges": True}, "post_processor": template},
        {"added_tokens": [{"id": 900, **added("mesh")}, {"id": 905, **added("<think>")}]},
        {"post_processor": {"type": "Sequence", "processors": [byte_level, template]}},
        {"post_processor": byte_level | roberta},
    ]


TEMPLATES = [
    "a  {% if true %}\n b\n  {% endif %}\n  c {#- note -#} d {{ 1 }}\n  {%+ if 1 +%}\ne{% endif %}\n",
    "{{ 7 // -2 }} {{ -7 % 3 }} {{ 1 + 2 * 3 - 4 }} {{ 'ab' * 2 ~ 3 }} {{ 1 < 2.5 }} {{ 2 >= 3 }} {{ 1.50 }}",
    "{{ not 1 == 2 }} {{ '' or 'x' }} {{ 0 and 1 }} {{ 'a' if 0 }}|{{ 1 if 0 else 2 if 0 else 3 }} {{ none }}",
    "{{ 'é語x'[1] }} {{ 'é語x'[::-1] }} {{ [1, 2, 3, 4][1:-1] }} {{ [1, 2, 3][-9:9:2] }} {{ 'é語' | length }}",
    "{{ 'b' in 'abc' }} {{ 3 not in (1, 2) }} {{ 'k' in {'k': 1} }} {{ [1] + [2] == [1, 2] }} {{ 1 in nothing }}",
    r"""{{ {'a': [1, true, none, "it's"], 'b': {}} }} {{ {'a': ['é"\n\x01', {}], 'b': false} | tojson }}""",
    "{{ {'a': [1, [2]], 'b': []} | tojson(indent=2) }} {{ '\\u00e9\\q' 'x' }}",
    "{{ ' \u3000a b\n' | trim }}|{{ 'xxaxy'.strip('xy') }}|{{ ' a '.lstrip() }}|{{ 'a,b,,c'.split(',', 2) }}",
    "{{ 'aXbX'.replace('X', '--') }} {{ 'ab'.startswith(('x', 'a')) }} {{ 'aB cD' | title }} {{ '-'.join('abc') }}",
    "{{ x is defined }} {{ x is not none }} {{ 0 is false }} {{ 'a' is iterable }} {{ {} is mapping }} {{ 3 is odd }}",
    "{{ x | default('d') }} {{ '' | default('e', true) }} {{ [3, 4] | last }} {{ {'a': 1}.get('b') }} {{ x | length }}",
    "{{ messages | selectattr('role', 'equalto', 'user') | map(attribute='content') | join('+') }}",
    "{% for k, v in {'a': 1, 'b': 2}.items() %}{{ k }}{{ v }}{{ loop.revindex }}{{ ',' if not loop.last }}{% endfor %}",
    "{% for i in range(9, 0, -1) if i is odd %}{% if i == 7 %}{% continue %}{% elif i < 4 %}{% break %}{% endif %}"
    "{{ i }}{{ loop.previtem }}{{ loop.length }} {% endfor %}{% for i in [] %}x{% else %}empty{% endfor %}",
    "{% set n = 0 %}{% set s = namespace(n=0) %}{% for i in [1, 2] %}{% set n = n + i %}{% set s.n = s.n + i %}"
    "{{ n }}{% endfor %}{{ n }}{{ s.n }}{% set a, b = 1, 2 %}{% set c %} {{ b }} {% endset %}[{{ c }}]",
    "{% set g = '!' %}{% macro f(n, end='.') %}{{ n }}{{ f(n - 1, end=end) if n else end ~ g ~ i }}{% endmacro %}"
    "{% for i in [2] %}{{ f(i) }}{{ f(0, ';') }}{% endfor %}{{ messages.0.role }}",
    "{{ 'aB cD'.lower() }} {{ 'aB'.upper() }} {{ 'aB cD'.capitalize() }} {{ 'aB cD'.title() }}",
    "{{ 1 is ne 2 }} {{ 'a' is in ['a'] }} {{ 2 is not in [1] }} {{ [1, 2, 3] | select('!=', 2) | list }}",
    "{{ strftime_now('%d %b %Y') | length }} {{ strftime_now('%%') }}",
]


def main():
    folder = pathlib.Path(sys.argv[1])
    folder.mkdir(exist_ok=True)
    dice = random.Random(1)
    base = base_tokenizer(dice)
    texts = ["".join(dice.choices(PIECES, k=dice.choice([1, 3, 10, 25]))) for _ in range(70)]
    texts += ["", "a" * 201, " " * 99 + "x", "".join(dice.choices(PIECES[:19], k=150)), "".join(PIECES)]
    cases = []
    for changes in variants(base, dice):
        case = {"changes": changes}
        for key, as_text in [("as_tokens", False), ("as_text", True)]:
            tokenizer = Tokenizer.from_str(json.dumps(copy.deepcopy(base) | changes))
            tokenizer.encode_special_tokens = as_text
            case[key] = [tokenizer.encode(text).ids for text in texts]
        cases.append(case)
    chat = [{"role": role, "content": str(i)} for i, role in enumerate(["user", "assistant", "user"])]
    rendered = [[source, render_jinja_template([chat], chat_template=source)[0][0]] for source in TEMPLATES]
    files = {
        "tokenizer.json": base,
        "tokenizer_config.json": {"eos_token": "<|endoftext|>"},
        "expected.json": {"texts": texts, "tokenizers": cases, "messages": chat, "templates": rendered},
    }
    for name, contents in files.items():
        (folder / name).write_text(json.dumps(contents, ensure_ascii=False, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
