"""Opens 4 GiB in 512 tensors with lovely and with Python's loaders, each once in a new process."""

import subprocess
import sys
import tempfile
from pathlib import Path

import safetensors.torch
import torch

TIMER = """
import re, sys, time, torch, safetensors.torch
def mib(): return int(re.search(r"VmRSS:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024
path, before, start = sys.argv[1], mib(), time.perf_counter()
loaded = {}
print(time.perf_counter() - start, mib() - before)
"""


def main():
    tensors = {f"layers.{i}.weight": torch.ones(2048, 1024) for i in range(512)}
    print("\n| File | Opened by | Time | Over lovely's | Extra MiB |\n|---|---|--:|--:|--:|")
    for name, write, calls in [
        ("safetensors", safetensors.torch.save_file, ["safetensors.torch.load_file(path)"]),
        ("torch.save", torch.save, ["torch.load(path, mmap=True)", "torch.load(path)"]),
    ]:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "weights"
            write(tensors, path)
            commands = {call: [sys.executable, "-c", TIMER.format(call)] for call in calls}
            own = None
            for label, command in {"lovely::load(path)": [sys.argv[1]], **commands}.items():
                seconds, mib = map(float, subprocess.check_output([*command, path]).split())
                own = own or seconds
                time = f"{seconds * 1e3:.0f} ms | {seconds / own:.1f}×"
                print(f"| {name} | `{label}` | {time} | {mib:.1f} |")


if __name__ == "__main__":
    main()
