"""Ways to feed a model and to return from it that transformers has, on small stand-ins."""

import copy

import bridge
import pytest
import torch
from test_record import names_in, record
from torch import nn

WIDTH = 64


class Tokenwise(nn.Module):
    """No token depends on another, so a prompt can come in chunks without a cache."""

    def __init__(self, depth=2, is_last_only=False):
        super().__init__()
        self.embedding, self.head = nn.Embedding(50, WIDTH), nn.Linear(WIDTH, 50)
        self.blocks = nn.ModuleList(Block() for _ in range(depth))
        self.is_last_only = is_last_only
        self.requires_grad_(False)

    def forward(self, ids):
        x = self.embedding(ids)
        for block in self.blocks:
            x = block(x)
        return self.head(x[:, -1:] if self.is_last_only else x)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH))

    def forward(self, x):
        return x + self.layers(x)


def recorded_prompt(model, path, **options):
    ids = torch.randperm(50)[None, :12]
    with record(model, path, **options):
        model(ids)
    return ids


@pytest.mark.parametrize("changed", [0, 1, 2])
def test_logits_that_are_changed_in_any_chunk_depart(path, changed):
    model = Tokenwise()
    ids = recorded_prompt(model, path)

    def run(changed):
        for index, chunk in enumerate(ids.split(4, 1)):
            logits = model(chunk)
            if index == changed:
                logits.mul_(0.5)

    assert bridge.trace(path, lambda: run(None))["matches"]
    assert bridge.trace(path, lambda: run(changed))["first"] == "output"


def test_chunks_may_have_logits_that_were_not_recorded(path):
    model = Tokenwise(is_last_only=True)
    ids = recorded_prompt(model, path)
    assert bridge.trace(path, lambda: [model(chunk) for chunk in ids.split(4, 1)])["matches"]


@pytest.mark.parametrize("seed", range(4))
def test_a_token_with_huge_values_may_come_alone(path, seed):
    """Such a token looks alike in every block."""
    torch.manual_seed(seed)
    model = Tokenwise(depth=24)
    model.embedding.weight[::3, :4] += 3000 * torch.randn(4)
    ids = recorded_prompt(model, path, noise=torch.bfloat16)
    port = copy.deepcopy(model).bfloat16()
    report = bridge.trace(path, lambda: [port(token) for token in ids.split(1, 1)])
    assert report["first"] is None, report["hints"]


class StateCache:
    def __init__(self):
        self.memory, self.window = None, torch.tensor(1)


class Decoder(nn.Module):
    """It reads the encoder's output only once, and hands it back in each step."""

    def __init__(self):
        super().__init__()
        self.cross, self.own = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, x, encoded, cache):
        if cache.memory is None:
            cache.memory = self.cross(encoded).mean(1, keepdim=True)
        scale = x.square().mean().rsqrt()
        return {"logits": self.own(x * scale + cache.memory), "encoded": encoded, "cache": cache}


def test_an_input_that_each_pass_hands_back_need_not_be_computed(path):
    model, encoded = Decoder().requires_grad_(False), torch.randn(1, 5, WIDTH)
    steps = torch.randn(3, 1, 1, WIDTH)

    def run(count=3):
        cache = StateCache()
        for x in steps[:count]:
            model(x, encoded, cache)

    with record(model, path):
        run()
    assert bridge.trace(path, run)["matches"], bridge.trace(path, run, as_json=False)
    assert not bridge.trace(path, lambda: run(2))["matches"]
    with record(model, path, exclude="output.encoded"):
        run()
    assert not [name for name in names_in(path) if name.startswith("output.encoded")]


class Angles(nn.Module):
    def forward(self, place, dtype):
        return (place * 0.8 ** torch.arange(5.0, 37)).cos().to(dtype)


class Turning(nn.Module):
    """Its table changes the next layer by less than the noise of 16 bits."""

    def __init__(self):
        super().__init__()
        self.angles, self.first, self.second = Angles(), nn.Linear(32, 32), nn.Linear(32, 32)

    def forward(self, x, place):
        return self.second(self.first(x) * (self.angles(place, x.dtype) / 512).exp())


@pytest.mark.parametrize("table", [torch.float32, torch.bfloat16])
def test_a_wrong_position_departs_at_its_table(path, table):
    model, tokens = Turning().requires_grad_(False), torch.randn(3, 1, 32)
    with record(model, path, noise=torch.bfloat16):
        for place, x in enumerate(tokens):
            model(x, place + 1)
    port, given = model.bfloat16(), [x.bfloat16() for x in tokens]
    rows = [(place * 0.8 ** torch.arange(5.0, 37)).cos().to(table) / 2 for place in range(4)]
    port.angles.forward = lambda place, dtype: (rows[place] * 2).to(dtype)

    def report(places):
        return bridge.trace(path, lambda: [port(x, place) for x, place in zip(given, places)])

    assert report([1, 2, 3])["matches"]
    assert report([1, 2, 2])["first"] == "angles#3"
