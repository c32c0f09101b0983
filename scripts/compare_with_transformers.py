#!/usr/bin/env python3
"""Compare tessera with transformers on a real model: the loss of a text, a few steps on it, and greedy ids.

Needs torch, transformers and numpy. Exits with 1 if a loss differs by more than the tolerance, or an id at all.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

TOLERANCE = 1e-3
STEPS, RATE = 3, 2e-5
PROMPT, NEW_TOKENS = 32, 32


def loss_of(model: torch.nn.Module, ids: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.cross_entropy(model(input_ids=ids[None, :-1], use_cache=False).logits[0], ids[1:])


def reference_losses(folder: Path, ids: torch.Tensor, steps: int) -> list[float]:
    """The loss before each of `steps` steps of tessera's default AdamW, and after the last."""
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    groups = [{"params": [p], "weight_decay": 0.1 if p.ndim >= 2 else 0.0} for p in model.parameters()]
    optimizer = torch.optim.AdamW(groups, lr=RATE, betas=(0.9, 0.95))
    losses = []
    for _ in range(steps):
        loss = loss_of(model, ids)
        losses.append(loss.item())
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    with torch.no_grad():
        return [*losses, loss_of(model, ids).item()]


def reference_ids(folder: Path, prompt: list[int]) -> list[int]:
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    text = model.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=NEW_TOKENS)
    return list(text[0, len(prompt) :].tolist())


def greedy_ids(args: argparse.Namespace, mesh: str, prompt: list[int]) -> list[int]:
    options = ["--prompt-ids", ",".join(map(str, prompt)), "--max-tokens", str(NEW_TOKENS), "--temperature", "0"]
    command = [args.tessera, "generate", "--model", args.model, "--mesh", mesh, *options, "--json"]
    return list(json.loads(subprocess.check_output(command).splitlines()[-1])["ids"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a Hugging Face folder")
    parser.add_argument("text", type=Path)
    parser.add_argument("--tokens", type=int, default=512, help="how many of the text's tokens to use")
    parser.add_argument("--mesh", action="append", help="may be repeated")
    parser.add_argument("--tessera", default="build/bin/tessera")
    args = parser.parse_args()

    ids = AutoTokenizer.from_pretrained(args.model)(" ".join(args.text.read_text().split())).input_ids[: args.tokens]
    expected = reference_losses(args.model, torch.tensor(ids), STEPS)
    print(f"{len(ids)} tokens; transformers: {expected[0]:.6f}, and {expected[-1]:.6f} after {STEPS} steps")

    continuation = reference_ids(args.model, ids[:PROMPT])
    worst, same_ids = 0.0, True
    for mesh in args.mesh or ["data=1"]:
        with tempfile.TemporaryDirectory() as scratch:
            data, tuned = Path(scratch) / "ids.npy", Path(scratch) / "tuned"
            np.save(data, np.array([ids]))
            common = ["--data", data, "--mesh", mesh, "--batch", 1, "--json"]
            training = ["--steps", STEPS, "--lr", RATE, "--schedule", "constant", "--aux-loss", 0, "--out", tuned]
            losses = []
            for words in (
                ["eval", "--model", args.model],
                ["train", "--model", args.model, *training],
                ["eval", "--model", tuned],
            ):
                command = [str(word) for word in (args.tessera, *words, *common)]
                losses.append(json.loads(subprocess.check_output(command).splitlines()[-1])["loss"])
            reloaded = reference_losses(tuned, torch.tensor(ids), 0)[0]
        print(f"{mesh}: {losses[0]:.6f}, and {losses[2]:.6f} after; transformers finds {reloaded:.6f} in its output")
        worst = max(worst, abs(losses[0] - expected[0]), abs(losses[2] - expected[-1]), abs(reloaded - losses[2]))
        same = greedy_ids(args, mesh, ids[:PROMPT]) == continuation
        print(f"{mesh}: {len(continuation)} greedy ids {'agree' if same else 'differ'}")
        same_ids &= same
    print(f"largest difference: {worst:.1e}")
    return 0 if worst <= TOLERANCE and same_ids else 1


if __name__ == "__main__":
    sys.exit(main())
