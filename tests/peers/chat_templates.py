"""Compares the ids of chats under Jinja templates with transformers', and checks which of them are scored.

Usage: chat_templates.py PROGRAM TOKENIZER_FOLDER TEMPLATE...

In the chats, a word in capitals that ends in 1 must be scored, and one that ends in 0 must not.
"""

import json
import pathlib
import re
import subprocess
import sys
import tempfile
from typing import Any

from safetensors.numpy import load_file
from tokenizers import Tokenizer
from transformers import AutoTokenizer, PreTrainedTokenizerBase

Row = dict[str, Any]


def turns(*pairs: tuple[str, str]) -> list[Row]:
    return [{"role": role, "content": content} for role, content in pairs]


CALL = {"id": "123456789", "type": "function", "function": {"name": "add", "arguments": {"a": 1.5, "b": ["é", "ARG1"]}}}
NUMBER = {"type": "number", "description": 'It\'s "SCHEMA0".'}
PARAMETERS = {"type": "object", "properties": {"a": NUMBER}, "required": ["a"]}
TOOLS = [{"type": "function", "function": {"name": "add", "description": "Adds.", "parameters": PARAMETERS}}]
CALLING = [
    *turns(("user", "ADD0")),
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "content": "RESULT0", "tool_call_id": "123456789"},
    *turns(("assistant", "SUM1"), ("user", "SURE0"), ("assistant", "YES1")),
]
ROWS: list[Row] = [
    {"messages": turns(("user", " HI0 語\n"), ("assistant", "HELLO1. "))},
    {"messages": turns(("system", "S0"), ("user", "A0"), ("assistant", "B1"), ("user", "C0"), ("assistant", "D1"))},
    {"messages": turns(("user", "A0"), ("assistant", "B1"), ("system", "S0"), ("user", "C0"), ("assistant", "D1"))},
    {"messages": turns(*[("user", "WHY0"), ("assistant", "<think>\nHM1\n</think>\n\nSO1")] * 2)},
    {"messages": CALLING},
    {"messages": CALLING, "tools": TOOLS},
]


def words(text: str) -> list[str]:
    return re.findall(r"[A-Z]+[01]", text)


def verdict(program: str, folder: str, peer: PreTrainedTokenizerBase, template: pathlib.Path, row: Row) -> str:
    with tempfile.TemporaryDirectory() as work:
        pathlib.Path(work, "row.jsonl").write_text(json.dumps(row))
        options = ["--tokenizer", folder, "--chat-template", template, "--file", f"{work}/row.jsonl"]
        command = [program, "tokenize", *options, "--out", f"{work}/row.tokens"]
        run = subprocess.run(command, capture_output=True, text=True, check=False)
        if run.returncode != 0:
            return "refused: " + run.stderr.strip().split(template.name)[-1]
        stored = load_file(f"{work}/row.tokens")
    # transformers' own classes may replace the file's pre-tokenizer.
    tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
    ids = stored["ids"].tolist()
    written = words(tokenizer.decode(ids, skip_special_tokens=False))
    scored = [token for token, mark in zip(ids, stored["marks"], strict=True) if not mark & 2]
    said = set(words(json.dumps(row)))
    if words(tokenizer.decode(scored, skip_special_tokens=False)) != [w for w in written if w in said and w[-1] == "1"]:
        return "WRONG MASK"
    try:
        text = peer.apply_chat_template(
            row["messages"], tools=row.get("tools"), chat_template=template.read_text(), tokenize=False
        )
    except Exception:
        return "not taken by transformers"
    if ids == tokenizer.encode(text, add_special_tokens=False).ids:
        return "equal"
    return "keeps what transformers drops" if len(written) > len(words(text)) else "WRONG IDS"


def main() -> int:
    program, folder, *templates = sys.argv[1:]
    peer, is_wrong = AutoTokenizer.from_pretrained(folder), False
    for template in map(pathlib.Path, templates):
        verdicts = [verdict(program, folder, peer, template, row) for row in ROWS]
        is_wrong |= any(each.startswith("WRONG") for each in verdicts)
        print(template.name, *verdicts, sep=" | ")
    return 1 if is_wrong else 0


if __name__ == "__main__":
    sys.exit(main())
