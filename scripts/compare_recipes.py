#!/usr/bin/env python3
"""Measure quantization recipes: the validation loss that they reach on a text, or the time of a step.

`losses` needs matplotlib.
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
SMOOTHING_STEPS, WARM_UP_STEPS = 25, 2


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


def column(metrics: Path, key: str) -> list[float]:
    return [json.loads(line)[key] for line in metrics.read_text().splitlines()]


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
        return Outcome(column(metrics, "loss"), found["loss"])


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


def compare_steps(args: argparse.Namespace, scratch: Path) -> None:
    job = ["--data", "synthetic", "--batch", 4, "--seq", 512, "--steps", WARM_UP_STEPS + args.steps]
    for model in args.models:
        rates: dict[str, list[float]] = {recipe: [] for recipe in [BASELINE, *args.recipes]}
        for _, recipe in product(range(args.rounds), rates):
            call(args.tessera, "train", "--model", model, "--quantization", recipe, *job, "--metrics", scratch / "m")
            rates[recipe] += column(scratch / "m", "tokens_per_s")[WARM_UP_STEPS:]
        for recipe, own in rates.items():
            rate = statistics.median(own)
            print(f"{model} {recipe}: {rate:.0f} tokens/s, {statistics.median(rates[BASELINE]) / rate:.2f}x the time")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    losses = commands.add_parser("losses", help="train in bfloat16 with and without each recipe, and validate")
    losses.add_argument("text", type=Path)
    losses.add_argument("plot", type=Path, help="the picture to write")
    losses.add_argument("--models", nargs="+", default=["qwen3-tiny", "qwen3-moe-tiny"])
    for name, default in {"seeds": 3, "steps": 500, "batch": 8, "seq": 128, "lr": 2e-3}.items():
        losses.add_argument(f"--{name}", type=type(default), default=default)
    steps = commands.add_parser("steps", help="time steps of 4 x 512 tokens in float32 with and without each recipe")
    steps.add_argument("models", nargs="+")
    steps.add_argument("--rounds", type=int, default=2, help="the recipes take turns so many times")
    steps.add_argument("--steps", type=int, default=3, help="timed steps in each turn")
    for command, compare in (losses, compare_losses), (steps, compare_steps):
        command.add_argument("--recipes", nargs="+", default=FP8_RECIPES)
        command.add_argument("--tessera", default="build/bin/tessera")
        command.set_defaults(compare=compare)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        args.compare(args, Path(scratch))


if __name__ == "__main__":
    main()
