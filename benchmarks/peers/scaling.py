"""Measures how time and memory grow with the job, and how long users' files take to compile."""

import os
import tempfile
import time
from pathlib import Path

from processes import WORKLOADS, figures_of, output_of

ROOT = WORKLOADS.parent.parent
SHALLOW = "--set num_hidden_layers=2 --rounds 3"
NARROW = "--set hidden_size=256 --set moe_intermediate_size=64 --seq 64"

# What grows, the workload, and its options before and after.
GROWTH = [
    ("length, 512 to 5120", "dense", f"{SHALLOW} --batch 1", "--seq 512", "--seq 5120"),
    ("the same, hybrid", "hybrid", "--set num_hidden_layers=4 --rounds 3 --batch 1", "--seq 512", "--seq 5120"),
    ("experts, 32 to 320", "moe", SHALLOW, "--set num_experts=32", "--set num_experts=320"),
    ("vocabulary, 16,000 to 160,000", "dense", SHALLOW, "--set vocab_size=16000", "--set vocab_size=160000"),
    ("steps, 20 to 200", "moe", "--set num_hidden_layers=2 --batch 1 --seq 256", "--rounds 20", "--rounds 200"),
    (
        "ranks and rows, 8 to 64",
        "moe",
        f"{SHALLOW} {NARROW}",
        "--mesh fsdp=2,expert=2,tensor=2 --batch 8",
        "--mesh fsdp=4,expert=8,tensor=2 --batch 64",
    ),
]


def print_growth(programs: Path) -> None:
    print("\n| what grows | workload | operations in products | time of a step | peak memory |\n|---|---|---|---|---|")
    for what, workload, common, *sizes in GROWTH:
        step = [programs / "tessera-bench", "step", WORKLOADS / workload, "--json", "--peak", 1, *common.split()]
        small, large = (figures_of(*step, *size.split()) for size in sizes)
        flops = [
            run["gigaflops_per_rank"] * run["seconds"] * run["tokens_per_s"] / run["tokens_per_s_per_rank"]
            for run in (small, large)
        ]
        seconds = f"{large['seconds'] / small['seconds']:.1f}x, to {large['seconds']:.2f} s"
        memory = f"{large['mib'] / small['mib']:.2f}x, to {large['mib']:.0f} MiB"
        print(f"| {what} | {workload} | {flops[1] / flops[0]:.1f}x | {seconds} | {memory} |", flush=True)


def compile_seconds(source: Path) -> float:
    start = time.perf_counter()
    output_of(os.environ.get("CXX", "c++"), "-std=c++20", "-O2", "-I", ROOT / "include", "-c", source, "-o", os.devnull)
    return time.perf_counter() - start


def print_compile_times() -> None:
    print("\n| file | seconds to compile | target |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        include = Path(scratch) / "include.cpp"
        include.write_text("#include <tessera/tensor.hpp>\n")
        for name, source, target in [
            ("one that includes `<tessera/tensor.hpp>`", include, 3),
            ("`examples/custom_trainer.cpp`", ROOT / "examples" / "custom_trainer.cpp", 20),
        ]:
            print(f"| {name} | {min(compile_seconds(source) for _ in range(3)):.1f} | under {target} |", flush=True)
