#!/usr/bin/env python3
"""Write how far transformers' own bfloat16 gradients lie from its float32 ones, for some of the cases in models/.

A case with experts also gets tokens whose routing rounding cannot flip, and their float32 gradients. README.md
describes the output.
"""

import argparse
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import make_models as harness
import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from safetensors.torch import save_file
from torch import Tensor
from torch.overrides import TorchFunctionMode
from transformers import AutoModelForCausalLM, PreTrainedModel, logging

HERE = Path(__file__).parent
CASES = ["llama", "qwen3", "qwen3_5", "deepseek_v3_plain", "qwen3_5_moe"]
SAFETY = 3  # a routing decision is won by this many times what bfloat16 does to 99 in 100 of such gaps


class Decisions(TorchFunctionMode):
    """Records the scores of each choice among experts, and how many are chosen."""

    def __init__(self) -> None:
        super().__init__()
        self.made: list[tuple[Tensor, int]] = []

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if func is torch.topk and (k := result.indices.shape[-1]) < args[0].shape[-1]:
            self.made.append((args[0].float(), k))
        return result


@torch.no_grad()
def decisions(model: PreTrainedModel, inputs: Tensor) -> list[tuple[Tensor, int]]:
    with Decisions() as recorded:
        harness.logits_of(model, inputs)
    return recorded.made


def gaps(model: PreTrainedModel, inputs: Tensor, reference: PreTrainedModel | None = None) -> Tensor:
    """[decision, row, position]: the relative lead of the experts that `reference` chooses over the others."""
    own = decisions(model, inputs)
    found = []
    for (scores, k), (ranked, _) in zip(own, decisions(reference, inputs) if reference else own, strict=True):
        ordered = scores.gather(-1, ranked.argsort(descending=True))
        chosen, rejected = ordered[..., :k].amin(-1), ordered[..., k:].amax(-1)
        found.append(((chosen - rejected) / chosen.abs()).view(inputs.shape))
    return torch.stack(found)


def clear_rows(exact: PreTrainedModel, narrow: PreTrainedModel, rows: Tensor, rng: Generator) -> Tensor:
    """Redraw each token whose routing is close. That changes only later decisions, so one sweep is enough."""
    rows = rows.clone()
    moves = (gaps(narrow, rows[:, :-1], exact) - gaps(exact, rows[:, :-1])).flatten(1)
    # Not the largest, since a flip in an earlier layer moves a few gaps by much more than rounding does.
    margins = SAFETY * moves.abs().quantile(0.99, 1, keepdim=True)
    for position in range(rows.shape[1] - 1):
        close = torch.arange(len(rows))
        for _ in range(harness.MAX_DRAWS):
            close = close[(gaps(exact, rows[close, : position + 1])[..., -1] < margins).any(0)]
            if len(close) == 0:
                break
            rows[close, position] = torch.from_numpy(rng.integers(exact.config.vocab_size, size=len(close)))
        else:
            raise RuntimeError("no token routes clearly here")
    if gaps(narrow, rows[:, :-1], exact).min() <= 0:
        raise RuntimeError("bfloat16 still flips a choice")
    return rows


def gradients(model: PreTrainedModel, rows: Tensor, case: harness.Case) -> harness.Tensors:
    logits = harness.logits_of(model, rows[:, :-1]).float()  # as transformers' own loss does
    loss = F.cross_entropy(logits.flatten(0, 1), rows[:, 1:].flatten())
    return {name: value.float() for name, value in harness.gradients(model, loss, case).items()}


def row_noise(errors: Tensor) -> Tensor:
    """The root mean square over the batches, and along the rows of a matrix."""
    squares = errors.square().mean(0)
    return (squares.mean(-1) if squares.ndim > 1 else squares).sqrt()


def make_case(source: Path, folder: Path, case: harness.Case) -> None:
    exact = harness.load_model(source, case)
    narrow = AutoModelForCausalLM.from_pretrained(
        source, dtype=torch.bfloat16, attn_implementation="eager", experts_implementation="eager"
    )
    rows = torch.from_numpy(np.load(source / "tokens.npy")).long()
    tensors = {}
    if decisions(exact, rows[:1]):
        rows = clear_rows(exact, narrow, rows, np.random.default_rng(case.seed))
        np.save(folder / "tokens.npy", rows[: harness.BATCH].numpy().astype(np.int32))
        tensors = gradients(exact, rows[: harness.BATCH], case)
    pairs = [(gradients(narrow, batch, case), gradients(exact, batch, case)) for batch in rows.split(harness.BATCH)]
    for name in pairs[0][0]:
        errors = torch.stack([rounded[name] - wanted[name] for rounded, wanted in pairs])
        tensors[name.replace("grad.", "noise.", 1)] = row_noise(errors)
    save_file(tensors, folder / "expected.safetensors")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out_dir", type=Path, help="each case replaces its own folder in here")
    out_dir = parser.parse_args().out_dir
    torch.set_num_threads(1)
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    cases = harness.read_cases(HERE / "cases.json") | harness.read_cases(HERE / "hybrid_cases.json")
    for name in CASES:
        folder = out_dir / name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        make_case(HERE / "models" / name, folder, cases[name])
        print(f"{name}: {sum(file.stat().st_size for file in folder.iterdir()) / 1e3:.0f} kB")


if __name__ == "__main__":
    main()
