#!/usr/bin/env python3
"""Compare how fast `tessera generate` decodes one prompt and a batch of them, and check that the answers are equal.

benchmarks/prompts.py HuggingFaceTB/SmolLM2-135M-Instruct
"""

import argparse
import json
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any

SUBJECTS = ["tides", "a lighthouse in winter", "how bread rises", "the first telescopes and who built them"]
REQUESTS = ["Explain {}.", "Write a story about {}.", "What should a child know about {}?", "Write a poem on {}."]


def generate(command: list[str], prompts: list[str]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "prompts.jsonl"
        file.write_text("".join(json.dumps({"prompt": prompt}) + "\n" for prompt in prompts))
        done = subprocess.run([*command, "--prompts", file], stdout=subprocess.PIPE, text=True, check=True)
    return dict(json.loads(done.stdout.splitlines()[-1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to tessera.")
    parser.add_argument("model")
    parser.add_argument("--tessera", default="build/bin/tessera")
    parser.add_argument("--turns", type=int, default=5)
    arguments, options = parser.parse_known_args()
    command = [arguments.tessera, "generate", "--model", arguments.model, "--json", "--temperature", "0"]
    command += ["--ignore-eos", "--max-tokens", "64", *options]
    prompts = [request.format(subject) for request in REQUESTS for subject in SUBJECTS]

    # The two take turns, so that a drift in the machine's speed hits both.
    turns = [(generate(command, prompts[:1]), generate(command, prompts)) for _ in range(arguments.turns)]
    for key in ("decode_tokens_per_s", "tokens_per_s"):
        one, many = (statistics.median(turn[side][key] for turn in turns) for side in (0, 1))
        print(f"{key}: {one:.0f} for one prompt, {many:.0f} for {len(prompts)}, {many / one:.2f} times as many")
    alone = generate([*command, "--batch", "1"], prompts)["rows"]
    equal = sum(a == b for a, b in zip(alone, turns[0][1]["rows"], strict=True))
    print(f"{equal} of {len(prompts)} answers equal those of the prompt alone")


if __name__ == "__main__":
    main()
