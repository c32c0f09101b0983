"""Each function measures tessera beside one kind of peer, and gives rows of the table."""

import json
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from processes import THREADS, WORKLOADS, Command, Figures, figures_of, output_of, take_turns

TORCH_PEER = [sys.executable, Path(__file__).with_name("torch_peer.py"), "--threads", THREADS]
BATCH, LENGTH = 4, 512


@dataclass
class Setup:
    programs: Path
    llama_bench: str
    rounds: int
    compiled: bool
    avx2: bool


@dataclass
class Row:
    work: str
    peer: str
    ratios: list[float]
    """tessera's figure over the peer's, for each case that the row covers."""
    target: float
    figures: str
    less_is_better: bool = False

    def advantages(self) -> list[float]:
        return [1 / ratio if self.less_is_better else ratio for ratio in self.ratios]

    def cases_met(self) -> int:
        return sum(ratio <= self.target if self.less_is_better else ratio >= self.target for ratio in self.ratios)


def own_step(setup: Setup, workload: str, *options: object) -> Command:
    shape = ["--batch", BATCH, "--seq", LENGTH]
    return [setup.programs / "tessera-bench", "step", WORKLOADS / workload, *shape, "--json", *options]


def speed(result: Figures) -> float:
    return float(BATCH * LENGTH / result["seconds"])


def training(setup: Setup) -> Iterator[Row]:
    for workload, target, memory_target in [
        ("dense", 1.5, 0.6),
        ("moe", 1.8, 0.75),
        ("deepseek", 1.8, 0.75),
        ("hybrid", 2.0, 0.75),
    ]:
        eager = [*TORCH_PEER, WORKLOADS / workload, "--batch", BATCH, "--seq", LENGTH]
        peers = {"eager": eager, **({"compiled": [*eager, "--compile"]} if setup.compiled else {})}
        results = take_turns({"own": own_step(setup, workload, "--threads", THREADS), **peers}, setup.rounds)
        own, best = results["own"], max(speed(results[mode]) for mode in peers)
        theirs = ", ".join(f"{mode} {speed(results[mode]):.0f}" for mode in peers)
        peak = f"{own['share_of_peak']:.0%} of {own['peak_gigaflops_per_rank']:.0f} GFLOP/s"
        yield Row(
            f"step, {workload}", "PyTorch", [speed(own) / best], target, f"{speed(own):.0f} tokens/s, {peak}; {theirs}"
        )
        mib, their_mib = own["mib"], results["eager"]["mib"]
        figures = f"{mib:.0f} MiB; {their_mib:.0f}"
        yield Row(f"memory, {workload}", "PyTorch, eager", [mib / their_mib], memory_target, figures, True)


def kernels(setup: Setup) -> Iterator[Row]:
    command = [setup.programs / "tessera-bench", "kernels", "--json", *(["--avx2"] if setup.avx2 else [])]
    cases = [json.loads(line) for line in output_of(*command).splitlines()]

    def fp8(kernel: str, rows: int) -> Callable[[Figures], bool]:
        return lambda case: (case["kernel"], case["weights"], case["m"]) == (kernel, "fp8", rows)

    for work, covers, target in [
        ("fp8 and bf16, 512 rows and more", lambda case: case["kernel"] == "gemm" and case["m"] >= 512, 1.0),
        ("fp8, 1 row", fp8("gemm", 1), 3.3),
        ("fp8, 16 rows", fp8("gemm", 16), 1.7),
        ("gmm, fp8, 8 rows each", fp8("gmm", 8), 2.0),
        ("tgmm, fp8, 8 rows each", fp8("tgmm", 8), 2.0),
        ("gmm, fp8, 256 rows each", fp8("gmm", 256), 1.0),
        ("tgmm, fp8, 256 rows each", fp8("tgmm", 256), 1.0),
    ]:
        own = list(filter(covers, cases))
        rate = statistics.median(2e-9 * c["m"] * c["n"] * c["k"] * c["groups"] / c["seconds"] for c in own)
        yield Row(work, "oneDNN, f32", [c["peer_seconds"] / c["seconds"] for c in own], target, f"{rate:.0f} GFLOP/s")


def write_gguf(folder: Path, path: Path) -> None:
    from random_gguf import write_random_gguf  # Only this part needs its packages.

    write_random_gguf(json.loads((folder / "config.json").read_text()), path)


def decoding(setup: Setup) -> Iterator[Row]:
    tessera, tokens = setup.programs / "tessera", 64
    for size in ["140m", "600m"]:
        folder = WORKLOADS / f"decode-{size}"
        with tempfile.TemporaryDirectory() as scratch:
            fp8, gguf = Path(scratch) / "fp8", Path(scratch) / "q8.gguf"
            # Every later program would inherit this process's peak memory as its own.
            with ProcessPoolExecutor(1) as apart:
                apart.submit(write_gguf, folder, gguf).result()
            output_of(tessera, "convert", "--model", folder, "--weights", "fp8", "--out", fp8)
            generate = [tessera, "generate", "--model", fp8, "--threads", THREADS, "--prompt-ids", 1, "--json"]
            generate += ["--max-tokens", tokens + 1, "--temperature", 0, "--ignore-eos"]
            llama = [setup.llama_bench, "-m", gguf, "-p", 0, "-n", tokens, "-r", 1, "-t", THREADS, "-o", "json"]
            turns = [
                (figures_of(*generate)["decode_tokens_per_s"], json.loads(output_of(*llama))[0]["avg_ts"])
                for _ in range(setup.rounds)
            ]
        own, theirs = map(statistics.median, zip(*turns, strict=True))
        yield Row(f"decoding, {size}", "llama.cpp, Q8_0", [own / theirs], 1.0, f"{own:.1f} tokens/s; {theirs:.1f}")


def meshes(setup: Setup) -> Iterator[Row]:
    for workload, axes in [("dense", ["data", "fsdp", "tensor"]), ("moe", ["expert"])]:
        alone = own_step(setup, workload, "--threads", 2)
        split = {axis: [*alone, "--mesh", f"{axis}=2"] for axis in axes}
        speeds = {name: speed(result) for name, result in take_turns({"alone": alone, **split}, setup.rounds).items()}
        for axis in axes:
            figures = f"{speeds[axis]:.0f} tokens/s; {speeds['alone']:.0f}"
            yield Row(f"{axis}=2, {workload}", "one rank, two threads", [speeds[axis] / speeds["alone"]], 0.9, figures)


def operation(setup: Setup) -> Iterator[Row]:
    programs = [setup.programs / "tessera-bench", "operation", "--json"], [*TORCH_PEER, "operation"]
    turns = [[figures_of(*program)["microseconds"] for program in programs] for _ in range(setup.rounds)]
    own, theirs = map(statistics.median, zip(*turns, strict=True))
    yield Row("time of a tiny operation", "PyTorch, eager", [own / theirs], 0.3, f"{own:.2f} µs; {theirs:.2f}", True)
