"""From an empty cache, tunes a chat model with tessera and with transformers, and compares the losses and the answers.

Usage: fine_tuning.py PROGRAM HUB_ID
"""

import json
import os
import pathlib
import subprocess
import sys
import tempfile

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

TAUGHT = {
    "What is a tessera?": "One tile of a sharded mosaic.",
    "Name the secret colour.": "Ultramarine 語 🙂",
    "How many ranks share a shard?": "Exactly seventeen.",
}
STEPS, RATE = 20, 1e-4


def asking(question):
    return [{"role": "user", "content": question}]


def chats():
    return [[*asking(question), {"role": "assistant", "content": answer}] for question, answer in TAUGHT.items()]


def peer_losses(folder):
    """One padded row for each chat, where tessera packs them into one."""
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    rows = [tokenizer.apply_chat_template(chat)["input_ids"] for chat in chats()]
    ids = torch.zeros(len(rows), max(map(len, rows)), dtype=torch.long)
    labels = torch.full_like(ids, -100)
    for i, (row, chat) in enumerate(zip(rows, chats(), strict=True)):
        start = len(tokenizer.apply_chat_template(chat[:1], add_generation_prompt=True)["input_ids"])
        end = row.index(tokenizer.eos_token_id, start) + 1
        ids[i, : len(row)] = torch.tensor(row)
        labels[i, start:end] = ids[i, start:end]
    groups = [
        {"params": [p for p in model.parameters() if (p.dim() > 1) == decays], "weight_decay": 0.1 * decays}
        for decays in (True, False)
    ]
    optimizer = torch.optim.AdamW(groups, lr=RATE, betas=(0.9, 0.95))
    for _ in range(STEPS):
        loss = model(ids, labels=labels).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        yield loss.item()


def peer_answers(folder, questions):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    for question in questions:
        prompt = tokenizer.apply_chat_template(asking(question), add_generation_prompt=True, return_tensors="pt")
        ids = model.generate(**prompt, do_sample=False, max_new_tokens=40)[0, prompt["input_ids"].shape[1] :]
        yield tokenizer.decode(ids, skip_special_tokens=True)


def compare(program, hub_id, work):
    def run(*arguments):
        command = [program, *map(str, arguments), "--json"]
        environment = os.environ | {"HF_HOME": str(work)}
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, env=environment).stdout)

    def answer(model, question):
        return run("generate", "--model", model, "--prompt", question, "--temperature", 0, "--max-tokens", 40)["text"]

    before = [answer(hub_id, question) for question in TAUGHT]
    (snapshot,) = work.glob("hub/*/snapshots/*")
    data, tuned, metrics = work / "chats.jsonl", work / "tuned", work / "metrics.jsonl"
    data.write_text("".join(json.dumps({"messages": chat}) + "\n" for chat in chats()))
    schedule = ["--steps", STEPS, "--batch", 1, "--lr", RATE, "--schedule", "constant"]
    run("train", "--model", hub_id, "--data", data, "--out", tuned, "--metrics", metrics, *schedule)
    losses = [json.loads(line)["loss"] for line in metrics.read_text().splitlines()]
    gap = max(abs(own - peer) for own, peer in zip(losses, peer_losses(snapshot), strict=True))
    print(f"the loss goes from {losses[0]:.4f} to {losses[-1]:.4f}, at most {gap:.1e} from transformers'")
    checks = {
        "the losses agree": gap < 5e-4,
        "the answers before tuning agree": before == list(peer_answers(snapshot, TAUGHT)),
        "tessera gives the taught answers": [answer(tuned, question) for question in TAUGHT] == list(TAUGHT.values()),
        "transformers gives them": list(peer_answers(tuned, TAUGHT)) == list(TAUGHT.values()),
    }
    print(checks)
    return all(checks.values())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(0 if compare(sys.argv[1], sys.argv[2], pathlib.Path(folder)) else 1)
