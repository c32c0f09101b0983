#!/usr/bin/env python3
"""Train in bfloat16 with and without each quantization recipe, and compare the validation losses.

Needs matplotlib.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

FP8_RECIPES = ["fp8_full", "fp8_block", "fp8_delayed", "fp8_weight_only"]
BASELINE = "none"
PIECE_LINES, HELD_OUT_EVERY = 50, 10
SMOOTHING_STEPS = 25


@dataclass(frozen=True)
class Run:
    model: str
    recipe: str
    seed: int


@dataclass(frozen=True)
class Outcome:
    training_losses: list[float]
    validation_loss: float


def call(tessera: str, *words: object) -> dict[str, Any]:
    done = subprocess.run([tessera, *map(str, words), "--json"], capture_output=True, text=True)
    if done.returncode != 0:
        raise SystemExit(done.stderr)
    return dict(json.loads(done.stdout.splitlines()[-1]))


def hold_out(text: Path, scratch: Path) -> None:
    """Every tenth piece is for validation, so that both parts cover the whole text."""
    lines = text.read_bytes().splitlines(keepends=True)
    for name, held in ("training.txt", False), ("validation.txt", True):
        part = (line for i, line in enumerate(lines) if (i // PIECE_LINES % HELD_OUT_EVERY == 0) == held)
        (scratch / name).write_bytes(b"".join(part))


def train_and_validate(args: argparse.Namespace, run: Run, scratch: Path) -> Outcome:
    common = ["--dtype", "bfloat16", "--quantization", run.recipe, "--threads", 1, "--seq", args.seq]
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        out, metrics = Path(folder, "model"), Path(folder, "metrics")
        schedule = ["--steps", args.steps, "--batch", args.batch, "--lr", args.lr, "--aux-loss", 0.01]
        files = ["--data", scratch / "training.txt", "--out", out, "--metrics", metrics]
        call(args.tessera, "train", "--model", run.model, "--seed", run.seed, *common, *schedule, *files)
        found = call(args.tessera, "eval", "--model", out, "--data", scratch / "validation.txt", *common)
        return Outcome([json.loads(line)["loss"] for line in metrics.read_text().splitlines()], found["loss"])


def plot(args: argparse.Namespace, outcomes: dict[Run, Outcome]) -> None:
    import matplotlib.pyplot as plt

    figure, rows = plt.subplots(len(args.models), 2, figsize=(10, 3.2 * len(args.models)), squeeze=False)
    recipes = [BASELINE, *args.recipes]
    labels = ["bfloat16", *args.recipes]
    for model, (curves, finals) in zip(args.models, rows, strict=True):
        runs = [[outcomes[Run(model, recipe, seed)] for seed in range(args.seeds)] for recipe in recipes]
        for place, (label, seeds) in enumerate(zip(labels, runs, strict=True)):
            ends = range(SMOOTHING_STEPS, args.steps + 1, SMOOTHING_STEPS)
            windows = [[x for run in seeds for x in run.training_losses[end - SMOOTHING_STEPS : end]] for end in ends]
            curves.plot(ends, list(map(statistics.mean, windows)), label=label, linewidth=1)
            finals.plot([place] * len(seeds), [run.validation_loss for run in seeds], "o")
        baseline = statistics.mean(run.validation_loss for run in runs[0])
        finals.axhspan(0.99 * baseline, 1.01 * baseline, color="0.92")
        finals.set_xticks(range(len(labels)), labels, fontsize=8)
        finals.set_title("validation loss by seed; shaded: bfloat16's mean ±1%", fontsize=10)
        curves.set_title(f"{model}: training loss by step", fontsize=10)
        curves.legend(fontsize=8)
    figure.tight_layout()
    figure.savefig(args.plot, dpi=90)


def compare_losses(args: argparse.Namespace, scratch: Path) -> None:
    hold_out(args.text, scratch)
    runs = [Run(*each) for each in product(args.models, [BASELINE, *args.recipes], range(args.seeds))]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        outcomes = dict(zip(runs, pool.map(lambda run: train_and_validate(args, run, scratch), runs), strict=True))
    for model, recipe in product(args.models, [BASELINE, *args.recipes]):
        own, plain = (
            [outcomes[Run(model, name, seed)].validation_loss for seed in range(args.seeds)]
            for name in (recipe, BASELINE)
        )
        mean = statistics.mean(own)
        print(
            f"{model} {recipe}: {mean:.4f}, {100 * (mean / statistics.mean(plain) - 1):+.2f}% against bfloat16;",
            f"the seeds span {100 * (max(own) - min(own)) / mean:.2f}%:",
            *(f"{loss:.4f}" for loss in own),
        )
    plot(args, outcomes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("plot", type=Path, help="the picture to write")
    parser.add_argument("--models", nargs="+", default=["qwen3-tiny", "qwen3-moe-tiny"])
    parser.add_argument("--recipes", nargs="+", default=FP8_RECIPES)
    for name, default in {"seeds": 3, "steps": 500, "batch": 8, "seq": 128, "lr": 2e-3}.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    parser.add_argument("--tessera", default="build/bin/tessera")
    with tempfile.TemporaryDirectory() as scratch:
        compare_losses(parser.parse_args(), Path(scratch))


if __name__ == "__main__":
    main()
