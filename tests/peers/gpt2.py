"""Compares examples/gpt2 with transformers on the published GPT-2: its loss, a few steps, and the exported folder.

Usage: gpt2.py PROGRAM
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel

MODEL = "openai-community/gpt2"
TEXT = Path("/usr/share/common-licenses/GPL-3")
ROWS, LENGTH = 2, 64
STEPS, RATE = 3, 2e-5
TOLERANCE = 1e-4


def run(program: str, *arguments: str) -> str:
    return subprocess.run([program, *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


def losses_in(output: str) -> list[float]:
    return [float(loss) for loss in re.findall(r"loss (\S+)", output)]


def loss_of(model: PreTrainedModel, rows: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.cross_entropy(model(rows[:, :-1]).logits.flatten(0, 1), rows[:, 1:].flatten())


def peer_losses(rows: torch.Tensor) -> list[float]:
    """The loss before each step and after the last, without dropout."""
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).eval()
    groups = [
        {"params": [p for p in model.parameters() if (p.dim() > 1) == decays], "weight_decay": 0.1 * decays}
        for decays in (True, False)
    ]
    optimizer = torch.optim.AdamW(groups, lr=RATE, betas=(0.9, 0.95))
    losses = []
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = loss_of(model, rows)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        losses.append(loss.item())
    return [*losses, loss_of(model, rows).item()]


def compare(what: str, ours: float, theirs: float) -> bool:
    print(f"{what:<32} tessera {ours:.6f}  transformers {theirs:.6f}", flush=True)
    return abs(ours - theirs) <= TOLERANCE


def main(program: str, folder: Path) -> bool:
    ids = AutoTokenizer.from_pretrained(MODEL)(" ".join(TEXT.read_text().split()[:200]))["input_ids"]
    rows = torch.tensor(ids[: ROWS * (LENGTH + 1)]).view(ROWS, -1)
    np.save(folder / "rows.npy", rows.numpy().astype(np.int32))
    model, data, tuned = f"--model={MODEL}", f"--data={folder / 'rows.npy'}", folder / "tuned"
    expected = peer_losses(rows)

    agree = [
        compare(f"loss on {mesh}", losses_in(run(program, "eval", model, data, f"--mesh={mesh}"))[0], expected[0])
        for mesh in ("data=1", "tensor=2")
    ]
    steps = [f"--steps={STEPS}", f"--batch={ROWS}", f"--lr={RATE}", "--schedule=constant", "--warmup=0"]
    steps += ["--set=embd_pdrop=0", "--set=resid_pdrop=0"]
    trained = losses_in(run(program, "train", model, data, *steps, "--mesh=tensor=2", f"--out={tuned}"))
    agree += [compare(f"step {i + 1} on tensor=2", trained[i], expected[i]) for i in range(STEPS)]

    ours = losses_in(run(program, "eval", f"--model={tuned}", data))[0]
    exported, report = AutoModelForCausalLM.from_pretrained(tuned, dtype=torch.float32, output_loading_info=True)
    print("transformers loads the export with", report)
    agree += [
        not any(report.values()),
        compare("after the steps", ours, expected[STEPS]),
        compare("the exported folder", ours, loss_of(exported.eval(), rows).item()),
        AutoTokenizer.from_pretrained(tuned).decode(ids) == AutoTokenizer.from_pretrained(MODEL).decode(ids),
    ]
    plan = run(program, "plan", model, "--mesh=tensor=2", "--seq=1024")
    print(plan, end="")
    return all(agree) and plan.startswith(f"{exported.num_parameters()} parameters")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(0 if main(sys.argv[1], Path(scratch)) else 1)
