"""PyTorch's own reader on a snapshot of the MemoryTracer."""

import os
import pickle
import pickletools

import bridge
import torch
from torch.cuda import _memory_viz


def test_pytorch_reads_a_snapshot(tmp_path):
    path = tmp_path / "snapshot.pickle"
    report = bridge.strict_json(bridge.call("snapshot", torch.ones(5, 2**20), os.fsencode(path)))
    assert report["live_bytes"] == 20 * 2**20
    # The viewer in the browser unpickles only plain values.
    codes = {code.name for code, _, _ in pickletools.genops(path.read_bytes())}
    assert not codes & {"GLOBAL", "REDUCE", "BUILD", "BINPERSID"}

    snapshot = pickle.loads(path.read_bytes())
    assert "total_allocated: 20.0MiB" in _memory_viz.segsum(snapshot)
    assert _memory_viz.trace(snapshot).count(":4.0MiB]") == 5
    stacks = _memory_viz.memory(snapshot, format_flamegraph=str).splitlines()
    assert len(stacks) == 5
    assert all("bridge.cpp:" in stack and stack.endswith(" 4194304") for stack in stacks)
    assert "add_local_files" in _memory_viz.trace_plot(snapshot)
