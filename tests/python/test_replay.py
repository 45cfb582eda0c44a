"""Bugs far below 16-bit noise, which show when the tracer runs the operators again in float32."""

import copy

import bridge
import pytest
import torch
from test_record import record, rewritten
from torch import nn
from torch.nn.functional import scaled_dot_product_attention

HEADS, SIZE, PROMPT, STEPS = 4, 32, 12, 3
WIDTH = HEADS * SIZE
PLACES = PROMPT + STEPS
ANGLES = torch.arange(PLACES + 1)[:, None] * 1e4 ** (-torch.arange(0, SIZE, 2) / SIZE)


def turned_by_tables(x, places):
    cos, sin = (part.repeat(1, 2).to(x.dtype) for part in (ANGLES.cos(), ANGLES.sin()))
    first, second = x.chunk(2, -1)
    return x * cos[places] + torch.cat([-second, first], -1) * sin[places]


def turned_as_complex(x, places):
    pairs = torch.view_as_complex(torch.stack(x.float().chunk(2, -1), -1))
    turned = torch.view_as_real(pairs * torch.polar(torch.ones(1), ANGLES[places]))
    return turned.mT.flatten(-2).type_as(x)


def growing(kept, name, new, places):
    kept[name] = torch.cat([kept[name], new], 2) if places[0] > 0 else new
    return kept[name]


def preallocated(kept, name, new, places):
    """It has spare places, with the leftovers of another run in them."""
    return kept[name].index_copy_(2, places, new)


def written_in_parts(kept, name, new, places):
    kept[name][:, :, places[0] : places[-1] + 1] = new
    return kept[name][:, :, : places[-1] + 1]


def added_to_zeros(kept, name, new, places):
    kept[name] = kept[name] if places[0] > 0 else torch.zeros_like(kept[name])
    return kept[name].index_add_(2, places, new)


def scattered(kept, name, new, places):
    return kept[name].scatter_(2, places[:, None].expand_as(new), new)


def in_order_of_beams(kept, name, new, places):
    kept[name] = growing(kept, name, new, places).index_select(0, new.sum((1, 2, 3)).argsort())
    return kept[name]


def eagerly(q, k, v, mask):
    scores = q @ k.mT
    scores.mul_(SIZE**-0.5).masked_fill_(~mask, -torch.inf)
    return scores.softmax(-1, torch.float32).to(v.dtype) @ v


def in_loops(q, k, v, mask):
    scores, mixed = q @ k.mT * SIZE**-0.5, torch.zeros_like(q)
    for query, seen in enumerate(mask.sum(1).tolist()):
        scores[:, :, query, seen:].fill_(-torch.inf)
    mixed += scores.softmax(-1) @ v
    return mixed


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.q, self.k, self.v, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.turn, self.keep, self.attend = turned_by_tables, growing, scaled_dot_product_attention
        self.kept, self.bug = {}, None

    def forward(self, x, places):
        h = self.norm(x)
        q, k, v = (
            f(h).unflatten(2, (HEADS, SIZE)).transpose(1, 2) for f in (self.q, self.k, self.v)
        )
        bug = self.bug if places[0] == PROMPT + 1 else None
        q, k = self.turn(q, places + (bug == "query")), self.turn(k, places + (bug == "key"))
        k, v = self.keep(self.kept, "k", 3 * k, places), self.keep(self.kept, "v", v, places)
        if bug == "stale":
            v[:, :, PROMPT] = v[:, :, PROMPT - 1]
        mixed = self.attend(q, k, v, torch.arange(k.size(2)) <= places[:, None])
        return x + self.out(mixed.transpose(1, 2).flatten(2))


class Decoder(nn.Sequential):
    """Its caches are its own, so no recording has them."""

    def __init__(self):
        super().__init__(*(Block() for _ in range(3)))
        self.requires_grad_(False)

    def forward(self, x, start):
        for block in self:
            x = block(x, torch.arange(start, start + x.size(1)))
        return x


