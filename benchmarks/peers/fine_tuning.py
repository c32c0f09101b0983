"""Fine-tunes a published model on a text, with tessera on two ranks and with PyTorch, and prints a table."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from contests import BATCH, LENGTH, TORCH_PEER, speed
from processes import THREADS, Figures, figures_of, take_turns

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
STEPS, RATE = 32, 1e-4
ON_TWO_RANKS = ["--dtype", "bfloat16", "--mesh", "fsdp=2", "--threads", THREADS, "--json"]
RECIPES = {"tessera, bfloat16": "none", "tessera, `fp8_block`": "fp8_block"}
PEER = "PyTorch, bfloat16 autocast"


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


def speeds(programs: Path, rounds: int) -> dict[str, float]:
    """Whole runs take minutes, over which a shared machine drifts. So their steps are timed apart, in turns."""
    from huggingface_hub import hf_hub_download  # Only this part needs it.

    step = [Path(hf_hub_download(MODEL, "config.json")).parent, "--batch", BATCH, "--seq", LENGTH]
    own = [programs / "tessera-bench", "step", *step, *ON_TWO_RANKS]
    commands = {name: [*own, "--quantization", recipe] for name, recipe in RECIPES.items()}
    results = take_turns({**commands, PEER: [*TORCH_PEER, *step, "--autocast"]}, rounds)
    return {name: speed(result) for name, result in results.items()}


def runs(tessera: Path, text: Path, scratch: Path) -> Iterator[tuple[str, Figures]]:
    training, held_out = scratch / "training.npy", scratch / "held-out.npy"
    write_rows(tessera, text, training, held_out)
    before = figures_of(tessera, "eval", "--model", MODEL, "--data", held_out, "--json")
    yield "before tuning", {"validation_loss": before["loss"]}
    shared = ["--data", training, "--validation", held_out, "--batch", BATCH, "--steps", STEPS, "--lr", RATE]
    own = [tessera, "train", "--model", MODEL, *shared, "--validate-every", STEPS, "--schedule", "constant"]
    for name, recipe in RECIPES.items():
        yield name, figures_of(*own, "--no-shuffle", *ON_TWO_RANKS, "--quantization", recipe)
    yield PEER, figures_of(*TORCH_PEER, MODEL, "--autocast", *shared)


def print_fine_tuning(programs: Path, text: Path, rounds: int) -> None:
    print("\n| run | tokens/s | peak MiB | held-out loss |\n|---|---|---|---|", flush=True)
    tokens_per_s = speeds(programs, rounds)
    with tempfile.TemporaryDirectory() as scratch:
        for name, run in runs(programs / "tessera", text, Path(scratch)):
            cost = f"{tokens_per_s[name]:.0f} | {run['mib']:.0f}" if name in tokens_per_s else " | "
            print(f"| {name} | {cost} | {run['validation_loss']:.4f} |", flush=True)
