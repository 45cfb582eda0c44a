"""Works on files of 4 GiB with lovely and with Python's loaders, each time in a new process."""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import safetensors.torch
import torch

TIMER = """
import re, sys, time, torch
from safetensors.torch import load_file
def mib(): return int(re.search(r"VmRSS:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024
path, before, start = sys.argv[1], mib(), time.perf_counter()
loaded = {}
print(time.perf_counter() - start, mib() - before)
"""
JOBS = ["open", "read", "table", "compare", "load_into", "save"]


def measure(command, path):
    return [*map(float, subprocess.check_output([*command, path]).split())]


def print_rows(label, path, peer):
    """The peer and the jobs take turns, and each figure is a median of three."""
    commands = {peer: [sys.executable, "-c", TIMER.format(peer)]}
    commands |= {job: [sys.argv[1], job] for job in JOBS}
    rounds = [{name: measure(words, path) for name, words in commands.items()} for _ in range(3)]
    for name in commands:
        seconds, mib = (statistics.median(each[name][i] for each in rounds) for i in (0, 1))
        ratio = statistics.median(each[name][0] / each[peer][0] for each in rounds)
        print(
            f"| {label} | `{name}` | {seconds * 1e3:.0f} ms | {ratio:.3f}× | {mib:.0f} |",
            flush=True,
        )


def main():
    print("\n| File | Job | Time | Over Python's | Extra MiB |\n|---|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "weights"
        torch.save({f"layers.{i}.weight": torch.rand(2048, 1024) for i in range(512)}, path)
        print_rows("torch.save, 512 tensors", path, "torch.load(path)")
        safetensors.torch.save_file({"all.weight": torch.rand(2**15, 2**15)}, path)
        print_rows("safetensors, 1 tensor", path, "load_file(path)['all.weight'].clone()")

        seconds = []
        for count in (2000, 20000):
            safetensors.torch.save_file({f"{i}.w": torch.ones(1) for i in range(count)}, path)
            seconds.append(min(measure([sys.argv[1], "under"], path)[0] for _ in range(3)) / count)
        print(f"`under` for each of 20,000 layers, over 2,000: {seconds[1] / seconds[0]:.2f}× each")


if __name__ == "__main__":
    main()