class Trial:
    def __init__(self, path, model=None, **options):
        self.path, self.model = path, model or Decoder()
        dtype = next(self.model.parameters()).dtype
        self.inputs = [torch.randn(1, count, WIDTH).to(dtype) for count in [PROMPT, *[1] * STEPS]]
        with record(self.model, path, **{"noise": torch.bfloat16, **options}):
            self.run(self.model, self.inputs)
        # The noise is then that of a deep model, which hides an error of 0.3.
        with rewritten(path) as (stored, _):
            for name in [name for name in stored if name.startswith("bfloat16:")]:
                stored[name] = stored[name] * (1 + 0.1 * torch.randn_like(stored[name]))

    @staticmethod
    def run(model, inputs):
        for start, x in zip([0, *range(PROMPT, PLACES)], inputs):
            model(x, start)

    def report(self, bug=None, dtype=torch.bfloat16, **habits):
        port, given = copy.deepcopy(self.model).to(dtype), [x.to(dtype) for x in self.inputs]
        for block in port:
            vars(block).update(habits)
            block.kept = {name: torch.randn(1, HEADS, 20, SIZE).to(dtype) for name in "kv"}
        port[1].bug = bug
        return bridge.trace(self.path, lambda: self.run(port, given))


@pytest.mark.parametrize("turn", [turned_by_tables, turned_as_complex])
@pytest.mark.parametrize(
    "keep", [growing, preallocated, written_in_parts, added_to_zeros, scattered, in_order_of_beams]
)
@pytest.mark.parametrize("attend", [scaled_dot_product_attention, eagerly, in_loops])
def test_one_wrong_position_or_stale_token_departs_in_its_pass(path, turn, keep, attend):
    trial, habits = Trial(path), {"turn": turn, "keep": keep, "attend": attend}
    report = trial.report(**habits)
    assert report["matches"], report["problem"] or report["first"]
    for bug in ("query", "key", "stale"):
        report = trial.report(bug, **habits)
        assert (report["first"], report["pass"]) == ("1.out#3", 3)


def test_it_reports_the_error_that_a_float32_port_has(path):
    trial = Trial(path)
    narrow, wide = (trial.report("key", dtype) for dtype in (torch.bfloat16, torch.float32))
    ours, theirs = (
        next(r for r in each["rows"] if r["name"] == "1.out#3") for each in (narrow, wide)
    )
    assert ours["limit"] < 0.02 < ours["error"] < 0.3
    assert ours["error"] == pytest.approx(theirs["error"], rel=0.02)
    assert "its operators in float32" in narrow["hints"][0]


@pytest.mark.parametrize(
    ("recorded", "ported", "options"),
    [
        (torch.float32, torch.bfloat16, {"noise": None}),
        (torch.float32, torch.float16, {"noise": torch.float16}),
        (torch.bfloat16, torch.bfloat16, {"noise": None}),
        (torch.bfloat16, torch.float32, {"noise": None}),
    ],
)
def test_either_side_may_have_16_bits(path, recorded, ported, options):
    trial = Trial(path, Decoder().to(recorded), **options)
    assert trial.report(None, ported, attend=eagerly)["matches"]
    assert trial.report("stale", ported, attend=eagerly)["first"] == "1.out#3"


@pytest.mark.parametrize("seed", range(12))
def test_tables_and_weights_that_the_port_has_rounded_are_no_bug(path, seed):
    torch.manual_seed(seed)
    cos, sin = (part.repeat(1, 2).bfloat16() for part in (ANGLES.cos(), ANGLES.sin()))

    def turn(x, places):
        first, second = x.chunk(2, -1)
        return x * cos[places] + torch.cat([-second, first], -1) * sin[places]

    model = Decoder()
    for block in model:
        # Larger scores magnify the rounding of the tables.
        block.q.weight.data *= 2 ** (seed % 4)
    report = Trial(path, model, include="?" if seed % 3 == 0 else "*").report(turn=turn)
    assert report["matches"], report["problem"] or report["first"]


