"""Times the command's table of a 4 GiB file, beside a plain read of it and beside Python."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import safetensors.torch
import torch

READ = """
import sys
with open(sys.argv[1], "rb", buffering=0) as file:
    buffer = bytearray(1 << 23)
    while file.readinto(buffer): pass
"""
PEER = """
import sys, lovely_tensors, safetensors.torch
for name, t in safetensors.torch.load_file(sys.argv[1]).items():
    print(name, lovely_tensors.lovely(t))
"""
# A child's peak memory starts at its parent's, so a small process starts the command.
PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


def seconds_of(command):
    start = time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def peak_mib(command):
    return float(subprocess.check_output([sys.executable, "-c", PEAK, *command]))


def evict(path):
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def print_row(label, path, tiny):
    table = [sys.argv[1], path]
    read = [sys.executable, "-c", READ, path]

    def over_reading(prepare):
        ratios = []
        for _ in range(3):
            prepare(path)
            ours = seconds_of(table)
            prepare(path)
            ratios.append(ours / seconds_of(read))
        return statistics.median(ratios)

    cold = over_reading(evict)
    warm = over_reading(lambda _: None)
    lead = seconds_of([sys.executable, "-c", PEER, path]) / seconds_of(table)
    extra = peak_mib(table) - peak_mib([sys.argv[1], tiny])
    print(f"| {label} | {cold:.2f}× | {warm:.2f}× | {lead:.0f} | {extra:.0f} |", flush=True)


def main():
    print("\n| File | From the disk | From the cache | Times faster than Python | Extra MiB |")
    print("|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        path, tiny = Path(folder) / "large.safetensors", Path(folder) / "tiny.safetensors"
        safetensors.torch.save_file({"w": torch.ones(1)}, tiny)
        safetensors.torch.save_file({f"{i}.w": torch.rand(2048, 1024) for i in range(512)}, path)
        print_row("512 tensors of float32", path, tiny)
        safetensors.torch.save_file(
            {f"{i}.w": torch.rand(4096, 4096).bfloat16() for i in range(128)}, path
        )
        print_row("128 tensors of bfloat16", path, tiny)


if __name__ == "__main__":
    main()
