"""What lovely adds to a first build, beside a file that only includes torch/torch.h.

Usage: build_bench.py [CMAKE_ARGUMENT ...]
It needs Ninja, and uses two cores.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROJECT = f"""
cmake_minimum_required(VERSION 3.25)
project(app CXX)
add_subdirectory("{ROOT}" lovely)
foreach(name torch_only header_only compile_once tensor_only)
  add_library(${{name}} OBJECT ${{name}}.cpp)
  target_link_libraries(${{name}} PRIVATE lovely::lovely)
endforeach()
foreach(name core compiled)
  add_executable(with_${{name}} program.cpp)
  target_link_libraries(with_${{name}} PRIVATE lovely::${{name}})
endforeach()
"""
CALL = "std::string line(const at::Tensor& t) { return to_string(lovely::summarize(t)); }\n"
FILES = {
    "CMakeLists.txt": PROJECT,
    "torch_only.cpp": "#include <torch/torch.h>\n",
    "header_only.cpp": "#include <lovely/summarize.hpp>\n" + CALL,
    "tensor_only.cpp": "#include <ATen/core/Tensor.h>\n",
    "compile_once.cpp": "#define LOVELY_COMPILED\n#include <lovely/summarize.hpp>\n" + CALL,
    "program.cpp": "#include <ATen/ops/randn.h>\n#include <iostream>\n"
    "#include <lovely/lovely.hpp>\n"
    "int main() { std::cout << lovely::summarize(at::randn({100})); }\n",
}


def configure(source: Path, name: str) -> Path:
    build = source / name
    shutil.rmtree(build, ignore_errors=True)
    options = ["-GNinja", "-DCMAKE_CXX_FLAGS=-O2", "-DCMAKE_CXX_COMPILER_LAUNCHER=", *sys.argv[1:]]
    subprocess.run(["cmake", "-S", source, "-B", build, *options], capture_output=True, check=True)
    return build


def start(build: Path, target: str) -> subprocess.Popen[bytes]:
    return subprocess.Popen(["ninja", "-C", build, "-j2", target], stdout=subprocess.DEVNULL)


def finish(job: subprocess.Popen[bytes]) -> tuple[float, float]:
    """Gives the processor's seconds, and the gigabytes of the largest process."""
    _, job.returncode, usage = os.wait4(job.pid, 0)
    if job.returncode != 0:
        sys.exit(f"{job.args!r} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9


def first_build(source: Path, target: str) -> tuple[float, float]:
    """Gives the seconds on the clock, and the gigabytes of the largest process."""
    build = configure(source, "build")
    began = time.monotonic()
    _, gigabytes = finish(start(build, target))
    return time.monotonic() - began, gigabytes


def side_by_side(source: Path, *targets: str) -> tuple[float, float]:
    """Compiles two files at once on one core, so that both meet the same load."""
    builds = [configure(source, target) for target in targets]
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    ours, theirs = map(finish, list(map(start, builds, targets)))
    os.sched_setaffinity(0, cores)
    return ours[0] / theirs[0], ours[1]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder)
        for name, text in FILES.items():
            (source / name).write_text(text)
        # The baseline runs between the others, since the machine's load drifts.
        order = ["torch_only", "with_core", "torch_only", "with_compiled", "torch_only"]
        runs = [first_build(source, target) for target in order]
        unit = statistics.median(seconds for seconds, _ in runs[::2])
        rows = {
            f"torch/torch.h alone, {unit:.0f} s": (1.0, runs[0][1]),
            "First build with lovely::core": (runs[1][0] / unit, runs[1][1]),
            "First build with lovely::compiled": (runs[3][0] / unit, runs[3][1]),
            "A header-only file": side_by_side(source, "header_only", "torch_only"),
            "A compile-once file, beside ATen/core/Tensor.h": side_by_side(
                source, "compile_once", "tensor_only"
            ),
        }
    print("\n| Build | Time | Largest process |\n|---|--:|--:|")
    for name, (ratio, gigabytes) in rows.items():
        print(f"| {name} | {ratio:.2f}× | {gigabytes:.2f} GB |")


if __name__ == "__main__":
    main()
