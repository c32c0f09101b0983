#!/usr/bin/env python3
"""Trains a small model on a text with each optimizer and several seeds. Prints a table, and draws the loss curves."""

import argparse
import json
import statistics
import subprocess
import tempfile
from pathlib import Path

RUN = "--model qwen3-tiny --set num_hidden_layers=2 --tokenizer bytes --seq 128 --batch 8 --lr 0.003"
OPTIMIZERS = {
    "AdamW": ("", "#1f77b4"),
    "AdamW, bfloat16 state": ("--optimizer-state bfloat16", "#ff7f0e"),
    "Muon": ("--optimizer muon", "#2ca02c"),
}
WIDTH, HEIGHT, MARGIN = 640, 340, 50

# For each validated step, the held-out loss of each seed.
Curve = dict[int, list[float]]


def curve_of(args: argparse.Namespace, options: str) -> Curve:
    curve: Curve = {}
    for seed in range(args.seeds):
        with tempfile.NamedTemporaryFile("r") as metrics:
            own = ["--data", args.text, "--validation", "0.03", "--steps", args.steps, "--seed", seed]
            command = [args.tessera, "train", *RUN.split(), *options.split(), *own, "--metrics", metrics.name]
            subprocess.run([str(word) for word in command], check=True, capture_output=True)
            for row in map(json.loads, Path(metrics.name).read_text().splitlines()):
                if "validation_loss" in row:
                    curve.setdefault(row["step"], []).append(row["validation_loss"])
    return curve


def drawing(curves: dict[str, Curve]) -> str:
    """A line through each optimizer's means, in a band from its lowest seed to its highest."""
    losses = [loss for curve in curves.values() for seeds in curve.values() for loss in seeds]
    low, high, steps = min(losses) - 0.05, max(losses) + 0.05, sorted(next(iter(curves.values())))

    def x(step: int) -> float:
        return round(MARGIN + step / steps[-1] * (WIDTH - 2 * MARGIN), 1)

    def y(loss: float) -> float:
        return round(20 + (high - loss) / (high - low) * (HEIGHT - 20 - MARGIN), 1)

    parts = [f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>']
    for fifths in range(int(low * 5) + 1, int(high * 5) + 1):
        parts.append(f'<path d="M{MARGIN} {y(fifths / 5)}H{WIDTH - MARGIN}" stroke="#ddd"/>')
        parts.append(f'<text x="15" y="{y(fifths / 5) + 4:.1f}">{fifths / 5:.1f}</text>')
    parts += [f'<text x="{x(step)}" y="{HEIGHT - 30}" text-anchor="middle">{step}</text>' for step in steps]
    parts.append(f'<text x="{WIDTH // 2}" y="{HEIGHT - 8}" text-anchor="middle">held-out loss by step</text>')
    for index, (name, curve) in enumerate(curves.items()):
        colour = OPTIMIZERS[name][1]
        band = [f"{x(s)},{y(min(curve[s]))}" for s in steps] + [f"{x(s)},{y(max(curve[s]))}" for s in steps[::-1]]
        line = " ".join(f"{x(s)},{y(statistics.mean(curve[s]))}" for s in steps)
        parts.append(f'<polygon points="{" ".join(band)}" fill="{colour}" opacity="0.2"/>')
        parts.append(f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="1.5"/>')
        parts.append(f'<text x="{WIDTH - 220}" y="{40 + 18 * index}" fill="{colour}">{name}</text>')
    font = 'font-family="sans-serif" font-size="13"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" {font}>'
    return "\n".join([head, *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tessera", type=Path)
    parser.add_argument("text", type=Path)
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--svg", type=Path, help="where to draw the curves")
    args = parser.parse_args()
    curves = {name: curve_of(args, options) for name, (options, _) in OPTIMIZERS.items()}
    shown = sorted(curves["AdamW"])[1::4]
    print("| optimizer | " + " | ".join(f"step {step}" for step in shown) + " |\n|---" + "|---" * len(shown) + "|")
    for name, curve in curves.items():
        cells = (f"{statistics.mean(curve[s]):.3f} ({min(curve[s]):.3f} to {max(curve[s]):.3f})" for s in shown)
        print(f"| {name} | " + " | ".join(cells) + " |")
    if args.svg:
        args.svg.write_text(drawing(curves))


if __name__ == "__main__":
    main()
