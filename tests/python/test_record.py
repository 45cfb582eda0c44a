"""The recorder, and the tracer on what it records of PyTorch's own layers."""

import collections
import copy
import dataclasses
import sys
from pathlib import Path

import bridge
import pytest
import safetensors.torch
import torch
from torch import nn

sys.path.insert(0, str(Path(__file__).parents[2] / "include/lovely/python"))
from lovely_record import record


@pytest.fixture
def path(tmp_path):
    torch.manual_seed(0)
    return tmp_path / "reference.safetensors"


def names_in(path):
    return list(bridge.load(path)[0])


def has_hooks(model):
    return any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())


@dataclasses.dataclass
class Result:
    logits: torch.Tensor
    extras: dict


class Awkward(nn.Module):
    def __init__(self):
        super().__init__()
        self.input = nn.Linear(6, 8)
        self.act = nn.ReLU(inplace=True)
        self.rnn = nn.LSTM(8, 8)
        self.unused = nn.Linear(1, 1)

    def forward(self, x, *, scale=None):
        x = self.act(self.input(x.mul_(scale)))
        x = self.act(self.rnn(x)[0] + 0.1)
        pair = collections.namedtuple("Pair", "low none")(x.min(0).values, None)
        return Result(x.transpose(0, 1), {"pair": pair, "count": 3})


def test_it_names_inputs_calls_and_parts_in_the_order_of_the_run(path):
    model, x, scale = Awkward(), torch.randn(5, 3, 6), torch.tensor(2.0)
    with record(model, path):
        result = model(x.clone(), scale=scale)
    assert names_in(path) == [
        *["input.0", "input.scale", "model.input", "act", "rnn.0", "rnn.1.0", "rnn.1.1", "act#2"],
        *["output.logits", "output.extras.pair.low"],
    ]
    saved = safetensors.torch.load_file(path)
    assert saved["input.0"].equal(x)
    assert saved["model.input"].equal(model.input(x * 2))
    assert saved["output.logits"].equal(result.logits)
    assert not has_hooks(model)
    report = bridge.trace(path, lambda: model(x.clone(), scale=scale))
    assert [row["status"] for row in report["rows"]] == ["matches"] * 10


def test_it_filters_by_name(path):
    model = nn.Sequential(nn.Sequential(nn.Linear(2, 2), nn.Tanh()), nn.Linear(2, 2))
    for choice, expected in [
        ({"include": "0.*"}, ["0.0", "0.1"]),
        ({"exclude": ["0.?", "1"]}, ["0"]),
        ({"include": lambda name: len(name) == 1}, ["0", "1"]),
    ]:
        with record(model, path, **choice):
            model(torch.ones(2))
        assert names_in(path) == ["input.0", *expected, "output"]


def test_parts_of_the_output_can_be_left_out(path):
    model = nn.LSTM(2, 3)
    with record(model, path, exclude="output.1.*"):
        model(torch.ones(4, 2))
    assert names_in(path) == ["input.0", "output.0"]
    (path.parent / "plain").touch()
    assert path.stat().st_mode == (path.parent / "plain").stat().st_mode


def test_calling_forward_warns(path):
    model = nn.Sequential(nn.Tanh())
    with pytest.warns(match="not forward"), record(model, path):
        model.forward(torch.ones(2))


def test_padded_places_have_the_values_that_a_port_computes(path):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    model, x = nn.TransformerEncoder(layer, 2).eval(), torch.randn(2, 5, 8)
    padding = torch.arange(5) >= torch.tensor([[5], [3]])
    with torch.no_grad(), record(model, path):
        model(x, src_key_padding_mask=padding)
    slow = model(x, src_key_padding_mask=padding).detach()
    torch.testing.assert_close(safetensors.torch.load_file(path)["output"], slow)
    assert torch.backends.mha.get_fastpath_enabled()


def test_a_failure_removes_the_hooks_and_keeps_the_old_file(path):
    model = nn.Sequential(nn.Linear(2, 2), nn.Dropout())
    path.write_text("old")
    with pytest.warns(match="dropout"), pytest.raises(RuntimeError), record(model, path):
        model(torch.ones(3))
    model.eval()
    with pytest.raises(RuntimeError, match="must run in the block"), record(model, path):
        pass
    with pytest.raises(ValueError, match="typo"), record(model, path, include="typo"):
        pass
    assert not has_hooks(model)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def test_hints_tell_of_the_weights(path):
    model, x = nn.Sequential(*(nn.Linear(20, 20) for _ in range(3))), torch.randn(4, 20)
    with record(model, path):
        model(x)

    def hints(change, dtype):
        port = copy.deepcopy(model)
        change(port[1])
        port, rounded = port.to(dtype), x.to(dtype)
        report = bridge.trace(path, lambda: port(rounded))
        assert report["first"] == "1"
        return "\n".join(report["hints"])

    def transpose(layer):
        layer.weight.data = layer.weight.data.t().contiguous()

    for dtype in (torch.float32, torch.bfloat16):
        assert "values of 1.weight, 1.bias:" in hints(nn.Linear.reset_parameters, dtype)
        assert "values of 1.bias:" in hints(lambda layer: layer.bias.data.zero_(), dtype)
        assert "holds 1.weight transposed" in hints(transpose, dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_pytorchs_transformer_matches_itself_in_another_dtype_and_layout(path, dtype):
    def make(batch_first):
        torch.manual_seed(0)
        layer = nn.TransformerEncoderLayer(32, 4, 64, dropout=0, batch_first=batch_first)
        return nn.Sequential(layer, copy.deepcopy(layer), nn.Linear(32, 9), nn.Softmax(-1))

    model, x = make(True), torch.randn(3, 10, 32)
    with record(model, path):
        model(x)
    port, given = make(False).to(dtype), x.transpose(0, 1).contiguous().to(dtype)
    report = bridge.trace(path, lambda: port(given))
    assert {row["status"] for row in report["rows"]} == {"matches"}
    port[1].linear2.weight.data.neg_()
    assert bridge.trace(path, lambda: port(given))["first"] == "1.linear2"
