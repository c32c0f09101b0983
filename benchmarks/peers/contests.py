"""Each function measures tessera beside one kind of peer, and gives rows of the table."""

import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from processes import THREADS, WORKLOADS, Command, Figures, Process, figures_of, output_of, take_turns

TORCH_PEER = [sys.executable, Path(__file__).with_name("torch_peer.py"), "--threads", THREADS]
BATCH, LENGTH = 4, 512


@dataclass
class Setup:
    programs: Path
    llama_bench: str
    rounds: int
    compiled: bool
    avx2: bool
    bfloat16_units: bool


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


WORKLOAD_NAMES = ["dense", "moe", "deepseek", "hybrid"]


def steps_beside_pytorch(setup: Setup, dtype: str, targets: list[float]) -> Iterator[Row]:
    for workload, target in zip(WORKLOAD_NAMES, targets, strict=True):
        eager = [*TORCH_PEER, WORKLOADS / workload, "--batch", BATCH, "--seq", LENGTH]
        eager += ["--autocast"] if dtype == "bfloat16" else []
        peers = {"eager": eager, **({"compiled": [*eager, "--compile"]} if setup.compiled else {})}
        ours = own_step(setup, workload, "--threads", THREADS, "--dtype", dtype)
        results = take_turns({"own": ours, **peers}, setup.rounds)
        own, best = results["own"], max(speed(results[mode]) for mode in peers)
        theirs = ", ".join(f"{mode} {speed(results[mode]):.0f}" for mode in peers)
        peak = f", {own['share_of_peak']:.0%} of the peak" if "share_of_peak" in own else ""
        figures = f"{speed(own):.0f} tokens/s{peak}; {theirs}"
        yield Row(f"{dtype} step, {workload}", "PyTorch", [speed(own) / best], target, figures)
        if dtype == "float32":
            mib, their_mib, most = own["mib"], results["eager"]["mib"], 0.6 if workload == "dense" else 0.75
            figures = f"{mib:.0f} MiB; {their_mib:.0f}"
            yield Row(f"float32 memory, {workload}", "PyTorch, eager", [mib / their_mib], most, figures, True)


def training(setup: Setup) -> Iterator[Row]:
    yield from steps_beside_pytorch(setup, "float32", [1.5, 1.8, 1.8, 2.0])
    if setup.bfloat16_units:
        yield from steps_beside_pytorch(setup, "bfloat16", [2.0, 3.0, 3.0, 3.0])


def recipes(setup: Setup) -> Iterator[Row]:
    """Beside the same step without a recipe, in the type that is the faster one on this processor."""
    dtype, names = "bfloat16" if setup.bfloat16_units else "float32", ["fp8_full", "fp8_block"]
    for workload in WORKLOAD_NAMES:
        plain = own_step(setup, workload, "--threads", THREADS, "--dtype", dtype)
        quantized = {name: [*plain, "--quantization", name] for name in names}
        results = take_turns({"plain": plain, **quantized}, 3 * setup.rounds)  # The differences are small.
        for work, unit, measure, target in [
            ("step", "tokens/s", speed, 0.95 if setup.bfloat16_units else 0.97),
            ("memory", "MiB", lambda result: float(result["mib"]), 0.95),
        ]:
            if work == "memory" and not setup.bfloat16_units:
                continue
            own, theirs = [measure(results[name]) for name in names], measure(results["plain"])
            figures = f"{own[0]:.0f} and {own[1]:.0f} {unit}; {theirs:.0f}"
            ratios = [figure / theirs for figure in own]
            yield Row(f"fp8 {work}, {workload}", f"tessera, {dtype}", ratios, target, figures, work == "memory")


