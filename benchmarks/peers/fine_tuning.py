"""Fine-tunes a published model on a text, with tessera on two ranks and with PyTorch, and prints a table."""

import json
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

from contests import BATCH, LENGTH, TORCH_PEER
from processes import THREADS, Figures, figures_of

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
STEPS, RATE = 32, 1e-4


def write_rows(tessera: Path, text: Path, training: Path, held_out: Path) -> None:
    """Both sides read these ids in order. The last tenth of the rows is held out."""
    import numpy as np  # Only this part needs it.

    ids = figures_of(tessera, "tokenize", "--model", MODEL, "--file", text, "--json")["ids"]
    rows = np.array(ids[: len(ids) // (LENGTH + 1) * (LENGTH + 1)], np.int32).reshape(-1, LENGTH + 1)
    kept = len(rows) - len(rows) // 10
    if kept < STEPS * BATCH:
        raise SystemExit(f"{text} is too short: {STEPS} steps need {STEPS * BATCH} rows, and it gives {kept}")
    np.save(training, rows[:kept])
    np.save(held_out, rows[kept:])


def runs(tessera: Path, text: Path, scratch: Path) -> Iterator[tuple[str, Figures]]:
    training, held_out = scratch / "training.npy", scratch / "held-out.npy"
    write_rows(tessera, text, training, held_out)
    before = figures_of(tessera, "eval", "--model", MODEL, "--data", held_out, "--json")
    yield "before tuning", {"validation_loss": before["loss"]}
    shared = ["--data", training, "--validation", held_out, "--batch", BATCH, "--steps", STEPS, "--lr", RATE]
    own = [tessera, "train", "--model", MODEL, *shared, "--validate-every", STEPS, "--schedule", "constant"]
    own += ["--no-shuffle", "--dtype", "bfloat16", "--mesh", "fsdp=2", "--threads", THREADS, "--json"]
    for name, recipe in [("bfloat16", "none"), ("`fp8_block`", "fp8_block")]:
        metrics = scratch / f"{recipe}.jsonl"
        result = figures_of(*own, "--quantization", recipe, "--metrics", metrics)
        speeds = [json.loads(line)["tokens_per_s"] for line in metrics.read_text().splitlines()]
        yield f"tessera, {name}", {**result, "tokens_per_s": statistics.median(speeds)}
    yield "PyTorch, bfloat16 autocast", figures_of(*TORCH_PEER, MODEL, "--autocast", *shared)


def print_fine_tuning(programs: Path, text: Path) -> None:
    print("\n| run | tokens/s | peak MiB | held-out loss |\n|---|---|---|---|", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        for name, run in runs(programs / "tessera", text, Path(scratch)):
            cost = " | ".join(f"{run[key]:.0f}" if key in run else "" for key in ("tokens_per_s", "mib"))
            print(f"| {name} | {cost} | {run['validation_loss']:.4f} |", flush=True)
