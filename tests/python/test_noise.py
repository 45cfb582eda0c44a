"""Verdicts in bfloat16 where the noise was measured, on errors of a known size and direction."""

import copy

import bridge
import pytest
import torch
from test_record import record, rewritten
from torch import nn

WIDTH = 256


def noise(rows, size):
    """Each row has that root mean square."""
    return nn.functional.normalize(torch.randn(rows, WIDTH)) * WIDTH**0.5 * size


class Fixed(nn.Module):
    def __init__(self, values):
        super().__init__()
        self.values = values

    def forward(self, x):
        return x[:1, :1] * 0 + self.values.to(x.dtype)


def verdict(path, layers):
    """Each layer is its values, the error of the original in bfloat16, and that of the port."""
    rows = len(layers[0][0])
    layers = [*layers, (noise(rows, 1), noise(rows, 0.01), noise(rows, 0.01))]
    model, x = nn.Sequential(*(Fixed(values) for values, _, _ in layers)), torch.ones(1, 1)
    with record(model, path, noise=torch.bfloat16):
        model(x)
    with rewritten(path) as (stored, _):
        for index, (values, error, _) in enumerate(layers):
            stored[f"bfloat16:{index}"] = (values + error).bfloat16()
    # The halves keep the port's constants from passing for its layers. Their errors stand for
    # noise, which a replay would not have, so they are not computed from the input.
    halves = [((values + error) / 2).bfloat16() for values, _, error in layers]

    given = x.bfloat16()
    report = bridge.trace(path, lambda: [given + 1, *(2 * half for half in halves)])
    if report["matches"]:
        assert {row["status"] for row in report["rows"]} == {"matches"}
    return (
        "passes" if report["matches"] else "unclear" if report["cannot_tell"] else report["first"]
    )


def test_a_neuron_that_stays_within_its_limit_gives_the_next_layer_room(path):
    spike = noise(1, 0.01)
    spike[0, 7] += 0.06 * WIDTH**0.5
    after = noise(1, 1), noise(1, 0.01), noise(1, 0.1)
    assert verdict(path, [(noise(1, 1), noise(1, 0.01), spike), after]) == "passes"
    assert verdict(path, [(noise(1, 1), noise(1, 0.01), noise(1, 0.01)), after]) == "1"


@pytest.mark.parametrize("rows", [1, 8])
def test_inherited_noise_passes_but_cannot_climb_by_steps(path, rows):
    def with_errors(*sizes):
        errors = [torch.cat([noise(1, size), noise(rows - 1, 0.01)]) for size in sizes]
        return verdict(path, [(noise(rows, 1), noise(rows, 0.01), error) for error in errors])

    assert with_errors(0.03, 0.06, 0.12) == "passes"
    assert with_errors(0.01, 0.01, 0.12) == "2"
    assert with_errors(0.03, 0.06, 0.12, 0.22) == "3"
    assert with_errors(0.03, 0.06, *[0.01] * 70, 0.12) == "72"


def test_a_wholly_wrong_token_does_not_pass_where_the_original_is_noisy(path):
    values, own, error = noise(32, 1), noise(32, 0.02), noise(32, 0.02)
    own[5] = noise(1, 0.25)
    for size, expected in [(0.5, "passes"), (1, "unclear")]:
        error[5] = noise(1, size)
        assert verdict(path, [(values, own, error)]) == expected


def test_a_layer_after_one_in_doubt_is_not_blamed(path):
    after = noise(1, 1), noise(1, 0.01), noise(1, 0.28)
    assert verdict(path, [(noise(1, 1), noise(1, 0.15), noise(1, 0.36)), after]) == "unclear"
    assert verdict(path, [(noise(1, 1), noise(1, 0.15), noise(1, 0.15)), after]) == "1"


def test_a_neuron_that_goes_far_off_is_no_departure(path):
    spike = noise(1, 0.01)
    spike[0, 7] += 0.4 * WIDTH**0.5
    assert verdict(path, [(noise(1, 1), noise(1, 0.01), spike)]) == "unclear"


