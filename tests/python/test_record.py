"""The recorder, and the tracer on what it records of PyTorch's own layers."""

import collections
import contextlib
import copy
import dataclasses
import shutil
import subprocess
import sys
from pathlib import Path

import bridge
import pytest
import safetensors.torch
import torch
from torch import nn

sys.path.insert(0, str(Path(__file__).parents[2] / "include/lovely/python"))
from lovely_record import record


def names_in(path):
    return list(bridge.load(path)[0])


@contextlib.contextmanager
def rewritten(path):
    """The tensors and the metadata of a recording, which are saved again after the block."""
    with safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata()
    stored = {name: t.clone() for name, t in safetensors.torch.load_file(path).items()}
    yield stored, metadata
    safetensors.torch.save_file(stored, path, metadata)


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


class Seq2Seq(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = nn.Embedding(9, 4), nn.Linear(4, 4)

    def forward(self, state, extra=None):
        return nn.functional.dropout(self.decoder(state), 0.5, self.training)

    def generate(self, ids):
        return self(self(self.encoder(input=ids))).argmax(-1)


def test_generate_has_the_inputs_of_its_encoder_and_its_result(path):
    model = Seq2Seq().eval()
    with record(model, path):
        result = model.generate(torch.arange(5))
    assert names_in(path) == [
        *["input.encoder.input", "encoder", "input.0", "decoder", "output"],
        *["input.0#2", "decoder#2", "output#2", "returned:generate"],
    ]
    assert safetensors.torch.load_file(path)["returned:generate"].equal(result)
    assert bridge.trace(path, lambda: model.generate(torch.arange(5)))["matches"]


def test_it_warns_of_random_numbers_and_lists_what_it_cannot_record(path):
    model, x = Seq2Seq(), torch.ones(3, 4)
    with pytest.warns(match="drew random numbers"), record(model, path):
        model(x)
    model.eval()
    with pytest.warns(match="cannot record input.extra, of type ndarray"), record(model, path):
        model(x, extra=x.numpy())
    report = bridge.trace(path, lambda: model(x))
    assert report["not_compared"][0]["name"] == "input.extra, of type ndarray"
    with pytest.raises(ValueError, match="noise must be"), record(model, path, noise=torch.int8):
        pass


def test_tf32_is_off_while_it_records(path):
    model = nn.Sequential(nn.Tanh())
    torch.set_float32_matmul_precision("high")
    with record(model, path):
        model(torch.ones(2))
        assert not torch.backends.cudnn.allow_tf32
        assert not torch.backends.cuda.matmul.allow_tf32
    assert torch.backends.cudnn.allow_tf32
    assert torch.get_float32_matmul_precision() == "high"
    torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.SGD, torch.optim.RMSprop])
def test_a_training_step_has_its_gradients_in_backward_order_and_its_updates(path, kind):
    layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0, batch_first=True)
    start, x, y = (
        nn.Sequential(layer, nn.Linear(16, 5)),
        torch.randn(4, 6, 16),
        torch.randn(4, 6, 5),
    )

    def train(model, steps=2, rate=1e-2, decay=1e-2):
        optimizer = kind(model.parameters(), lr=rate, weight_decay=decay)
        dtype = model[1].weight.dtype
        for _ in range(steps):
            optimizer.zero_grad()
            for half in range(2):
                part = slice(half * 2, half * 2 + 2)
                nn.functional.mse_loss(model(x[part].to(dtype)), y[part].to(dtype)).backward()
            optimizer.step()

    def report(**changes):
        port = copy.deepcopy(start)
        return bridge.trace(path, lambda: train(port, **changes))

    # A reference in float64 gives the port other roundings, as other operators would.
    model = copy.deepcopy(start).double()
    with record(model, path):
        train(model, steps=1)
    names = names_in(path)
    assert names.index("backward:loss") < names.index("grad:1.bias")
    assert names.index("grad:1.weight") < names.index("grad:0.linear1.weight")
    update = safetensors.torch.load_file(path)["update:1.weight"]
    assert update.equal(model[1].weight - start[1].weight.double())
    assert report(steps=1)["matches"], bridge.trace(path, lambda: train(start, 1), False)
    assert report(steps=1, rate=5e-3)["first"].startswith("update:")
    assert report(steps=1, decay=0)["first"].startswith("update:")
    assert not report(steps=2)["matches"]


def test_pip_installs_it(tmp_path):
    root, source = Path(__file__).parents[2], tmp_path / "source"
    shutil.copytree(root / "include/lovely/python", source / "include/lovely/python")
    shutil.copy(root / "pyproject.toml", source)
    flags = ["--no-deps", "--no-index", "--no-build-isolation", "--target", tmp_path / "site"]
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", *flags, source], check=True)
    assert (tmp_path / "site/lovely_record.py").is_file()
