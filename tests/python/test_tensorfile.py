"""The example program, as a shell script would use it."""

import json
import os
import subprocess

import safetensors.torch
import torch

PROGRAM = os.environ["LOVELY_TENSORFILE"]


def test_output_and_exit_codes(tmp_path):
    def run(*words):
        done = subprocess.run([PROGRAM, *words], cwd=tmp_path, capture_output=True, text=True)
        return done.returncode, done.stdout, done.stderr

    weights = {"w": torch.arange(4.0), "b": torch.ones(1)}
    safetensors.torch.save_file(weights, tmp_path / "a")
    torch.save({"model": {**weights, "w": weights["w"] + 0.01}, "epoch": 2}, tmp_path / "b")

    code, text, _ = run("b")
    assert code == 0 and "\nmodel.w  [4]" in text and text.endswith("total: 5 elements, 20 B\n")
    assert json.loads(run("--json", "--list", "b")[1])["metadata"] == {"epoch": 2}
    assert run("a", "a")[:2] == (0, "close: 0 of 2 tensors differ, 0 missing, 0 extra\n")
    code, text, _ = run("a", "b", "--ignore-missing", "--ignore-extra")
    assert code == 1 and "but for a prefix" in text
    code, text, _ = run("--json", "a", "--under", "model", "b")
    assert code == 1 and [entry["name"] for entry in json.loads(text)["differing"]] == ["w"]
    assert run("a", "--under", "model", "b", "--atol", "0.1")[0] == 0
    torch.save({**weights, "epoch": 2}, tmp_path / "second")
    torch.save({**weights, "epoch": 3}, tmp_path / "third")
    torch.save({**weights, "seed": b"1"}, tmp_path / "unread")
    code, text, _ = run("second", "third")
    assert code == 1 and "epoch: not close: it is 2, not 3" in text
    assert [run("a", other)[0] for other in ("second", "unread")] == [0, 2]
    assert run("--only-tensors", "second", "third")[0] == 0
    for words in [
        (),
        ("absent",),
        ("a", "a", "--rtol", "x"),
        ("a", "a", "--rtol", "-1"),
        ("--what",),
    ]:
        code, text, error = run(*words)
        assert (code, text, error.count("\n")) == (2, "", 1)
