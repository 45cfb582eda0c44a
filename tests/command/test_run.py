"""`lovely run` on a C++ program that never included lovely, and on Python."""

import _ctypes
import json
import os
import pathlib
import shutil
import signal
import subprocess
import sys

import pytest

TRAINER = os.environ["LOVELY_TRAINER"]
SOURCE = pathlib.Path(__file__).with_name("trainer.cpp").read_text().splitlines()


def place(comment):
    number = next(i for i, line in enumerate(SOURCE, 1) if line.endswith("// " + comment))
    return f"trainer.cpp:{number}"


def test_nan_names_the_line_and_a_sound_run_says_so(lovely):
    status, _, report = lovely("run", "--nan", "--", TRAINER, "nan")
    assert status == 0 and f"NaN made by aten::sqrt at {place('nan')}\n" in report
    assert report.count("NaN made by") == 1 and "no operator" not in report
    assert lovely("run", "--nan", "--", TRAINER)[2].endswith(": no operator has made a NaN\n")


def test_arguments_input_output_and_status_pass_through(lovely):
    words = [TRAINER, "none", "--help", "--", "a b", "", "[x,y]"]
    plain = subprocess.run(words, input="7", capture_output=True, text=True)
    assert lovely("run", "--nan", "--layers", "--memory", "--", *words, text="7")[:2] == (
        7,
        plain.stdout,
    )
    assert lovely("run", "--print", "--", TRAINER)[1].startswith("tensor[20] i64 x∈[0, 19]")


def test_a_slip_in_the_programs_path_keeps_the_last_report(lovely, tmp_path):
    (tmp_path / "report").write_text("the last one")
    assert lovely("run", "--nan", "-o", "report", "--", "./absent")[0] == 2
    assert (tmp_path / "report").read_text() == "the last one"


def test_layers_and_an_uncaught_exception(lovely, tmp_path):
    assert lovely("run", "--layers", "--json", "-o", "report", "--", TRAINER)[::2] == (0, "")
    rows = json.loads((tmp_path / "report").read_text())["layers"]["rows"]
    layers = [row for row in rows if row["operators"] == ["aten::addmm"]]
    assert [f"trainer.cpp:{row['site']['line']}" for row in layers] == [
        place("first layer"),
        place("second layer"),
    ]
    assert all(row["grad"] for row in layers)

    status, _, report = lovely("run", "--layers", "--", TRAINER, "throw")
    ours, theirs = report.split("terminate called")
    assert status == -signal.SIGABRT and "shapes cannot be multiplied" in theirs
    assert (
        "ended by an exception" in ours and place("second layer") in ours and "tensor[4, 5]" in ours
    )


def test_memory_names_the_leak_also_when_a_signal_ends_the_program(lovely, command):
    report = lovely("run", "--memory", "--", TRAINER, "leak")[2]
    assert (
        f"growing by 39.1 KiB a step, from {place('leak')}" in report and "of views keep" in report
    )
    assert "\nsteady over 19 steps" in lovely("run", "--memory", "--", TRAINER)[2]
    for flag, number in [
        ("--memory", signal.SIGTERM),
        ("--memory", signal.SIGUSR1),
        ("--nan", signal.SIGTERM),
    ]:
        with subprocess.Popen(
            [command, "run", flag, "--", TRAINER, "wait"],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        ) as process:
            process.stdout.readline()
            process.send_signal(number)
            report = process.communicate(timeout=60)[1]
        assert process.returncode == -number
        assert (place("leak") in report) == (flag == "--memory" and number == signal.SIGTERM)


def test_children_without_libtorch_are_unharmed(lovely, command):
    script = 'echo a | tr a b; grep -c "libtorch\\|libstdc++" /proc/self/maps; '
    script += '"$0" nan > /dev/null; exit 3'
    status, text, report = lovely("run", "--nan", "--", "sh", "-c", script, TRAINER)
    assert (
        (status, text) == (3, "b\n0\n") and place("nan") in report and report.count("lovely: ") == 1
    )
    assert "has not loaded LibTorch" in lovely("run", "--nan", "--", sys.executable, "-c", "")[2]


@pytest.mark.parametrize("version", ["2.0.1", None])
def test_another_libtorch_gets_both_versions_and_runs_on(lovely, tmp_path, version):
    library = tmp_path / "lib/libtorch_cpu.so"
    header = tmp_path / "include/torch/csrc/api/include/torch/version.h"
    library.parent.mkdir()
    header.parent.mkdir(parents=True)
    shutil.copy(_ctypes.__file__, library)
    parts = zip(("MAJOR", "MINOR", "PATCH"), version.split(".") if version else ())
    header.write_text("".join(f"#define TORCH_VERSION_{name} {number}\n" for name, number in parts))
    status, text, report = lovely(
        "run",
        "--nan",
        "--",
        sys.executable,
        "-c",
        f"import ctypes; ctypes.CDLL('{library}'); print(1)",
    )
    assert (status, text) == (0, "1\n")
    assert (
        f"uses LibTorch {version or 'of an unknown version'} (" in report
        and "built for LibTorch 2." in report
    )


def test_python_gets_its_own_lines(lovely, tmp_path):
    (tmp_path / "train.py").write_text("""import torch
model, kept = torch.nn.Linear(4, 4), []
for step in range(12):
    out = model(torch.ones(2, 4))
    loss = (out * (step < 9)).abs().sqrt().sum()
    loss.backward()
    kept.append(torch.ones(256))
raise SystemExit(5)
""")
    status, _, report = lovely(
        "run", "--nan", "--memory", "--layers", "--", sys.executable, "train.py"
    )
    assert status == 5 and "growing by 1 KiB a step, from train.py:7" in report
    assert "the backward of aten::abs at train.py:5" in report and "train.py:4" in report