def in_own_kernel(x, places):
    """It writes into the memory of its input, and no operator shows that."""
    own = x.clone()
    bits = turned_by_tables(x, places).view(torch.int16).numpy()
    own.view(torch.int16).numpy()[:] = bits
    return own


@torch.library.custom_op("lovely_tests::turn", mutates_args=())
def own_operator(x: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
    return turned_by_tables(x, places)


@pytest.mark.parametrize("turn", [in_own_kernel, torch.ops.lovely_tests.turn])
@pytest.mark.parametrize("bug", [None, "key"])
def test_an_attention_that_cannot_be_replayed_gives_no_verdict(path, turn, bug):
    report = Trial(path).report(bug, turn=turn)
    assert report["cannot_tell"]
    assert report["problem"].startswith("at 0.out, 16-bit noise could hide a wrong position")
    assert ("could not run lovely_tests::turn" in report["problem"]) == (turn is not in_own_kernel)


@pytest.mark.parametrize("keep", [growing, preallocated])
def test_a_write_to_a_cache_that_no_operator_shows_gives_no_verdict(path, keep):
    def spoilt(kept, name, new, places):
        whole = keep(kept, name, new, places)
        if name == "v" and places[0] == PROMPT + 1:
            bits = whole.view(torch.int16).numpy()
            bits[0, 0, PROMPT] = bits[0, 0, PROMPT - 1]
        return whole

    assert Trial(path).report(keep=spoilt)["problem"].startswith("at 0.out#3, ")


class Biased(nn.Sequential):
    def __init__(self):
        super().__init__(*(nn.Linear(WIDTH, WIDTH) for _ in range(3)))
        self.requires_grad_(False)

    def forward(self, x, _start):
        return super().forward(x)


@pytest.mark.parametrize("seed", range(8))
def test_a_small_bias_may_be_added_later_but_not_left_out(path, seed):
    torch.manual_seed(seed)
    trial = Trial(path, Biased())
    port, given = copy.deepcopy(trial.model).bfloat16(), [x.bfloat16() for x in trial.inputs]

    def report(middle):
        def forward(x, _start):
            return port[2](middle(port[0](x) @ port[1].weight.T, port[1].bias))

        return bridge.trace(path, lambda: trial.run(forward, given))

    assert report(torch.add)["matches"]
    assert report(lambda product, _bias: product)["first"] == "1"


class Normed(Biased):
    def __init__(self):
        super().__init__()
        self.insert(0, nn.LayerNorm(WIDTH).requires_grad_(False))


@torch.library.custom_op("lovely_tests::norm", mutates_args=())
def own_norm(x: torch.Tensor) -> torch.Tensor:
    return nn.functional.layer_norm(x, (WIDTH,))


@pytest.mark.parametrize("seed", range(6))
def test_an_input_that_passes_for_its_norm_is_a_bug_only_if_no_norm_follows(path, seed):
    torch.manual_seed(seed)
    trial = Trial(path, Normed())
    port, given = copy.deepcopy(trial.model).bfloat16(), [x.bfloat16() for x in trial.inputs]
    for norm in (port[0].forward, torch.ops.lovely_tests.norm, torch.clone):
        port[0].forward = norm
        report = bridge.trace(path, lambda: trial.run(port, given))
        assert report["first"] == ("0" if norm is torch.clone else None)


def test_a_layer_is_replayed_for_one_token_as_well_as_for_many(path):
    trial = Trial(path, Biased())
    port, given = copy.deepcopy(trial.model).bfloat16(), [x.bfloat16() for x in trial.inputs]

    def forward(x, start):
        bias = port[1].bias if start == 0 else torch.zeros_like(port[1].bias)
        return port[2](nn.functional.linear(port[0](x), port[1].weight, bias))

    assert bridge.trace(path, lambda: trial.run(forward, given))["first"] == "1#2"


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("include", ["*", "[25]"])
def test_filters_that_cancel_on_a_smooth_image_are_no_bug(path, seed, include):
    """Trained filters do, which magnifies the rounding of their weights."""
    torch.manual_seed(seed)
    layers = [(nn.Conv2d(size, 16, 3), nn.BatchNorm2d(16), nn.ReLU()) for size in (3, 16)]
    model = nn.Sequential(*layers[0], *layers[1]).requires_grad_(False)
    for conv, norm, _ in layers:
        conv.weight -= conv.weight.mean((1, 2, 3), keepdim=True)
        conv.weight *= 4 ** torch.randn(16, 1, 1, 1)
        norm.momentum = 1
    x = 2 + torch.randn(1, 3, 32, 32) / 8
    model(x)
    with record(model.eval(), path, noise=torch.bfloat16, include=include):
        model(x)
    port, given = model.bfloat16(), x.bfloat16()
    assert not any(
        "in float32, on" in hint for hint in bridge.trace(path, lambda: port(given))["hints"]
    )


class TwoBranches(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        x = x + self.first(x.tanh())
        return x + self.second(x.tanh())


@pytest.mark.parametrize("seed", range(8))
def test_sums_that_pass_for_each_other_do_not_spoil_the_replay(path, seed):
    """A language model's first token is so large that no block changes it much."""
    torch.manual_seed(seed)
    model = nn.Sequential(*(TwoBranches() for _ in range(8)), nn.Linear(WIDTH, WIDTH))
    x = torch.randn(1, 6, WIDTH)
    x[0, 0] *= 120
    with record(model.requires_grad_(False), path, noise=torch.bfloat16):
        model(x)
    port, tokens = model.bfloat16(), [token.bfloat16() for token in x.split(1, 1)]
    report = bridge.trace(path, lambda: [port(token) for token in tokens])
    assert report["first"] is None


def test_a_bias_that_goes_into_the_next_layer_is_no_bug(path):
    trial = Trial(path, Biased())
    port, given = copy.deepcopy(trial.model).bfloat16(), [x.bfloat16() for x in trial.inputs]
    folded = trial.model[2](trial.model[1].bias).bfloat16()

    def forward(x, _start):
        return nn.functional.linear(port[0](x) @ port[1].weight.T, port[2].weight, folded)

    assert bridge.trace(path, lambda: trial.run(forward, given))["matches"]


def test_the_replay_changes_nothing_in_the_program(path):
    model = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.BatchNorm1d(WIDTH), nn.ReLU(True))
    x = torch.randn(64, WIDTH)
    with record(model, path, noise=torch.bfloat16):
        model(x)

    def outcome(trace):
        torch.manual_seed(1)
        port, given, results = copy.deepcopy(model), x.clone(), []

        def run():
            with torch.autocast("cpu", torch.bfloat16):
                h = port(given)
                heads = nn.functional.dropout(h, 0.5)[None, None]
                results.append(scaled_dot_product_attention(h, h, h, dropout_p=0.5) + heads)

        bridge.trace(path, run) if trace else run()
        return [*results, given, *port.state_dict().values(), torch.get_rng_state()]

    assert all(map(torch.equal, outcome(True), outcome(False)))


@pytest.mark.filterwarnings("ignore:TF32")
def test_the_threads_of_a_replayed_operator_are_not_traced(path):
    """This kernel calls operators from each of its threads, which would wait for the tracer."""
    model, x = nn.ConvTranspose2d(4, 8, 3).requires_grad_(False), torch.randn(8, 4, 16, 16)
    with record(model, path, noise=torch.bfloat16):
        model(x)
    port, given = model.bfloat16(), x.bfloat16()
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        with torch.backends.mkldnn.flags(enabled=False):
            report = bridge.trace(path, lambda: port(given))
    finally:
        torch.set_num_threads(threads)
    assert report["matches"]
