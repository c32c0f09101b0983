#!/usr/bin/env python3
"""Convert a real model to FP8, and measure its perplexity, its peak memory and what transformers makes of it.

Needs torch, transformers, accelerate, numpy and GNU time. Exits with 1 if a figure is beyond its bound.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

MB = 1e6
ROW, LOGIT_POSITIONS, PROMPT, NEW_TOKENS = 512, 64, 32, 32


def run(tessera: str, *words: Any) -> dict[str, Any]:
    """The command's result, with its peak resident bytes as `peak`."""
    # A child of this process would inherit its peak, which torch makes large.
    with tempfile.NamedTemporaryFile("r") as peak:
        output = subprocess.check_output(["time", "-f", "%M", "-o", peak.name, tessera, *map(str, words), "--json"])
        return dict(json.loads(output.splitlines()[-1]), peak=int(peak.read()) * 1024)


def tensor_sizes(folder: Path) -> list[int]:
    return [tensor.nbytes for file in folder.glob("*.safetensors") for tensor in load_file(file).values()]


def logit_error(tessera: str, folder: Path, ids: list[int], scratch: Path) -> float:
    """The largest difference between the logits of tessera and of transformers, which both read `folder`."""
    np.save(scratch / "row.npy", np.array([ids]))
    run(tessera, "eval", "--model", folder, "--data", scratch / "row.npy", "--logits", scratch / "logits")
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        expected = model(input_ids=torch.tensor([ids[:-1]]), use_cache=False).logits
    return float((load_file(scratch / "logits")["logits"] - expected).abs().max())


def measure(args: argparse.Namespace, scratch: Path) -> list[tuple[str, float, float]]:
    """Each figure's name, value and bound."""
    ids = AutoTokenizer.from_pretrained(args.model)(" ".join(args.text.read_text().split())).input_ids
    np.save(scratch / "ids.npy", np.array(ids))
    fp8, whole, tuned = scratch / "fp8", scratch / "whole-blocks", scratch / "tuned"

    def perplexity(folder: Path) -> float:
        data = ["--data", scratch / "ids.npy", "--seq", ROW, "--batch", 1]
        return float(run(args.tessera, "eval", "--model", folder, *data)["perplexity"])

    converted = run(args.tessera, "convert", "--model", args.model, "--out", fp8, "--weights", "fp8")
    before, after = perplexity(args.model), perplexity(fp8)
    prompt = ["--prompt-ids", ",".join(map(str, ids[:PROMPT])), "--max-tokens", NEW_TOKENS, "--ignore-eos"]
    generated = run(args.tessera, "generate", "--model", fp8, *prompt)
    file_bytes = sum(tensor_sizes(fp8))
    print(f"{len(ids)} tokens: perplexity {before:.3f}, and {after:.3f} in FP8, which takes {file_bytes / MB:.0f} MB")

    run(args.tessera, "convert", "--model", args.model, "--out", whole, "--weights", "fp8", "--fp8-block", args.block)
    training = ["--data", scratch / "ids.npy", "--seq", 64, "--batch", 1, "--steps", 2, "--lr", 1e-3]
    run(args.tessera, "train", "--model", whole, *training, "--out", tuned, "--weights", "fp8")
    row = ids[: LOGIT_POSITIONS + 1]
    return [
        ("perplexity's rise, %", 100 * (after / before - 1), 2),
        ("convert's peak, MB", converted["peak"] / MB, 3 * max(tensor_sizes(args.model)) / MB + 100),
        ("generate's peak, MB", generated["peak"] / MB, 1.2 * file_bytes / MB + 100),
        ("logits of convert's output against transformers", logit_error(args.tessera, whole, row, scratch), 1e-3),
        ("logits of train's output against transformers", logit_error(args.tessera, tuned, row, scratch), 1e-3),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a Hugging Face folder")
    parser.add_argument("text", type=Path)
    parser.add_argument("--block", type=int, default=128, help="for transformers: one that divides every matrix")
    parser.add_argument("--tessera", default="build/bin/tessera")
    with tempfile.TemporaryDirectory() as scratch:
        figures = measure(parser.parse_args(), Path(scratch))
    for name, value, bound in figures:
        print(f"{name}: {value:.3g} (at most {bound:.3g})")
    return 0 if all(value <= bound for _, value, bound in figures) else 1


if __name__ == "__main__":
    sys.exit(main())
