"""Compares the ids of chats under Jinja templates with transformers'.

Usage: chat_templates.py PROGRAM TOKENIZER_FOLDER TEMPLATE...
"""

import json
import pathlib
import subprocess
import sys
import tempfile

from tokenizers import Tokenizer
from transformers import AutoTokenizer


def turns(*pairs):
    return [{"role": role, "content": content} for role, content in pairs]


CALL = {"type": "function", "function": {"name": "add", "arguments": {"a": 1.5, "b": ["é", None]}}}
NUMBER = {"type": "number", "description": 'It\'s "a".'}
PARAMETERS = {"type": "object", "properties": {"a": NUMBER}, "required": ["a"]}
ROWS = [
    {"messages": turns(("user", " Hi 語\n"), ("assistant", "Hello. "))},
    {"messages": turns(("system", "Be brief."), ("user", "a"), ("assistant", "b"), ("user", "c"), ("assistant", "d"))},
    {"messages": turns(*[("user", "Why?"), ("assistant", "<think>\nHm.\n</think>\n\nBecause.")] * 2)},
    {
        "messages": [
            *turns(("user", "Add.")),
            {"role": "assistant", "content": "", "tool_calls": [CALL]},
            *turns(("tool", "3"), ("assistant", "It is 3."), ("user", "Sure?"), ("assistant", "Yes.")),
        ],
        "tools": [{"type": "function", "function": {"name": "add", "description": "Adds.", "parameters": PARAMETERS}}],
    },
]


def verdict(program, folder, peer, template, row):
    conversation = {"conversation": row["messages"], "tools": row.get("tools")}
    try:
        text = peer.apply_chat_template(**conversation, chat_template=template.read_text(), tokenize=False)
    except Exception:
        return "not taken by transformers"
    with tempfile.NamedTemporaryFile(suffix=".jsonl") as file:
        pathlib.Path(file.name).write_text(json.dumps(row))
        options = ["--tokenizer", folder, "--chat-template", template, "--file", file.name, "--json"]
        run = subprocess.run([program, "tokenize", *options], capture_output=True, text=True, check=False)
    if run.returncode != 0:
        return "refused: " + run.stderr.strip().split(template.name)[-1]
    # transformers' own classes may replace the file's pre-tokenizer.
    wanted = Tokenizer.from_file(f"{folder}/tokenizer.json").encode(text, add_special_tokens=False).ids
    return "equal" if json.loads(run.stdout)["ids"] == wanted else "DIFFERENT"


def main():
    program, folder, *templates = sys.argv[1:]
    peer, differs = AutoTokenizer.from_pretrained(folder), False
    for template in map(pathlib.Path, templates):
        verdicts = [verdict(program, folder, peer, template, row) for row in ROWS]
        differs |= "DIFFERENT" in verdicts
        print(template.name, *verdicts, sep=" | ")
    return 1 if differs else 0


if __name__ == "__main__":
    sys.exit(main())
