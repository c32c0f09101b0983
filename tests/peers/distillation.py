"""Distils one model into another with examples/distillation.cpp and with PyTorch, and compares losses and weights.

Usage: distillation.py EXAMPLE TEACHER_FOLDER STUDENT_FOLDER TOKENS_NPY

tests/trainer/distillation_test.cpp has PyTorch's losses for llama, qwen3 and qwen3/tokens.npy of tests/data/models.
"""

import json
import pathlib
import subprocess
import sys
import tempfile

import numpy as np
import torch
from transformers import AutoModelForCausalLM

STEPS, BATCH, RATE, TEMPERATURE = 6, 4, 1e-3, 2.0


def load(folder):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def peer_losses(teacher, student, rows):
    groups = [
        {"params": [p for p in student.parameters() if (p.dim() > 1) == decays], "weight_decay": 0.1 * decays}
        for decays in (True, False)
    ]
    optimizer = torch.optim.AdamW(groups, lr=RATE, betas=(0.9, 0.95))
    for batch in rows[: STEPS * BATCH, :-1].split(BATCH):
        with torch.no_grad():
            taught = (teacher(batch).logits / TEMPERATURE).log_softmax(-1).flatten(0, 1)
        learned = (student(batch).logits / TEMPERATURE).log_softmax(-1).flatten(0, 1)
        loss = TEMPERATURE**2 * torch.nn.functional.kl_div(learned, taught, reduction="batchmean", log_target=True)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(student.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        yield loss.item()


def compare(example, teacher, student, tokens, work):
    options = {"model": student, "data": tokens, "batch": BATCH, "lr": RATE, "schedule": "constant"}
    options |= {"out": work / "run", "metrics": work / "metrics.jsonl"}
    command = [example, "train", teacher, "--no-shuffle", "--resume", *(f"--{k}={v}" for k, v in options.items())]
    for steps in (STEPS // 2, STEPS):
        subprocess.run([*command, f"--steps={steps}"], check=True, capture_output=True)
    losses = [json.loads(line)["loss"] for line in (work / "metrics.jsonl").read_text().splitlines()]

    peer, start = load(student), load(student).state_dict()
    expected = list(peer_losses(load(teacher), peer, torch.from_numpy(np.load(tokens).astype(np.int64))))
    exported = load(work / "run").state_dict()
    loss_error = max(abs(a - b) for a, b in zip(losses, expected, strict=True))
    weight_error = max(
        ((exported[name] - weight).norm() / (weight - start[name]).norm()).item()
        for name, weight in peer.state_dict().items()
    )
    print("PyTorch's losses:", ", ".join(f"{loss:.6f}" for loss in expected))
    print(f"largest error of a loss: {loss_error:.1e}; of a tensor, over its change: {weight_error:.1e}")
    return loss_error < 1e-4 and weight_error < 1e-2


if __name__ == "__main__":
    example, teacher, student, tokens = sys.argv[1:]
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(0 if compare(example, teacher, student, tokens, pathlib.Path(scratch)) else 1)
