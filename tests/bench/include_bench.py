"""What including lovely costs a compiler, beside LibTorch's own headers.

Usage: include_bench.py COMPILER [FLAG ...]
"""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

CALL = "std::string line(const at::Tensor& t) { return to_string(lovely::summarize(t)); }\n"
# The name, our source, and the header to compare with.
CASES = [
    ("header-only", "#include <lovely/lovely.hpp>\n" + CALL, "torch/torch.h"),
    (
        "compile-once",
        "#define LOVELY_COMPILED\n#include <lovely/summarize.hpp>\n" + CALL,
        "ATen/core/Tensor.h",
    ),
]


def cpu_seconds(command: list[str], sources: list[Path]) -> list[float]:
    """Compiles all at once on one processor, so that all meet the same load."""
    jobs = [
        subprocess.Popen([*command, "-O2", "-c", source, "-o", source.with_suffix(".o")])
        for source in sources
    ]
    times = []
    for job in jobs:
        _, job.returncode, usage = os.wait4(job.pid, 0)
        if job.returncode != 0:
            sys.exit("the compiler failed")
        times.append(usage.ru_utime + usage.ru_stime)
    return times


def code_kib(object_file: Path) -> float:
    table = subprocess.run(["size", object_file], capture_output=True, text=True, check=True)
    return int(table.stdout.splitlines()[1].split()[0]) / 1024


def main() -> None:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    print("\n| Mode | Beside | Time | Code |\n|---|---|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = Path(folder, "ours.cpp"), Path(folder, "theirs.cpp")
        for name, source, header in CASES:
            ours.write_text(source)
            theirs.write_text(f"#include <{header}>\n")
            rounds = [cpu_seconds(sys.argv[1:], [ours, theirs]) for _ in range(3)]
            ratio = statistics.median(own / other for own, other in rounds)
            size = code_kib(ours.with_suffix(".o"))
            print(f"| {name} | {header} | {ratio:.2f}× | {size:.0f} KiB |", flush=True)


if __name__ == "__main__":
    main()
