"""Times PyTorch, and prints JSON lines as `tessera-bench` does. It runs in a process of its own."""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch


def median_seconds(work: Callable[[], None], rounds: int, paced: bool = False) -> float:
    """After two rounds that are not timed. If paced, it waits for a line of input before each, and reports each."""
    work()
    seconds = []
    for turn in range(1 + rounds):
        if paced and turn > 0:
            input()
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
        if paced:
            print(json.dumps({"name": "round" if turn > 0 else "warm-up", "seconds": seconds[-1]}), flush=True)
    return statistics.median(seconds[1:])


def loss_of(model: Any, rows: torch.Tensor, autocast: bool) -> torch.Tensor:
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        scores = model(input_ids=rows[:, :-1], use_cache=False).logits
        return torch.nn.functional.cross_entropy(scores.flatten(0, 1), rows[:, 1:].flatten())


def trainer_of(model: Any, args: argparse.Namespace) -> Callable[[torch.Tensor], None]:
    """Takes a step on some rows, with tessera's default optimizer."""
    trained = [p for p in model.parameters() if p.requires_grad]
    groups = [
        {"params": [p for p in trained if (p.dim() > 1) == decays], "weight_decay": 0.1 * decays}
        for decays in (True, False)
    ]
    optimizer = torch.optim.AdamW(groups, lr=args.lr, betas=(0.9, 0.95), fused=True)
    run = torch.compile(model) if args.compile else model

    def step(rows: torch.Tensor) -> None:
        loss_of(run, rows, args.autocast).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return step


def time_step(args: argparse.Namespace) -> dict[str, float]:
    from transformers import AutoConfig, AutoModelForCausalLM  # An operation's timing does without its import.

    config = AutoConfig.from_pretrained(args.model)
    model = AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    if args.lora_rank:
        from peft import LoraConfig, get_peft_model

        model = get_peft_model(model, LoraConfig(r=args.lora_rank, target_modules="all-linear"))
    step = trainer_of(model.train(), args)
    shape = (args.batch, args.seq + 1)
    seconds = median_seconds(lambda: step(torch.randint(config.vocab_size, shape)), args.rounds, args.paced)
    return {"tokens_per_s": args.batch * args.seq / seconds}


def fine_tune(args: argparse.Namespace) -> dict[str, float]:
    import numpy as np
    from transformers import AutoModelForCausalLM

    training, held_out = (torch.from_numpy(np.load(path)).long() for path in (args.data, args.validation))
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32).train()
    step, batches = trainer_of(model, args), iter(training.split(args.batch))
    seconds = median_seconds(lambda: step(next(batches)), args.steps - 2)
    with torch.no_grad():
        losses = [loss_of(model, row, args.autocast).item() for row in held_out.split(1)]
    return {"tokens_per_s": args.batch * (training.shape[1] - 1) / seconds, "validation_loss": statistics.mean(losses)}


def time_operation(rounds: int) -> dict[str, float]:
    """The same chains as `tessera-bench operation`."""
    x, w = torch.randn(4, 4), torch.ones(4, 4, requires_grad=True)

    def chains() -> None:
        for _ in range(200):
            y = x
            for _ in range(100):
                y = y * w
            torch.autograd.grad(y, w, x)

    return {"microseconds": median_seconds(chains, rounds) / 20000 * 1e6}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a folder with a config.json, a hub id to tune on --data, or 'operation'")
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--seq", type=int, default=512)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--data", help="a .npy file of rows")
    parser.add_argument("--validation", help="another")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--lr", type=float, default=1e-4)
    parser.add_argument("--lora-rank", type=int, help="trains an adapter on all linear layers")
    parser.add_argument("--autocast", action="store_true", help="products in bfloat16")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--paced", action="store_true")
    parser.add_argument("--threads", type=int, required=True)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    if args.model == "operation":
        print(json.dumps(time_operation(args.rounds)))
    else:
        print(json.dumps(fine_tune(args) if args.data else time_step(args)))


if __name__ == "__main__":
    main()
