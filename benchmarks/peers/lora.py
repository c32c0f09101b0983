"""Gives an FP8 copy of a published model an adapter, and compares that with PEFT on the dequantized model."""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from contests import TORCH_PEER
from fine_tuning import MODEL
from processes import THREADS, figures_of

RANK, STEPS = 16, 5
SHAPES = [(1, 64), (1, 256), (4, 256)]
TAUGHT = {
    "What is a tessera?": "One tile of a sharded mosaic.",
    "Name the secret colour.": "Ultramarine.",
    "How many ranks share a shard?": "Exactly seventeen.",
    "Who guards the checkpoints?": "A patient heron called Wilbur.",
    "Where do gradients sleep?": "In the accumulator, until the optimizer wakes them.",
    "What does the router eat?": "Softmax with a pinch of bias.",
}


def teach(tessera: Path, base: Path, adapter: Path) -> None:
    """With default settings, from a file that has each answer four times."""
    chats = [[{"role": "user", "content": q}, {"role": "assistant", "content": a}] for q, a in TAUGHT.items()]
    data = adapter.with_suffix(".jsonl")
    data.write_text("".join(json.dumps({"messages": chat}) + "\n" for chat in chats * 4))
    run = figures_of(tessera, "train", "--model", base, "--lora-rank", RANK, "--data", data, "--out", adapter, "--json")
    ask = [tessera, "generate", "--model", adapter, "--temperature", 0, "--max-tokens", 40, "--json", "--prompt"]
    right = sum(figures_of(*ask, question)["text"] == answer for question, answer in TAUGHT.items())
    print(f"after {run['steps']} steps, {right} of {len(TAUGHT)} answers are the taught ones")


def compare_logits(tessera: Path, dequantized: Path, adapter: Path) -> None:
    import numpy as np  # Only this part needs these.
    import torch
    from peft import PeftModel
    from safetensors.torch import load_file
    from transformers import AutoModelForCausalLM, AutoTokenizer

    ids = AutoTokenizer.from_pretrained(adapter)(" ".join(f"{q} {a}" for q, a in TAUGHT.items()))["input_ids"]
    rows, logits = adapter.with_suffix(".npy"), adapter.with_suffix(".safetensors")
    np.save(rows, np.array([ids], np.int32))
    figures_of(tessera, "eval", "--model", adapter, "--data", rows, "--logits", logits, "--json")
    model = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(dequantized, dtype=torch.float32), adapter)
    with torch.no_grad():
        gap = (model(torch.tensor([ids[:-1]])).logits - load_file(logits)["logits"]).abs().max()
    print(f"PEFT's logits are within {gap:.1e}")


def compare_steps(tessera: Path, base: Path, dequantized: Path, rounds: int) -> None:
    print("\n| tokens in a step | tessera, tokens/s | PEFT | ratio | tessera, peak MiB | PEFT |\n" + "|---" * 6 + "|")
    metrics = base.with_suffix(".jsonl")
    for batch, length in SHAPES:
        shape = ["--batch", batch, "--seq", length, "--lora-rank", RANK]
        own_speeds, peer_speeds = [], []
        for _ in range(rounds):
            run = ["--data", "synthetic", "--steps", STEPS, "--metrics", metrics, "--threads", THREADS, "--json"]
            own = figures_of(tessera, "train", "--model", base, *shape, *run)
            own_speeds.append(statistics.median(json.loads(line)["tokens_per_s"] for line in metrics.open()))
            peer = figures_of(*TORCH_PEER, dequantized, *shape, "--rounds", STEPS - 2)
            peer_speeds.append(peer["tokens_per_s"])
        speed, peer_speed = statistics.median(own_speeds), statistics.median(peer_speeds)
        cells = f"{speed:.0f} | {peer_speed:.0f} | {speed / peer_speed:.2f} | {own['mib']:.0f} | {peer['mib']:.0f}"
        print(f"| {batch} x {length} | {cells} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tessera", type=Path)
    parser.add_argument("--rounds", type=int, default=2, help="of timing; 0 only teaches and compares")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        base, dequantized, adapter = (Path(scratch) / name for name in ("fp8", "float32", "adapter"))
        convert = [args.tessera, "convert", "--json", "--model"]
        figures_of(*convert, MODEL, "--weights", "fp8", "--fp8-block", 64, "--out", base)
        figures_of(*convert, base, "--out", dequantized)
        if args.rounds > 0:  # First, since a child's peak memory starts from this process's.
            compare_steps(args.tessera, base, dequantized, args.rounds)
        teach(args.tessera, base, adapter)
        compare_logits(args.tessera, dequantized, adapter)


if __name__ == "__main__":
    main()
