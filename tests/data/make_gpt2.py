"""Writes a tiny random GPT-2 in the layout of openai-community/gpt2, with what transformers computes from it.

Usage: make_gpt2.py FOLDER
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from transformers import GPT2Config, GPT2LMHeadModel

VOCABULARY, POSITIONS, LAYERS = 67, 16, 2
ROWS, LENGTH, PROMPT = 4, 12, 5
STEPS, RATE = 4, 1e-3


def as_published(tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    return {name.removeprefix("transformer."): tensor.detach().clone() for name, tensor in tensors.items()}


def write_model(folder: Path) -> None:
    config = GPT2Config(
        vocab_size=VOCABULARY,
        n_positions=POSITIONS,
        n_embd=24,
        n_layer=LAYERS,
        n_head=4,
        bos_token_id=0,
        eos_token_id=0,
        architectures=["GPT2LMHeadModel"],
    )
    config.save_pretrained(folder)
    tensors = as_published(dict(GPT2LMHeadModel(config).named_parameters()))
    for name, tensor in tensors.items():
        # Biases and scales are random too, so that a dropped or misplaced one shows.
        tensor.normal_(1.0 if "ln_" in name and name.endswith("weight") else 0.0, 0.25)
    for layer in range(LAYERS):
        tensors[f"h.{layer}.attn.bias"] = torch.ones(1, 1, POSITIONS, POSITIONS).tril()
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def loss_of(model: GPT2LMHeadModel, rows: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.cross_entropy(model(rows[:, :-1]).logits.flatten(0, 1), rows[:, 1:].flatten())


def training_losses(model: GPT2LMHeadModel, rows: torch.Tensor) -> list[float]:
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
    return losses


def main(folder: Path) -> None:
    torch.manual_seed(0)
    write_model(folder)
    model = GPT2LMHeadModel.from_pretrained(folder).eval()  # Without dropout.
    rows = torch.randint(VOCABULARY, (ROWS, LENGTH + 1))
    np.save(folder / "tokens.npy", rows.numpy().astype(np.int32))

    loss_of(model, rows).backward()
    (folder / "gradients").mkdir(exist_ok=True)
    gradients = as_published({name: p.grad for name, p in model.named_parameters()})
    save_file(gradients, folder / "gradients" / "model.safetensors")
    text = rows[:1, :PROMPT]
    with torch.no_grad():
        save_file({"logits": model(rows[:2, :-1]).logits}, folder / "expected.safetensors")
        while text.shape[1] < POSITIONS:
            text = torch.cat([text, model(text).logits[:, -1:].argmax(-1)], dim=1)
    results = {
        "prompt": text[0, :PROMPT].tolist(),
        "greedy": text[0, PROMPT:].tolist(),
        "losses": training_losses(model, rows),
    }
    (folder / "expected.json").write_text(json.dumps(results) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
