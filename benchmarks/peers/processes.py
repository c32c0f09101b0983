"""Runs the programs that are measured, and reads the JSON lines that they print."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

WORKLOADS = Path(__file__).resolve().parent.parent / "workloads"
THREADS = len(os.sched_getaffinity(0))

Command = Sequence[object]
Figures = dict[str, Any]


class Process:
    def __init__(self, command: Command) -> None:
        self.words = [str(word) for word in command]
        self.errors = tempfile.TemporaryFile("w+")  # noqa: SIM115 - It lasts as long as the process.
        self.child = subprocess.Popen(
            self.words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self.errors, text=True
        )

    def next_line(self) -> Any:
        assert self.child.stdout is not None
        return json.loads(self.child.stdout.readline() or self.failure())

    def take_turn(self) -> float:
        """Lets a paced program run one round, and returns its seconds."""
        time.sleep(0.3)  # The threads of the program before may spin that long.
        print(file=self.child.stdin, flush=True)
        return float(self.next_line()["seconds"])

    def finish(self) -> tuple[str, float]:
        """The rest of its output, and its peak memory in MiB."""
        assert self.child.stdout is not None
        output = self.child.stdout.read()
        _, self.child.returncode, usage = os.wait4(self.child.pid, 0)
        return (output if self.child.returncode == 0 else self.failure()), usage.ru_maxrss / 1024

    def failure(self) -> str:
        self.child.wait()
        self.errors.seek(0)
        sys.exit(f"{self.errors.read()[-2000:]}\nthis failed: {' '.join(self.words)}")


def output_of(*command: object) -> str:
    return Process(command).finish()[0]


def figures_of(*command: object) -> Figures:
    """The one object that a command prints, with its peak memory as `mib`."""
    output, mib = Process(command).finish()
    return {**json.loads(output), "mib": mib}


def take_turns(commands: Mapping[str, Command], rounds: int) -> dict[str, Figures]:
    """Runs one round of each paced program in turn, so that a slow spell of the machine falls on all alike.

    Each result has the program's last figures, its median `seconds` and its peak memory as `mib`.
    """
    processes: dict[str, Process] = {}
    for name, command in commands.items():
        # The round after the last holds back what a program does at its end, until no other is timed.
        processes[name] = Process([*command, "--paced", "--rounds", rounds + 1])
        processes[name].next_line()
    seconds = [{name: process.take_turn() for name, process in processes.items()} for _ in range(rounds)]
    results = {}
    for name, process in processes.items():
        process.take_turn()
        output, mib = process.finish()
        results[name] = {**json.loads(output), "seconds": statistics.median(row[name] for row in seconds), "mib": mib}
    return results
