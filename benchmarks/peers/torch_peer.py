"""Times PyTorch in float32, and prints JSON lines as `tessera-bench` does. It runs in a process of its own."""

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


def time_step(folder: str, batch: int, length: int, rounds: int, compiled: bool, paced: bool) -> dict[str, float]:
    from transformers import AutoConfig, AutoModelForCausalLM  # An operation's timing does without its import.

    config = AutoConfig.from_pretrained(folder)
    model = AutoModelForCausalLM.from_config(config, dtype=torch.float32).train()
    run: Any = torch.compile(model) if compiled else model
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, betas=(0.9, 0.95), fused=True)

    def step() -> None:
        ids = torch.randint(config.vocab_size, (batch, length + 1))
        scores = run(input_ids=ids[:, :-1], use_cache=False).logits
        torch.nn.functional.cross_entropy(scores.flatten(0, 1), ids[:, 1:].flatten()).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return {"tokens_per_s": batch * length / median_seconds(step, rounds, paced)}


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
    parser.add_argument("model", help="a folder with a config.json, or 'operation'")
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--seq", type=int, default=512)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--paced", action="store_true")
    parser.add_argument("--threads", type=int, required=True)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    if args.model == "operation":
        print(json.dumps(time_operation(args.rounds)))
    else:
        print(json.dumps(time_step(args.model, args.batch, args.seq, args.rounds, args.compile, args.paced)))


if __name__ == "__main__":
    main()
