"""The rows of a LayerTracer against Python's own hooks, and its sites in TorchScript."""

import inspect
import warnings

import bridge
import pytest
import torch
from torch import nn


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(20, 8)
        self.lstm = nn.LSTM(8, 16, 2, batch_first=True)
        self.head = nn.Linear(16, 20)

    def forward(self, x):
        return self.head(self.lstm(self.embed(x))[0])


def convolutional():
    first = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU()]
    second = [nn.Conv2d(8, 4, 3), nn.GroupNorm(2, 4), nn.MaxPool2d(2)]
    return nn.Sequential(*first, *second, nn.Flatten(), nn.Linear(36, 5)), torch.randn(4, 3, 10, 10)


def transformer():
    layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0, batch_first=True)
    encoder = nn.TransformerEncoder(layer, 3, enable_nested_tensor=False)
    model = nn.Sequential(nn.Embedding(20, 16), encoder, nn.Linear(16, 20))
    return model, torch.randint(20, (3, 7))


def recurrent():
    return Recurrent(), torch.randint(20, (3, 7))


def hooked(model, x):
    """The output of each module that has no children, and the gradient of that output."""
    outputs, gradients, handles = {}, {}, []

    def first(value):
        return (value[0] if isinstance(value, tuple) else value).detach().clone()

    for name, module in model.named_modules():
        if not list(module.children()):
            handles += [
                module.register_forward_hook(lambda m, a, y, n=name: outputs.update({n: first(y)})),
                module.register_full_backward_hook(
                    lambda m, a, g, n=name: gradients.update({n: first(g)})
                ),
            ]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model(x).sin().sum().backward()
    for handle in handles:
        handle.remove()
    return outputs, gradients


def agrees(summary, tensor):
    stats = summary["stats"]
    expected = [tensor.min(), tensor.max(), tensor.mean(), tensor.std()]
    return summary["shape"] == list(tensor.shape) and [
        stats[key] for key in ("min", "max", "mean", "std")
    ] == pytest.approx([value.item() for value in expected], rel=1e-4, abs=1e-6)


@pytest.mark.parametrize("make", [convolutional, recurrent, transformer])
def test_rows_agree_with_forward_and_backward_hooks(make):
    torch.manual_seed(0)
    model, x = make()
    outputs, gradients = hooked(model, x)

    def run():
        model(x).sin().sum().backward()

    rows = {row["name"]: row for row in bridge.layers(model, run)["rows"]}
    modules = dict(model.named_modules())
    owners = [name for name in outputs if list(modules[name].parameters())]
    assert [name for name in rows if name in owners] == owners
    for name in owners:
        assert agrees(rows[name]["output"], outputs[name]), name
        assert agrees(rows[name]["grad"], gradients[name]), name
        assert rows[name]["parameters"] == sum(p.numel() for p in modules[name].parameters())

    every = bridge.layers(model, run, every_operator=True)["rows"]
    for name in outputs:
        found = [row for row in every if row["grad"] and agrees(row["output"], outputs[name])]
        assert any(agrees(row["grad"], gradients[name]) for row in found), name


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4)

    def forward(self, x):
        return torch.tanh(self.fc(x))


class Stack(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(Block() for _ in range(3))

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return x


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("is_traced", [False, True])
@pytest.mark.parametrize("has_graph", [False, True])
def test_a_saved_script_has_its_modules_and_python_lines(tmp_path, is_traced, has_graph):
    x = torch.randn(2, 4)
    script = torch.jit.trace(Stack(), x) if is_traced else torch.jit.script(Stack())
    script.save(tmp_path / "model.pt")
    model = torch.jit.load(tmp_path / "model.pt")
    line = inspect.getsourcelines(Block.forward)[1] + 1
    # The interpreter optimises the graph after its first runs.
    for _ in range(4):
        with torch.set_grad_enabled(has_graph):
            rows = bridge.layers(model, lambda: model(x))["rows"]
        sites = [row["site"] for row in rows if row["operators"][-1] == "aten::tanh"]
        assert [(s["module"], s["is_after"], s["file"], s["line"]) for s in sites] == [
            (f"blocks.{i}", False, __file__, line) for i in range(3)
        ]
        assert [row["name"] for row in rows if row["parameters"]] == [
            f"blocks.{i}.fc" for i in range(3)
        ]
