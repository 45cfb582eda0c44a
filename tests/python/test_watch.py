"""The logs of a Watch, as TensorBoard's own reader and Python's json see them."""

import math
import signal
import subprocess
import sys
from pathlib import Path

import bridge
import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


def events_in(folder):
    return EventAccumulator(str(folder), size_guidance={"scalars": 0, "histograms": 0}).Reload()


def lines_in(path):
    return [bridge.strict_json(line) for line in path.read_text().splitlines()]


def test_tensorboard_reads_scalars_and_exact_histograms(tmp_path):
    torch.manual_seed(0)
    bridge.start_watching(tmp_path / "runs/a")
    weight = torch.randn(300, 200, requires_grad=True)
    weight.grad = torch.randn(300, 200).relu().log()
    for step, loss in enumerate([2.5, 0.25, math.nan]):
        bridge.watch(step * 1000, "loss", torch.tensor(loss))
    bridge.watch(7, "w", weight)
    bridge.watch(7, "constant", torch.ones(5))
    bridge.watch(7, "labels", torch.arange(100) % 3)

    events = events_in(tmp_path / "runs/a")
    losses = [(point.step, str(point.value)) for point in events.Scalars("loss")]
    assert losses == [(0, "2.5"), (1000, "0.25"), (2000, "nan")]
    rms = weight.detach().square().mean().sqrt().item()
    assert events.Scalars("w/rms")[0].value == pytest.approx(rms)
    assert math.isnan(events.Scalars("w/grad_rms")[0].value)
    for tag, tensor in [("w/histogram", weight.detach()), ("w/grad_histogram", weight.grad)]:
        values = tensor[tensor.isfinite()].double().numpy()
        histogram = events.Histograms(tag)[0].histogram_value
        counts, edges = np.histogram(values, 32)
        assert histogram.bucket == counts.tolist()
        assert histogram.bucket_limit == pytest.approx(edges[1:].tolist())
        assert (histogram.min, histogram.max, histogram.num) == (edges[0], edges[-1], len(values))
        assert histogram.sum_squares == pytest.approx(np.square(values).sum())
    assert events.Histograms("constant/histogram")[0].histogram_value.bucket == [5]
    labels = events.Histograms("labels/histogram")[0].histogram_value.bucket
    assert [count for count in labels if count] == [34, 33, 33]


def test_names_stay_text(tmp_path):
    bridge.start_watching(tmp_path, tmp_path / "log.jsonl")
    name = '../"重み"\n\x1b[2J'
    bridge.watch(0, name, torch.tensor(math.inf))
    state = bridge.watch(0, "\udcff", torch.tensor(1))
    scalar, event, other = lines_in(tmp_path / "log.jsonl")
    assert (scalar["name"], scalar["value"], other["name"]) == (name, "inf", "\ufffd")
    assert state["events"] == [event]
    assert events_in(tmp_path).Tags()["scalars"] == ['../"重み"\\x0a\\x1b[2J', "\\xff"]


def test_a_killed_run_loses_nothing_and_a_resumed_one_takes_its_place(tmp_path):
    run = f"""
import os, bridge, torch
bridge.start_watching({str(tmp_path)!r}, {str(tmp_path / "log.jsonl")!r})
for step in range(5): bridge.watch(step, "loss", torch.tensor(1.0))
os.kill(os.getpid(), {int(signal.SIGKILL)})
"""
    killed = subprocess.run([sys.executable, "-c", run], cwd=Path(__file__).parent, check=False)
    assert killed.returncode == -signal.SIGKILL
    # As if it had died in the middle of a sixth record.
    with next(tmp_path.glob("events.out.tfevents.*")).open("ab") as file:
        file.write(b"\x20\0\0")
    bridge.start_watching(tmp_path, tmp_path / "log.jsonl")
    for step in range(3, 7):
        state = bridge.watch(step, "loss", torch.tensor(2.0))

    expected = [(step, 1.0) for step in range(5)] + [(step, 2.0) for step in range(3, 7)]
    shown = expected[:3] + expected[5:]
    assert [(point.step, point.value) for point in events_in(tmp_path).Scalars("loss")] == shown
    assert [(part["first"], part["low"]) for part in state["rows"][0]["history"]] == shown
    assert [(line["step"], line["value"]) for line in lines_in(tmp_path / "log.jsonl")] == expected


def test_tensorboard_shows_events_the_first_nan_of_a_step_and_the_median_of_integers(tmp_path):
    bridge.start_watching(tmp_path)
    bridge.watch(4, "loss", torch.tensor(math.nan))
    bridge.watch(4, "loss", torch.tensor(1.0))
    bridge.watch(4, "labels", torch.tensor([0] * 4 + [1] * 3 + [2] * 3))
    events = events_in(tmp_path)
    assert [str(point.value) for point in events.Scalars("loss")] == ["nan"]
    tag = "events/loss/not_finite"
    assert events.SummaryMetadata(tag).plugin_data.plugin_name == "text"
    assert events.Tensors(tag)[0].tensor_proto.string_val == [b"    step 4, loss: it is NaN"]
    quantiles = dict(events.CompressedHistograms("labels/histogram")[0].compressed_histogram_values)
    assert (quantiles[3085], quantiles[5000], quantiles[8413]) == (0, 1, 2)