@pytest.mark.parametrize("width", [WIDTH, 10000])
def test_only_logits_may_have_more_noise_in_an_offset(path, width):
    values, own, error = (torch.randn(1, width) * size for size in (1, 0.01, 0.01))
    expected = "0" if width == WIDTH else "passes"
    assert verdict(path, [(values, own, error + 0.09)]) == expected
    assert verdict(path, [(values, own, error * 9)]) == "0"
    assert verdict(path, [(values, own, error + 0.16)]) == "0"


def test_only_the_token_that_a_neuron_hit_gets_room(path):
    spike = noise(8, 0.01)
    spike[2, 7] += 0.12 * WIDTH**0.5
    first = noise(8, 1), noise(8, 0.01), spike
    for row, expected in [(2, "passes"), (5, "1")]:
        error = noise(8, 0.017)
        error[row] = noise(1, 0.11)
        assert verdict(path, [first, (noise(8, 1), noise(8, 0.01), error)]) == expected


def test_a_large_error_is_noise_only_along_the_originals_own(path):
    values, own = noise(1, 1), noise(1, 0.15)
    assert verdict(path, [(values, own, 2.4 * own)]) == "passes"
    assert verdict(path, [(values, own, noise(1, 0.36))]) == "unclear"
    assert verdict(path, [(values, -0.2 * values, -values)]) != "passes"


@pytest.mark.parametrize("fill", [-1e9, -torch.inf])
def test_a_mask_does_not_line_two_errors_up(path, fill):
    values, own = noise(1, 1), noise(1, 0.12)
    values[0, -5:] = fill
    assert verdict(path, [(values, own, noise(1, 0.36))]) == "unclear"
    assert verdict(path, [(values, own, 3 * own)]) == "passes"


