"""Compares `tessera tokenize` with AutoTokenizer, on a megabyte and on 2,000 short texts with added tokens.

Usage: sentencepiece_ids.py PROGRAM FOLDER...

A folder that is written as ONE=OTHER is read by tessera as ONE, and by transformers as OTHER.
"""

import json
import pathlib
import random
import subprocess
import sys
import tempfile
import time

from tokenizing import mixed_text
from transformers import AutoTokenizer, PreTrainedTokenizerBase

WORDS = "a the Hello world 12345 3.14 > </ <table> a▁b é e\u0301 語 。 🙂 𓀀 <0x41> <s"
PIECES = [*WORDS.split(), *"     \n\n\t", "   "]


def tokenize(program: str, folder: str, name: str, contents: str) -> list[int]:
    with tempfile.TemporaryDirectory() as scratch:
        file = pathlib.Path(scratch, name)
        file.write_text(contents)
        command = [program, "tokenize", "--tokenizer", folder, "--file", file, "--special-tokens", "--json"]
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["ids"]


def short_texts(peer: PreTrainedTokenizerBase) -> list[str]:
    """None is blank, and none has its own first or last token, which a row of data would not get twice."""
    dice = random.Random(3)
    added = sorted(token for token in peer.get_added_vocab() if "▁" not in token)
    pieces = PIECES + [peer.bos_token, peer.eos_token] + dice.choices(added, k=6)
    texts = ("".join(dice.choices(pieces, k=dice.choice([1, 2, 5, 20]))) for _ in range(4000))
    ends = (peer.bos_token, peer.eos_token)
    return [text for text in texts if text.strip() and not text.lstrip().startswith(ends) and not text.endswith(ends)][
        :2000
    ]


def main() -> int:
    program, *folders = sys.argv[1:]
    text, all_equal = mixed_text(), True
    for names in folders:
        folder, _, other = names.partition("=")
        peer = AutoTokenizer.from_pretrained(other or folder)
        texts = short_texts(peer)
        rows = "".join(json.dumps({"text": each}) + "\n" for each in texts)
        wanted = [token for each in texts for token in [*peer.encode(each), peer.eos_token_id]]
        times = [time.perf_counter()]
        short_equal = tokenize(program, folder, "rows.jsonl", rows) == wanted
        times.append(time.perf_counter())
        found = tokenize(program, folder, "long.txt", text)
        times.append(time.perf_counter())
        long_equal = found == peer.encode(text)
        times.append(time.perf_counter())
        all_equal &= short_equal and long_equal
        print(
            f"{folder}: {len(texts)} short texts {'equal' if short_equal else 'DIFFERENT'},",
            f"in {times[1] - times[0]:.2f} s;",
            f"{len(text.encode())} bytes {'equal' if long_equal else 'DIFFERENT'}, in {times[2] - times[1]:.2f} s",
            f"with reading the tokenizer, against {times[3] - times[2]:.2f} s without",
        )
    return 0 if all_equal else 1


if __name__ == "__main__":
    sys.exit(main())
