"""Measures tessera beside its peers, and prints the table of docs/performance.md.

It needs torch and transformers; for decoding also gguf and llama.cpp's llama-bench; for --plot, matplotlib.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
WORKLOADS = ["dense", "moe", "deepseek", "hybrid"]


@dataclass
class Row:
    work: str
    peer: str
    own: float
    theirs: float
    unit: str

    def advantage(self) -> float:
        """More than 1 if tessera is ahead."""
        return self.own / self.theirs if self.unit == "tokens/s" else self.theirs / self.own


def run(*command: object) -> Any:
    """The JSON that a command prints, and its peak memory as `mib`."""
    process = subprocess.Popen([str(word) for word in command], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    assert process.stdout is not None
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"this failed: {' '.join(map(str, command))}")
    result = json.loads(output)
    return (result[0] if isinstance(result, list) else result) | {"mib": usage.ru_maxrss / 1024}


def own_step(args: argparse.Namespace, workload: str, *options: object) -> Any:
    return run(args.bin / "tessera-bench", "step", HERE / "workloads" / workload, "--json", *options)


def training(args: argparse.Namespace) -> Iterator[Row]:
    for workload in WORKLOADS:
        own = own_step(args, workload)
        peer = [sys.executable, HERE / "torch_peer.py", HERE / "workloads" / workload]
        eager = run(*peer)
        best = max(eager["tokens_per_s"], run(*peer, "--compile")["tokens_per_s"] if args.compile else 0)
        print(
            f"{workload}: {own['share_of_peak']:.0%} of {own['peak_gigaflops_per_rank']:.0f} GFLOP/s", file=sys.stderr
        )
        name = "PyTorch, eager or compiled" if args.compile else "PyTorch, eager"
        yield Row(f"step, {workload}", name, own["tokens_per_s"], best, "tokens/s")
        yield Row(f"memory, {workload}", "PyTorch, eager", own["mib"], eager["mib"], "MiB")


def meshes(args: argparse.Namespace) -> Iterator[Row]:
    for workload, axes in [("dense", ["data", "fsdp", "tensor"]), ("moe", ["expert"])]:
        alone = own_step(args, workload, "--threads", 2)["tokens_per_s"]
        for axis in axes:
            split = own_step(args, workload, "--threads", 2, "--mesh", f"{axis}=2")["tokens_per_s"]
            yield Row(f"{axis}=2, {workload}", "one rank of two threads", split, alone, "tokens/s")


def operation(args: argparse.Namespace) -> Iterator[Row]:
    own = run(args.bin / "tessera-bench", "operation", "--json")
    peer = run(sys.executable, HERE / "torch_peer.py", "operation")
    yield Row("tiny operation", "PyTorch, eager", own["microseconds"], peer["microseconds"], "µs")


def decoding(args: argparse.Namespace) -> Iterator[Row]:
    from random_gguf import write_random_gguf  # Only this part needs its packages.

    for size in ["140m", "600m"]:
        folder, threads = HERE / "workloads" / f"decode-{size}", len(os.sched_getaffinity(0))
        with tempfile.TemporaryDirectory() as scratch:
            tessera, fp8, gguf = args.bin / "tessera", Path(scratch) / "fp8", Path(scratch) / "q8.gguf"
            write_random_gguf(json.loads((folder / "config.json").read_text()), gguf)
            run(tessera, "convert", "--model", folder, "--weights", "fp8", "--out", fp8, "--json")
            greedy = ["--prompt-ids", 1, "--max-tokens", 65, "--temperature", 0, "--ignore-eos", "--json"]
            own, peer = [], []
            for _ in range(3):
                own.append(
                    run(tessera, "generate", "--model", fp8, "--threads", threads, *greedy)["decode_tokens_per_s"]
                )
                peer.append(
                    run(args.llama_bench, "-m", gguf, "-p", 0, "-n", 64, "-r", 1, "-t", threads, "-o", "json")["avg_ts"]
                )
        yield Row(f"decoding, {size}", "llama.cpp, Q8_0", statistics.median(own), statistics.median(peer), "tokens/s")


def plot(rows: list[Row], path: Path) -> None:
    from matplotlib.figure import Figure  # Only the plot needs it.

    figure = Figure(figsize=(6, 0.8 + 0.26 * len(rows)), layout="constrained")
    axes = figure.subplots()
    axes.bar_label(axes.barh([row.work for row in rows], [row.advantage() for row in rows]), fmt=" %.2f")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.margins(x=0.12)
    axes.invert_yaxis()
    axes.set_xlabel("times as fast, or as small, as the peer")
    figure.savefig(path, dpi=90)


def main() -> None:
    parts = {part.__name__: part for part in (training, meshes, operation, decoding)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=parts, help="may be repeated")
    parser.add_argument("--bin", type=Path, default=HERE.parent / "build" / "bin", help="the folder of the programs")
    parser.add_argument("--compile", action="store_true", help="also time torch.compile, and take the faster")
    parser.add_argument("--llama-bench", default="llama-bench")
    parser.add_argument("--plot", type=Path, help="an image to write")
    args = parser.parse_args()

    print("| work | peer | unit | tessera | the peer | ratio |\n|---|---|---|---|---|---|")
    rows = []
    for name in args.only or parts:
        for row in parts[name](args):
            rows.append(row)
            cells = [row.work, row.peer, row.unit, f"{row.own:.4g}", f"{row.theirs:.4g}", f"{row.own / row.theirs:.2f}"]
            print("|", " | ".join(cells), "|", flush=True)
    if args.plot:
        plot(rows, args.plot)


if __name__ == "__main__":
    main()