@pytest.mark.parametrize("fill", [-1e4, -1e6, -1e9])
def test_a_mask_does_not_hide_the_scores_beside_it(path, fill):
    values, own = noise(4, 1), noise(4, 0.01)
    values[:, WIDTH // 2 :] += fill
    assert verdict(path, [(values, own, noise(4, 0.01))]) == "passes"
    assert verdict(path, [(values, own, noise(4, 0.4))]) == "0"


def test_values_that_are_merely_very_low_are_no_mask(path):
    values, error = noise(4, 1), torch.zeros(4, WIDTH)
    values[:, WIDTH // 2 :] = -1e4 - 1e4 * torch.rand(4, WIDTH // 2)
    error[:, WIDTH // 2 :] = -5e3
    assert verdict(path, [(values, noise(4, 0.01), error)]) == "0"


def test_a_layer_that_the_original_loses_too_is_no_departure(path):
    values, error = noise(1, 1), noise(1, 0.8)
    layers = [(values, noise(1, 0.8), error), (noise(1, 1), noise(1, 0.1), noise(1, 0.28))]
    assert verdict(path, layers) == "unclear"
    assert verdict(path, [(values, noise(1, 0.01), error), layers[1]]) == "0"


def test_one_row_stands_out_sooner_than_a_port_that_rounds_more_throughout(path):
    values, own, error = noise(8, 1), noise(8, 0.01), noise(8, 0.01)
    error[3] *= 6
    assert verdict(path, [(values, own, noise(8, 0.055))]) == "passes"
    assert verdict(path, [(values, own, error)]) == "0"


class Block(nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.before, self.after = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.branch, self.mlp = nn.Linear(WIDTH, WIDTH, False), nn.Linear(WIDTH, WIDTH)
        self.branch.weight.data *= 0.03 / (factor or 1)
        self.factor, self.damage = factor, 1

    def forward(self, x):
        branch = self.branch(self.before(x).tanh() * self.damage)
        x = x + (self.factor * branch if self.factor else branch)
        return x + self.mlp(self.after(x).roll(1, -1).tanh())


@pytest.mark.parametrize("rows", [1, 3, 12])
@pytest.mark.parametrize("factor", [None, 0.22])
@pytest.mark.parametrize("damage", [0.3, 0.7])
def test_the_stream_does_not_excuse_a_wrong_token_in_a_small_branch(path, rows, factor, damage):
    model = nn.Sequential(*(Block(factor) for _ in range(3))).requires_grad_(False)
    x = torch.randn(1, rows, WIDTH)
    with record(model, path, noise=torch.bfloat16):
        model(x)
    port, given = copy.deepcopy(model).bfloat16(), x.bfloat16()
    assert bridge.trace(path, lambda: port(given))["matches"]
    port[1].damage = torch.ones_like(given)
    port[1].damage[0, -1] += noise(1, damage)[0]
    assert bridge.trace(path, lambda: port(given))["first"] == "1.branch"


class Pooling(nn.Linear):
    def __init__(self, pool):
        super().__init__(WIDTH, WIDTH)
        self.pool = pool

    def forward(self, x):
        return super().forward(self.pool(x))


POOLS = {
    "view": lambda x: x[:, -1],
    "copy": lambda x: x[:, [-1]],
    "mean": lambda x: x.tanh()[:, 6:].mean(1),
}


@pytest.mark.parametrize("pool", POOLS)
def test_a_layer_that_drops_a_wrong_token_does_not_confirm_it(path, pool):
    model = nn.Sequential(nn.Linear(WIDTH, WIDTH), Pooling(POOLS[pool])).requires_grad_(False)
    x = torch.randn(1, 12, WIDTH)
    with record(model, path, noise=torch.bfloat16):
        model(x)
    port, given = copy.deepcopy(model).bfloat16(), x.bfloat16()
    scale = torch.ones(12, 1, dtype=torch.bfloat16)
    assert bridge.trace(path, lambda: port(given * scale))["matches"]
    scale[3] = 0.5
    assert bridge.trace(path, lambda: port(given * scale))["first"] == "0"


class PostNorm(nn.Module):
    def __init__(self):
        super().__init__()
        self.branch, self.norm = nn.Linear(WIDTH, WIDTH), nn.LayerNorm(WIDTH)
        nn.init.normal_(self.branch.weight, std=0.02)
        nn.init.normal_(self.branch.bias, std=0.02)

    def forward(self, x):
        return self.norm(x + self.branch(x.tanh()))


@pytest.mark.parametrize("is_last", [True, False])
def test_a_bias_that_is_added_to_the_stream_is_no_bug(path, is_last):
    model = nn.Sequential(*(PostNorm() for _ in range(4))).requires_grad_(False)
    x = torch.randn(1, 12, WIDTH)
    with record(model, path, noise=torch.bfloat16):
        model(x)
    blocks, given = copy.deepcopy(model).bfloat16(), x.bfloat16()

    def port():
        x = given
        for block in blocks:
            product, bias = x.tanh() @ block.branch.weight.T, block.branch.bias
            x = block.norm(product + x + bias if is_last else x + bias + product)

    assert bridge.trace(path, port)["matches"], bridge.trace(path, port, as_json=False)


class Masked(nn.Linear):
    def forward(self, x, mask):
        return super().forward(x) * mask


class Padded(nn.Module):
    def __init__(self):
        super().__init__()
        self.branch, self.norm = Masked(WIDTH, WIDTH), nn.LayerNorm(WIDTH)

    def forward(self, x, mask):
        return self.norm(x + self.branch(x, mask))

    def fused(self, x, mask):
        return self.norm(x.addcmul(nn.Linear.forward(self.branch, x), mask))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_padding_that_the_sum_masks_is_no_bug(path, dtype):
    model = Padded().requires_grad_(False)
    inputs = torch.randn(1, 16, WIDTH), (torch.arange(16) < 14).float().view(1, 16, 1)
    with record(model, path, noise=dtype):
        model(*inputs)
    port, given = copy.deepcopy(model).to(dtype), [t.to(dtype) for t in inputs]
    assert bridge.trace(path, lambda: port.fused(*given))["matches"]


class DeepCache:
    def __init__(self, depth):
        self.values = [None] * depth


class Deep(nn.Module):
    """Nothing reads its cache, so only the cache itself can show a stale token."""

    def __init__(self, depth):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(32, 32, False) for _ in range(depth))
        for layer in self.layers:
            nn.init.orthogonal_(layer.weight)
        self.stale, self.kept = None, lambda values: values

    def forward(self, x, cache):
        for index, layer in enumerate(self.layers):
            # A real block has many operators between two caches.
            for _ in range(8):
                x = x.neg()
            x, old = layer(x), cache.values[index]
            new = -old[:, -1:] if old is not None and index == self.stale else x
            cache.values[index] = new if old is None else torch.cat([old, self.kept(new)], 1)
        return x, cache


@torch.library.custom_op("lovely_tests::copy", mutates_args=())
def own_copy(values: torch.Tensor) -> torch.Tensor:
    """No replay goes through it, so what follows is judged by its 16-bit values alone."""
    return values.clone()


def run(model, inputs):
    cache = DeepCache(len(model.layers))
    for x in inputs:
        model(x, cache)


def test_a_cache_beyond_those_that_are_searched_is_no_pass(path):
    model = Deep(600).requires_grad_(False)
    inputs = torch.randn(1, 4, 32), torch.randn(1, 1, 32)
    with record(model, path):
        run(model, inputs)
    assert bridge.trace(path, lambda: run(model, inputs))["matches"]
    for model.stale in (520, 560, 599):
        assert not bridge.trace(path, lambda: run(model, inputs))["matches"]


def test_a_stale_token_does_not_pass_where_the_original_is_noisy_too(path):
    model = Deep(2).requires_grad_(False)
    inputs = torch.randn(1, 30, 32), torch.randn(1, 1, 32)
    with record(model, path, noise=torch.bfloat16):
        run(model, inputs)
    name = "cache:output.1.values.1"
    with rewritten(path) as (stored, _):
        stored["bfloat16:" + name][0, -1] += 0.25 * torch.randn(32)
    port, given = copy.deepcopy(model).bfloat16(), [x.bfloat16() for x in inputs]
    assert bridge.trace(path, lambda: run(port, given))["matches"]
    port.stale = 1
    assert bridge.trace(path, lambda: run(port, given))["first"] == name
    port.kept = torch.ops.lovely_tests.copy
    assert bridge.trace(path, lambda: run(port, given))["problem"].startswith(f"at {name}, ")


def test_the_lead_of_one_token_does_not_excuse_another_in_the_cache(path):
    model = Deep(8).requires_grad_(False)
    inputs = torch.randn(1, 30, 32), torch.randn(1, 1, 32)
    with record(model, path, noise=torch.bfloat16):
        run(model, inputs)
    port, given = copy.deepcopy(model).bfloat16(), [x.bfloat16() for x in inputs]
    name, port.kept = "cache:output.1.values.7", torch.ops.lovely_tests.copy
    # The shifts below stand for noise too.
    for layer in port.layers:
        layer.register_forward_pre_hook(lambda _, arguments: port.kept(*arguments))

    def shift(stored, name, row, size):
        """The port is then off by that much, and the original's 16-bit run by 0.01 throughout."""
        values = stored[name]
        values[0, row] += size * nn.functional.normalize(torch.randn(32), dim=0) * 32**0.5
        stored["bfloat16:" + name] = (values + 0.01 * torch.randn_like(values)).bfloat16()

    with rewritten(path) as (stored, _):
        for layer, size in [(1, 0.04), (2, 0.09)]:
            shift(stored, f"layers.{layer}", 3, size)
    assert bridge.trace(path, lambda: run(port, given))["matches"]
    with rewritten(path) as (stored, _):
        shift(stored, name, 20, 0.16)
    assert bridge.trace(path, lambda: run(port, given))["problem"].startswith(f"at {name}, ")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("prompt", [4, 30])
def test_each_cache_of_a_deep_model_is_compared(path, dtype, prompt):
    depth = 120
    model = Deep(depth).requires_grad_(False)
    inputs = torch.randn(1, prompt, 32), torch.randn(1, 1, 32)
    with record(model, path, noise=torch.bfloat16):
        run(model, inputs)
    port, given = copy.deepcopy(model).to(dtype), [x.to(dtype) for x in inputs]
    report = bridge.trace(path, lambda: run(port, given))
    assert report["matches"], bridge.trace(path, lambda: run(port, given), as_json=False)
    caches = [row["status"] for row in report["rows"] if row["name"].startswith("cache:")]
    assert caches == ["matches"] * depth
    for port.stale in (40, 90, 119):
        first = bridge.trace(path, lambda: run(port, given))["first"]
        assert first == f"cache:output.1.values.{port.stale}"
