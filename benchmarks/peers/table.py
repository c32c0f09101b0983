"""Measures tessera beside its peers, and prints the table of docs/performance.md. benchmarks/run installs them."""

import argparse
from importlib.metadata import version
from pathlib import Path

import contests
import fine_tuning
import scaling
from contests import Row, Setup
from processes import THREADS, figures_of

PARTS = {
    part.__name__: part
    for part in (
        contests.training,
        contests.recipes,
        contests.kernels,
        contests.decoding,
        contests.dispatch,
        contests.meshes,
        contests.neighbours,
        contests.operation,
    )
}
TABLES = ["fine-tuning", "scaling"]


def cells(row: Row) -> list[str]:
    least, most, met, cases = min(row.ratios), max(row.ratios), row.cases_met(), len(row.ratios)
    ratio = f"{least:.2f}" if cases == 1 else f"{least:.2f} to {most:.2f}"
    verdict = "met" if met == cases else "**missed**" if met == 0 else f"**missed** in {cases - met} of {cases}"
    return [row.work, row.peer, row.figures, ratio, f"{'≤ ' if row.less_is_better else ''}{row.target}, {verdict}"]


def plot(rows: list[Row], path: Path) -> None:
    from matplotlib.figure import Figure  # Only the plot needs it.

    figure = Figure(figsize=(7, 1 + 0.26 * len(rows)), layout="constrained")
    axes = figure.subplots()
    names = [row.work for row in rows]
    colours = ["tab:blue" if row.cases_met() == len(row.ratios) else "tab:orange" for row in rows]
    axes.barh(names, [max(row.advantages()) for row in rows], color=colours, alpha=0.4)
    axes.barh(names, [min(row.advantages()) for row in rows], color=colours)
    targets = [1 / row.target if row.less_is_better else row.target for row in rows]
    axes.scatter(targets, names, marker="|", s=160, color="black", label="target; orange if a case misses it")
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.margins(y=0.01)
    axes.invert_yaxis()
    axes.set_xlabel("times as fast, or as small, as the peer (pale: the best case)")
    figure.legend(loc="outside upper right", frameon=False)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmarks/run", description=__doc__)
    parser.add_argument("--only", action="append", choices=[*PARTS, *TABLES], help="may be repeated")
    parser.add_argument("--bin", type=Path, default=Path("build/bin"), help="the folder of tessera's programs")
    parser.add_argument("--llama-bench", default="llama-bench", help="another build of llama.cpp's benchmark")
    parser.add_argument("--rounds", type=int, default=7, help="timed steps of each program, whose median counts")
    parser.add_argument("--eager", action="store_true", help="leave out torch.compile, which takes minutes")
    parser.add_argument("--avx2", action="store_true", help="keep both sides of `kernels` to AVX2")
    parser.add_argument("--text", type=Path, default=Path("/usr/share/perl/5.36.0/pod/perldiag.pod"), help="to tune on")
    parser.add_argument("--check", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--plot", type=Path, help="an image to write")
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    if args.check:
        return

    wanted = args.only or [*PARTS, *TABLES]
    parts = [PARTS[name] for name in wanted if name in PARTS]
    print(f"{THREADS} threads; torch {version('torch')}, transformers {version('transformers')}")
    if parts:
        print("\n| work | peer | tessera; the peer | ratio | target |\n|---|---|---|---|---|", flush=True)
    rows = []
    smallest = ["product", "-m", 1, "-n", 1, "-k", 1, "--json", *(["--avx2"] if args.avx2 else [])]
    units = bool(figures_of(args.bin / "tessera-bench", *smallest)["bfloat16_units"])
    for part in parts:
        for row in part(Setup(args.bin, args.llama_bench, args.rounds, not args.eager, args.avx2, units)):
            rows.append(row)
            print("|", " | ".join(cells(row)), "|", flush=True)
    if "fine-tuning" in wanted:
        fine_tuning.print_fine_tuning(args.bin, args.text, args.rounds)
    if "scaling" in wanted:
        scaling.print_growth(args.bin)
        scaling.print_compile_times()
    if args.plot and rows:
        plot(rows, args.plot)


if __name__ == "__main__":
    main()
