#!/usr/bin/env python3
"""Runs tessera under mpirun on four hosts, which are network namespaces of this machine with links of a limited rate.

It needs Open MPI 4, iproute2, and root or user namespaces. Nothing that it starts can reach another network.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HOSTS = [f"10.77.0.{number}" for number in range(1, 5)]
NETWORK = "10.77.0.0/24"
STEPS = 6
MODEL = ["--model", "qwen3-tiny", "--set", "num_hidden_layers=16", "--set", "hidden_size=256"]
MODEL += ["--set", "intermediate_size=768", "--set", "head_dim=64", "--set", "vocab_size=257"]
JOB = ["train", *MODEL, "--data", "synthetic", "--seq", "256", "--batch", "12", "--threads", "1", "--json"]
AGENT = """#!/bin/sh
host=$1
shift
exec ip netns exec "$host" unshare --uts sh -c "hostname host${host##*.}; $*"
"""


def shell(command: str) -> str:
    return subprocess.run(command.split(), check=True, capture_output=True, text=True).stdout


def make_hosts() -> None:
    shell("mount -t tmpfs tmpfs /run")
    shell("ip link set lo up")
    shell("ip link add switch up type bridge")
    shell("ip address add 10.77.0.254/24 dev switch")
    for number, host in enumerate(HOSTS):
        shell(f"ip netns add {host}")
        shell(f"ip link add port{number} up master switch type veth peer name eth0 netns {host}")
        shell(f"ip -n {host} address add {host}/24 dev eth0")
        shell(f"ip -n {host} link set eth0 up")
        shell(f"ip -n {host} link set lo up")


def limit_links(megabits: int) -> None:
    for host in HOSTS:
        shell(f"tc -n {host} qdisc replace dev eth0 root tbf rate {megabits}mbit burst 256kb latency 500ms")


def bytes_sent() -> int:
    links = [json.loads(shell(f"ip -n {host} -json -statistics link show eth0"))[0] for host in HOSTS]
    return sum(link["stats64"]["tx"]["bytes"] for link in links)


class Cluster:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.metrics = folder / "metrics.jsonl"
        self.agent = folder / "agent"
        self.agent.write_text(AGENT)
        self.agent.chmod(0o700)

    def mpirun(self, hosts: int) -> list[str]:
        settings = {"plm_rsh_agent": str(self.agent), "plm_rsh_no_tree_spawn": "1", "routed": "direct", "pml": "ob1"}
        settings |= {"btl": "self,tcp", "btl_tcp_if_include": NETWORK, "oob_tcp_if_include": NETWORK}
        words = ["mpirun", "--allow-run-as-root", "--bind-to", "none", "--host", ",".join(HOSTS[:hosts])]
        return words + [word for setting in settings.items() for word in ("--mca", *setting)]

    def logged(self, key: str) -> list[float]:
        lines = self.metrics.read_text().splitlines() if self.metrics.exists() else []
        return [json.loads(line)[key] for line in lines if line.endswith("}")]

    def train(self, command: list[str], *options: str) -> dict[str, dict[str, int]]:
        """Returns the result that the program prints."""
        done = subprocess.run([*command, *JOB, "--metrics", self.metrics, *options], capture_output=True, check=False)
        if done.returncode != 0:
            sys.exit(done.stderr.decode())
        return dict(json.loads(done.stdout))

    def step_seconds(self, program: str, mesh: str, megabits: int) -> float:
        limit_links(megabits)
        self.metrics.unlink(missing_ok=True)
        self.train([*self.mpirun(4), program], "--mesh", mesh, "--steps", str(STEPS))
        return 12 * 256 / statistics.median(self.logged("tokens_per_s")[1:])


def compare_with_threads(cluster: Cluster, program: str, mesh: str) -> None:
    def run(command: list[str]) -> tuple[list[float], int]:
        cluster.metrics.unlink(missing_ok=True)
        result = cluster.train(command, "--mesh", mesh, "--steps", str(STEPS))
        return cluster.logged("loss"), sum(result["collective_bytes"].values())

    on_threads, of_a_ring = run([program])
    before = bytes_sent()
    on_hosts, _ = run([*cluster.mpirun(4), program])
    error = max(abs(a - b) for a, b in zip(on_threads, on_hosts, strict=True))
    share = (bytes_sent() - before) / (4 * of_a_ring)
    print(f"{mesh}: losses within {error:.1e} of the threads', {share:.3f} of a ring's bytes on the links")


def measure_overlap(cluster: Cluster, programs: list[str], mesh: str, megabits: int, rounds: int) -> None:
    rates = (100_000, megabits)
    times: dict[tuple[str, int], list[float]] = {(program, rate): [] for program in programs for rate in rates}
    for _ in range(rounds):
        for (program, rate), found in times.items():
            found.append(cluster.step_seconds(program, mesh, rate))
    added = []
    for program in programs:
        free, limited = (1000 * statistics.median(times[program, rate]) for rate in rates)
        print(f"{mesh}: {program} takes {free:.0f} ms a step, and {limited:.0f} ms at {megabits} Mbit/s")
        added.append(limited - free)
    for other, exposed in zip(programs[1:], added[1:], strict=True):
        if exposed > 0:
            print(f"{mesh}: {1 - added[0] / exposed:.0%} of what the limit adds to {other} is hidden")


def cut_off_a_host(cluster: Cluster, program: str) -> None:
    cluster.metrics.unlink(missing_ok=True)
    run = ["--out", str(cluster.folder / "run"), "--save-every", "1", "--keep", "2", "--deadline", "10", "--resume"]
    command = [*cluster.mpirun(4), program, *JOB, *run, "--metrics", str(cluster.metrics), "--mesh", "data=4"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as job:
        while len(cluster.logged("loss")) < 4 and job.poll() is None:
            time.sleep(0.1)
        shell("ip link set port3 down")
        start = time.monotonic()
        said = next((line for line in job.stderr or [] if "is not responding" in line), "nothing\n")
        print(f"after {time.monotonic() - start:.1f} s of a 10 s deadline without host4: {said}", end="")
        shell("ip link set port3 up")  # So that mpirun can end that host's process.
        job.communicate()
    cluster.train([*cluster.mpirun(3), program], *run, "--mesh", "data=3", "--steps", str(STEPS))
    print(f"resumed on three hosts, up to step {len(cluster.logged('loss'))}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="+", help="the tessera to check, and any others to time beside it")
    parser.add_argument("--megabits", type=int, default=800, help="what each host can send in a second")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.isolated:
        user = [] if os.geteuid() == 0 else ["--map-root-user"]
        os.execvp("unshare", ["unshare", *user, "--net", "--mount", sys.executable, *sys.argv, "--isolated"])

    programs = [str(Path(program).resolve()) for program in options.programs]
    make_hosts()
    with tempfile.TemporaryDirectory() as folder:
        cluster = Cluster(Path(folder))
        for mesh in ("data=4", "fsdp=4"):
            compare_with_threads(cluster, programs[0], mesh)
        for mesh in ("data=4", "fsdp=4") if options.rounds > 0 else ():
            measure_overlap(cluster, programs, mesh, options.megabits, options.rounds)
        cut_off_a_host(cluster, programs[0])


if __name__ == "__main__":
    main()
