#!/usr/bin/env python3
"""Puts PyTorch's speed beside the rows of tessera-bench-gpu, or times its training step."""

import argparse
import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

Row = dict[str, Any]
Work = Callable[[], object]

GOALS = {("gemm", "fp8_block"): 1300, ("gmm", "fp8_block"): 1100}
WARM_UP_STEPS = 3


def seconds_of(work: Work, repeats: int, turns: int = 5) -> float:
    times = []
    for _ in range(1 + turns):
        start = time.perf_counter()
        for _ in range(repeats):
            work()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / repeats)
    return statistics.median(times[1:])


def normal(*shape: int) -> torch.Tensor:
    return torch.randn(*shape, dtype=torch.bfloat16)


def product(recipe: str, m: int, n: int, k: int) -> Work:
    x, w = normal(m, k), normal(n, k)
    if recipe == "bfloat16":
        return lambda: x @ w.T
    x, w = x.to(torch.float8_e4m3fn), w.to(torch.float8_e4m3fn)
    tiles = -(-k // 128)
    of_x, of_w = {
        "fp8_tensor": (torch.ones(()), torch.ones(())),
        "fp8_channel": (torch.ones(m, 1), torch.ones(1, n)),
        "fp8_block": (torch.ones(tiles, m).T, torch.ones(-(-n // 128), tiles).T),
    }[recipe]
    return lambda: torch._scaled_mm(x, w.T, of_x, of_w, out_dtype=torch.bfloat16)


def weight_gradient(m: int, n: int, k: int) -> Work:
    dy, x = (normal(lines, m).to(torch.float8_e4m3fn) for lines in (n, k))
    of_dy, of_x = (torch.ones(-(-m // 128), lines) for lines in (n, k))
    return lambda: torch._scaled_mm(dy, x.T, of_dy.T, of_x, out_dtype=torch.float32)


def grouped_product(row: Row) -> Work:
    groups, m, n, k = row["groups"], row["m"], row["n"], row["k"]
    if row["recipe"] != "bfloat16":
        # PyTorch has no grouped product with block scales, so this is a loop, and without the transposing.
        extents = {"gmm": (m, n, k), "gmm_input_gradient": (m, k, n), "tgmm": (n, k, m)}[row["kernel"]]
        each = [product(row["recipe"], *extents) for _ in range(groups)]
        return lambda: [work() for work in each]
    x, dy, w = normal(groups * m, k), normal(groups * m, n), normal(groups, n, k)
    ends = torch.arange(1, groups + 1, dtype=torch.int32) * m
    a, b = {"gmm": (x, w.mT), "gmm_input_gradient": (dy, w), "tgmm": (dy.T, x)}[row["kernel"]]
    return lambda: torch._grouped_mm(a, b, offs=ends)


def attention(row: Row) -> Work:
    q, k, v = (
        normal(row["batch"], row["length"], heads, row["width"]).transpose(1, 2).requires_grad_()
        for heads in (row["heads"], row["kv_heads"], row["kv_heads"])
    )

    def forward() -> torch.Tensor:
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)

    if row["kernel"] == "attention":
        return forward
    out = forward()
    grad = torch.randn_like(out)
    return lambda: torch.autograd.grad(out, (q, k, v), grad, retain_graph=True)


def kernel_tflops(row: Row, repeats: int) -> float:
    if row["kernel"] == "gemm":
        work = product(row["recipe"], row["m"], row["n"], row["k"])
    elif row["kernel"] == "gemm_weight_gradient":
        work = weight_gradient(row["m"], row["n"], row["k"])
    else:
        work = grouped_product(row) if "groups" in row else attention(row)
    return float(row["flops"]) / seconds_of(work, repeats) / 1e12


def next_token_loss(hidden: torch.Tensor, head: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.cross_entropy((hidden @ head.T).flatten(0, 1).float(), targets.flatten())


def training_speed(folder: Path, overrides: list[str], batch: int, length: int, compiled: bool) -> float:
    """As torchtitan trains: bfloat16 parameters with float32 masters, and each layer and the loss compiled apart."""
    from transformers import AutoConfig, AutoModelForCausalLM

    settings = json.loads((folder / "config.json").read_text())
    settings |= {key: json.loads(value) for key, value in (each.split("=", 1) for each in overrides)}
    config = AutoConfig.for_model(**settings)
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).train()
    parameters = list(model.parameters())
    masters = [parameter.detach().float() for parameter in parameters]
    gradients = [torch.empty_like(master) for master in masters]
    for master, gradient in zip(masters, gradients, strict=True):
        master.grad = gradient
    optimizer = torch.optim.AdamW(masters, lr=1e-4, betas=(0.9, 0.95), fused=True)
    loss_of = torch.compile(next_token_loss) if compiled else next_token_loss
    if compiled:
        for layer in model.model.layers:
            layer.compile()
    ids, targets = torch.randint(config.vocab_size, (2, batch, length))

    def step() -> None:
        hidden = model.model(input_ids=ids, use_cache=False).last_hidden_state
        narrow = torch.autograd.grad(loss_of(hidden, model.lm_head.weight, targets), parameters)
        with torch.no_grad():
            torch._foreach_copy_(gradients, narrow)
            torch.nn.utils.clip_grad_norm_(masters, 1.0)
            optimizer.step()
            torch._foreach_copy_(parameters, masters)

    seconds_of(step, WARM_UP_STEPS, 1)
    return batch * length / seconds_of(step, 1)


def attempt(what: str, measure: Callable[..., float], *arguments: object) -> float | None:
    """PyTorch lacks some of these on some GPUs and releases. That leaves a gap, and the rest goes on."""
    try:
        return measure(*arguments)
    except Exception as error:
        print(f"PyTorch could not run {what}: {str(error).splitlines()[0]}", file=sys.stderr)
        return None


def show(name: str, *figures: float | None) -> None:
    print(f"{name:<32}" + "".join(f"{'-' if x is None else f'{x:.6g}':>12}" for x in figures), flush=True)


def compare_kernels(path: Path, repeats: int) -> None:
    print(f"{'TFLOP/s':<32}{'tessera':>12}{'cuBLASLt':>12}{'PyTorch':>12}{'H100 goal':>12}")
    for row in map(json.loads, path.read_text().splitlines()):
        if "tflops" not in row:
            continue
        name = f"{row['kernel']} {row['recipe']}"
        theirs = None if row["recipe"] == "packed" else attempt(name, kernel_tflops, row, repeats)
        show(name, row["tflops"], row["cublaslt_tflops"], theirs, GOALS.get((row["kernel"], row["recipe"])))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("kernels").add_argument("rows", type=Path, help="what tessera-bench-gpu printed")
    step = commands.add_parser("step")
    step.add_argument("--model", type=Path, default=Path(__file__).parent / "model")
    step.add_argument("--set", action="append", default=[], metavar="KEY=JSON")
    step.add_argument("--batch", type=int, required=True)
    step.add_argument("--seq", type=int, required=True)
    step.add_argument("--compile", action="store_true")
    args = parser.parse_args()
    torch.set_default_device(args.device)

    print(f"PyTorch {torch.__version__} on {args.device}")
    if args.command == "kernels":
        compare_kernels(args.rows, 30 if args.device == "cuda" else 1)
    else:
        show("tokens/s", training_speed(args.model, args.set, args.batch, args.seq, args.compile))


if __name__ == "__main__":
    main()