def kernels(setup: Setup) -> Iterator[Row]:
    command = [setup.programs / "tessera-bench", "kernels", "--json", *(["--avx2"] if setup.avx2 else [])]
    cases = [json.loads(line) for line in output_of(*command).splitlines()]

    def fp8(kernel: str, rows: int) -> Callable[[Figures], bool]:
        return lambda case: (case["kernel"], case["weights"], case["m"]) == (kernel, "fp8", rows)

    def row(work: str, covers: Callable[[Figures], bool], target: float, peer: str = "float32") -> Row:
        own, key = list(filter(covers, cases)), "peer_seconds" if peer == "float32" else "bfloat16_peer_seconds"
        rate = statistics.median(2e-9 * c["m"] * c["n"] * c["k"] * c["groups"] / c["seconds"] for c in own)
        return Row(work, f"oneDNN, {peer}", [c[key] / c["seconds"] for c in own], target, f"{rate:.0f} GFLOP/s")

    def many_rows(kernel: str) -> Callable[[Figures], bool]:
        return lambda case: (case["kernel"], case["weights"]) == (kernel, "fp8") and case["m"] >= 256

    narrow_peer = setup.bfloat16_units and "bfloat16_peer_seconds" in cases[0]
    for kernel in ["gemm", "gmm", "tgmm"]:
        work = f"fp8 {kernel}, 256 rows and more"
        yield row(work, many_rows(kernel), 0.95, "bfloat16") if narrow_peer else row(work, many_rows(kernel), 1.0)
    yield row("fp8 gemm, 1 row", fp8("gemm", 1), 3.3)
    yield row("fp8 gemm, 16 rows", fp8("gemm", 16), 1.7)
    yield row("fp8 gmm, 8 rows each", fp8("gmm", 8), 2.0)
    yield row("fp8 tgmm, 8 rows each", fp8("tgmm", 8), 2.0)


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
        yield Row(f"decoding, {size}", "llama.cpp, Q8_0", [own / theirs], 1.2, f"{own:.1f} tokens/s; {theirs:.1f}")


def meshes(setup: Setup) -> Iterator[Row]:
    for workload, axes in [("dense", ["data", "fsdp", "tensor"]), ("moe", ["expert"])]:
        alone = own_step(setup, workload, "--threads", 2)
        split = {axis: [*alone, "--mesh", f"{axis}=2"] for axis in axes}
        speeds = {name: speed(result) for name, result in take_turns({"alone": alone, **split}, setup.rounds).items()}
        for axis in axes:
            figures = f"{speeds[axis]:.0f} tokens/s; {speeds['alone']:.0f}"
            yield Row(f"{axis}=2, {workload}", "one rank, two threads", [speeds[axis] / speeds["alone"]], 0.9, figures)


def dispatch(setup: Setup) -> Iterator[Row]:
    turns = [figures_of(setup.programs / "tessera-bench", "dispatch", "--json") for _ in range(setup.rounds)]
    own, theirs = (statistics.median(turn[key] for turn in turns) / 1e9 for key in ("bytes_per_s", "copy_bytes_per_s"))
    share = statistics.median(turn["share"] for turn in turns)
    yield Row("dispatch and combine", "`memcpy`", [share], 0.45, f"{own:.1f} GB/s; {theirs:.1f}")


def neighbours(setup: Setup) -> Iterator[Row]:
    """Two programs at once on all the cores, and the same two with half of the threads each."""
    train = [setup.programs / "tessera", "train", "--model", "qwen3-tiny", "--data", "synthetic", "--steps", 16]

    def seconds(*options: object) -> float:
        start = time.perf_counter()
        for process in [Process([*train, *options]) for _ in range(2)]:
            process.finish()
        return time.perf_counter() - start

    turns = [(seconds(), seconds("--threads", max(THREADS // 2, 1))) for _ in range(setup.rounds)]
    own, theirs = map(statistics.median, zip(*turns, strict=True))
    figures = f"{own:.2f} s; {theirs:.2f}"
    yield Row("time of two runs at once", "half of the threads each", [own / theirs], 1.3, figures, True)


def operation(setup: Setup) -> Iterator[Row]:
    programs = [setup.programs / "tessera-bench", "operation", "--json"], [*TORCH_PEER, "operation"]
    turns = [[figures_of(*program)["microseconds"] for program in programs] for _ in range(setup.rounds)]
    own, theirs = map(statistics.median, zip(*turns, strict=True))
    yield Row("time of a tiny operation", "PyTorch, eager", [own / theirs], 0.3, f"{own:.2f} µs; {theirs:.2f}", True)
