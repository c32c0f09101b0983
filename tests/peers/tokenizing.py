"""Compares `tessera tokenize` with the tokenizers library on a megabyte, and times it on one long word.

Usage: tokenizing.py PROGRAM TOKENIZER_JSON...
"""

import json
import pathlib
import random
import subprocess
import sys
import tempfile
import time

from tokenizers import Tokenizer

ROOT = pathlib.Path(__file__).resolve().parents[2]
# Latin, marks, Greek, Cyrillic, Hebrew, Arabic, Devanagari, Thai, Jamo, signs, kana, Han, Hangul, emoji.
SCRIPTS = [
    (0xA0, 0x24F), (0x300, 0x357), (0x391, 0x3C9), (0x410, 0x44F), (0x5D0, 0x5EA), (0x621, 0x669), (0x901, 0x96F),
    (0xE01, 0xE59), (0x1100, 0x11FF), (0x2000, 0x22FF), (0x3000, 0x30FF), (0x4E00, 0x9FA5), (0xAC00, 0xD7A3),
    (0x1F300, 0x1F64F),
]  # fmt: skip


def mixed_text():
    dice = random.Random(1)
    files = sorted([*ROOT.glob("docs/*.md"), *ROOT.glob("src/text/**/*.cpp"), *ROOT.glob("tests/data/*.py")])
    lines = [line for file in files for line in file.read_text().splitlines(keepends=True)]
    for _ in range(30000):
        first, last = dice.choice(SCRIPTS)
        word = "".join(chr(dice.randint(first, last)) for _ in range(dice.randint(1, 12)))
        lines.insert(dice.randrange(len(lines)), word + dice.choice(["", " ", " ", "  ", "\n", "'S", "1234", "\u200d"]))
    return "".join(lines)


def tokenize(program, tokenizer, text, *options):
    with tempfile.NamedTemporaryFile(suffix=".txt") as file:
        pathlib.Path(file.name).write_text(text)
        start = time.perf_counter()
        command = [program, "tokenize", "--tokenizer", tokenizer, "--file", file.name, "--json", *options]
        output = subprocess.run(command, capture_output=True, check=True).stdout
        seconds = time.perf_counter() - start
    return json.loads(output)["ids"], seconds


def main():
    program, *files = sys.argv[1:]
    text, dice, all_equal = mixed_text(), random.Random(2), True
    word = "".join(dice.choices("etaoinshrdlu", k=10_000_000))
    for file in files:
        peer = Tokenizer.from_file(file)
        start = time.perf_counter()
        wanted = peer.encode(text).ids
        peer_seconds = time.perf_counter() - start
        found, seconds = tokenize(program, file, text, "--special-tokens")
        (short, short_seconds), (_, long_seconds) = (tokenize(program, file, word[:n]) for n in (10**6, 10**7))
        loading = tokenize(program, file, "a")[1]
        equal = found == wanted and short == peer.encode(word[: 10**6]).ids
        all_equal &= equal
        print(
            f"{file}: {len(text.encode())} bytes, {len(found)} ids, {'equal' if equal else 'DIFFERENT'};",
            f"{loading:.2f} s to load, {seconds - loading:.2f} s against {peer_seconds:.2f} s;",
            f"words of 1 and 10 MB {short_seconds - loading:.2f} and {long_seconds - loading:.2f} s",
        )
    return 0 if all_equal else 1


if __name__ == "__main__":
    sys.exit(main())
