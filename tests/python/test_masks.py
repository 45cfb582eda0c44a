"""Attention masks, whose faults can be far smaller than the noise of 16 bits."""

import copy
import itertools
from collections import Counter
from functools import partial

import bridge
import pytest
import safetensors.torch
import torch
from test_record import record, rewritten
from torch import nn
from torch.nn.attention.bias import causal_upper_left
from torch.nn.functional import scaled_dot_product_attention

BATCH, HEADS, TOKENS, SIZE = 2, 4, 48, 16
WIDTH = HEADS * SIZE
CAUSAL = torch.ones(BATCH, 1, TOKENS, TOKENS, dtype=torch.bool).tril()


def filled(q, k, v, mask, fill=-torch.inf):
    return (q @ k.mT / SIZE**0.5).masked_fill(~mask, fill).softmax(-1) @ v


def added(q, k, v, mask, fill=-1e4):
    scores = torch.matmul(q, k.mT).float() / SIZE**0.5 + torch.where(mask, 0, fill)
    return nn.functional.softmax(scores, dim=-1).to(v.dtype) @ v


def fused(q, k, v, mask):
    return scaled_dot_product_attention(q, k, v, mask)


def fused_with_bias(q, k, v, mask):
    bias = torch.where(mask, 0, torch.finfo(q.dtype).min).to(q.dtype)
    return scaled_dot_product_attention(q, k, v, attn_mask=bias)


def by_head(q, k, v, mask):
    result = torch.empty_like(q)
    for b, h in itertools.product(range(BATCH), range(HEADS)):
        result[b, h] = filled(q[b, h], k[b, h], v[b, h], mask[b, 0])
    return result


def in_blocks(q, k, v, mask):
    parts = zip(q.split(20, 2), mask.split(20, 2))
    return torch.cat([fused(queries, k, v, rows) for queries, rows in parts], 2)


def keys_first(q, k, v, mask):
    return (k @ q.mT / SIZE**0.5).masked_fill(~mask.mT, -1e9).softmax(2).mT @ v


def with_spare_cache(q, k, v, mask):
    k, v = (nn.functional.pad(t, (0, 0, 5, 11)) for t in (k, v))
    return filled(q, k, v, nn.functional.pad(mask, (5, 11)))


def by_hand(q, k, v, mask):
    weights = (q @ k.mT / SIZE**0.5).float().exp() * mask
    return (weights / weights.sum(-1, keepdim=True)).to(v.dtype) @ v


ORIGINALS = [filled, added, fused, fused_with_bias]
PORTS = [*ORIGINALS, by_head, in_blocks, keys_first, with_spare_cache]


class Block(nn.Module):
    def __init__(self, attend, mask):
        super().__init__()
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        # With such similar values, one key more or less changes next to nothing.
        self.qkv.bias.data[2 * WIDTH :] = 4 * torch.randn(WIDTH)
        self.attend, self.mask = attend, mask

    def forward(self, x):
        parts = self.qkv(nn.functional.layer_norm(x, (WIDTH,))).unflatten(2, (3, HEADS, SIZE))
        mixed = self.attend(*parts.permute(2, 0, 3, 1, 4), self.mask)
        return x + self.out(mixed.transpose(1, 2).flatten(2))


class Trial:
    """Three blocks with those masks, recorded, whose port can attend in another way."""

    def __init__(self, path, attend, masks=(CAUSAL,) * 3, dtype=torch.float32, **options):
        blocks = (Block(attend, mask) for mask in masks)
        self.model = nn.Sequential(*blocks).requires_grad_(False).to(dtype)
        self.path, self.x = path, torch.randn(BATCH, TOKENS, WIDTH).to(dtype)
        with record(self.model, path, **{"noise": torch.bfloat16, **options}):
            self.model(self.x)

    def report(self, attend, flipped=None, dtype=torch.bfloat16):
        """`flipped` has places in the second block's mask."""
        port, given = copy.deepcopy(self.model).to(dtype), self.x.to(dtype)
        for block in port:
            block.attend, block.mask = attend, block.mask.clone()
        if flipped:
            port[1].mask[flipped] ^= True
        return bridge.trace(self.path, lambda: port(given))


def masks_in(path):
    with safetensors.safe_open(path, "pt") as file:
        return file.metadata().get("lovely.masks", "").splitlines()


def assert_checked(report):
    assert report["matches"], report["hints"]
    assert not report["not_compared"]


@pytest.mark.parametrize("original", ORIGINALS)
@pytest.mark.parametrize("port", PORTS)
def test_one_key_too_many_or_too_few_departs_however_the_two_sides_attend(path, original, port):
    trial = Trial(path, original)
    assert_checked(trial.report(port))
    for place, fault in [((1, 0, 40, 45), "more"), ((0, 0, 40, 7), "fewer")]:
        report = trial.report(port, place)
        assert report["first"] == "1.out"
        assert f"lets query 40 see {fault} keys than the recorded 41" in report["hints"][0]


@pytest.mark.parametrize("original", [by_head, keys_first, in_blocks, fused])
@pytest.mark.parametrize("port", [filled, in_blocks, with_spare_cache])
def test_the_right_count_of_the_wrong_keys_departs(path, original, port):
    trial = Trial(path, original)
    assert_checked(trial.report(port))
    assert trial.report(port, (1, 0, 40, 45))["first"] == "1.out"
    assert trial.report(port, (1, 0, 40, [7, 41]))["first"] == "1.out"


def test_a_port_may_cut_out_the_keys_that_a_query_sees(path):
    window = CAUSAL.triu(-7)

    def sliced(q, k, v, _mask):
        spans = [slice(max(i - 7, 0), i + 1) for i in range(TOKENS)]
        parts = (fused(q[:, :, [s.stop - 1]], k[:, :, s], v[:, :, s], None) for s in spans)
        return torch.cat(list(parts), 2)

    assert_checked(Trial(path, filled, [window] * 3).report(sliced))
    assert_checked(Trial(path, sliced, [window] * 3).report(filled))
    assert_checked(Trial(path, filled).report(sliced_causal))


def sliced_causal(q, k, v, _mask):
    ends = range(1, TOKENS + 1)
    return torch.cat([fused(q[:, :, [i - 1]], k[:, :, :i], v[:, :, :i], None) for i in ends], 2)


def test_the_values_alone_do_not_show_it(path):
    trial = Trial(path, fused)
    with rewritten(path) as (_, metadata):
        del metadata["lovely.masks"]
    assert trial.report(fused, (1, 0, 40, 45))["matches"]
    assert trial.report(fused, (1, 0, 40, 45), torch.float32)["first"] == "1.out"


@pytest.mark.parametrize("seed", range(16))
def test_random_masks_are_counted_and_any_one_flip_departs(path, seed):
    torch.manual_seed(seed)
    is_own = torch.eye(TOKENS, dtype=torch.bool)
    masks = [(torch.rand(CAUSAL.shape) < share) | is_own for share in (0.2, 0.7, 0.5)]
    only_blocks = seed % 3 == 0
    trial = Trial(path, ORIGINALS[seed % 4], masks, include="?" if only_blocks else "*")
    for line, mask in zip(masks_in(path), masks, strict=True):
        numbers = [int(word) for word in line.split("|")[0].split()]
        expected = Counter(mask.sum(-1).flatten().tolist() * HEADS)
        assert dict(zip(numbers[::4], numbers[1::4])) == expected
        assert dict(zip(numbers[::4], numbers[2::4])) == expected
        runs = torch.tensor([int(word) for word in line.split("|")[1].split()[:-1]]).view(-1, 3)
        viewers = runs[:, 1:].repeat_interleave(runs[:, 0], 0)
        assert viewers.equal(mask.sum((0, 1, 2))[:, None].expand(-1, 2) * HEADS)
    port = PORTS[seed // 2]
    assert_checked(trial.report(port))
    query, key = torch.randperm(TOKENS)[:2].tolist()
    assert trial.report(port, (seed % 2, 0, query, key))["first"] == "1" + ".out" * (
        not only_blocks
    )


@pytest.mark.parametrize(
    ("recorded", "ported", "noise"),
    [
        (torch.float32, torch.bfloat16, None),
        (torch.float32, torch.float16, torch.float16),
        (torch.bfloat16, torch.bfloat16, None),
        (torch.bfloat16, torch.float32, None),
    ],
)
def test_it_is_checked_whichever_side_has_16_bits(path, recorded, ported, noise):
    trial = Trial(path, fused, dtype=recorded, noise=noise)
    assert_checked(trial.report(filled, dtype=ported))
    assert trial.report(filled, (0, 0, 46, 47), ported)["first"] == "1.out"


def test_is_causal_is_the_causal_mask(path):
    def causal(q, k, v, _mask):
        return scaled_dot_product_attention(q, k, v, is_causal=True)

    assert_checked(Trial(path, filled).report(causal))
    trial = Trial(path, causal)
    assert_checked(trial.report(filled))
    assert trial.report(filled, (0, 0, 46, 47))["first"] == "1.out"


def assert_checked_in_part(report):
    assert report["matches"], report["hints"]
    assert report["not_compared"][0]["reason"].startswith("only in part")


@pytest.mark.parametrize("fill", [-100.0, -1250.0])
def test_a_mild_fill_raises_no_alarm(path, fill):
    assert_checked_in_part(Trial(path, fused).report(partial(added, fill=fill)))
    trial = Trial(path, partial(added, fill=fill))
    assert_checked_in_part(trial.report(fused))
    assert trial.report(fused, (0, 0, 40, 7))["first"] == "1.out"


def test_a_score_that_is_merely_low_is_no_mask(path):
    distances = (torch.arange(TOKENS)[:, None] - torch.arange(TOKENS)).abs() * -20.0

    def plain(q, k, v, mask):
        scores = q @ k.mT / SIZE**0.5 + distances.to(q.dtype)
        return scores.masked_fill(~mask, -torch.inf).softmax(-1) @ v

    def biased(q, k, v, mask):
        return fused(q, k, v, torch.where(mask, distances, -torch.inf).to(q.dtype))

    assert_checked_in_part(Trial(path, plain).report(biased))
    assert_checked_in_part(Trial(path, biased).report(plain))


def test_a_padded_query_may_see_anything(path):
    padded = CAUSAL.clone()
    padded[0, :, :, :3] = False
    is_real = padded.any(-1, keepdim=True)

    def hiding_all(q, k, v, mask):
        return filled(q, k, v, mask, -1e9) * is_real

    def seeing_all(q, k, v, mask):
        return fused(q, k, v, mask | ~is_real) * is_real

    for original, port in itertools.product([hiding_all, seeing_all], repeat=2):
        trial = Trial(path, original, [padded] * 3)
        assert_checked(trial.report(port))
        for key in (2, 20):
            assert trial.report(port, (0, 0, 40, key))["first"] == "1.out"


def test_a_mask_that_the_port_does_not_show_is_said_to_be_unchecked(path):
    report = Trial(path, fused).report(by_hand)
    assert report["matches"]
    assert [item["name"] for item in report["not_compared"]] == ["the attention mask before 0.out"]


def test_a_mask_without_values_is_said_to_be_unchecked(path):
    def biased(q, k, v, _mask):
        return fused(q, k, v, causal_upper_left(TOKENS, TOKENS))

    report = Trial(path, biased, noise=None).report(filled)
    assert report["matches"]
    assert [item["name"] for item in report["not_compared"]] == ["the attention mask before 0.out"]


def test_an_attention_is_not_held_against_another_blocks_mask(path):
    window = CAUSAL.triu(-7)

    def mixed(hidden, q, k, v, mask):
        return (by_hand if mask.equal(hidden) else fused)(q, k, v, mask)

    trial = Trial(path, partial(mixed, CAUSAL), [window, CAUSAL, window])
    assert trial.report(partial(mixed, window))["matches"]
    trial = Trial(path, fused, [window, CAUSAL, window])
    assert trial.report(partial(mixed, window), (0, 0, 46, 47))["first"] == "1.out"


@pytest.mark.parametrize("need_weights", [True, False])
def test_multi_head_attention_has_both_its_masks_counted(path, need_weights):
    model = nn.MultiheadAttention(WIDTH, HEADS, batch_first=True).requires_grad_(False)
    model.in_proj_bias.data[2 * WIDTH :] = 4 * torch.randn(WIDTH)
    x, padding = torch.randn(BATCH, TOKENS, WIDTH), torch.zeros(BATCH, TOKENS, dtype=torch.bool)
    padding[1, 44:] = True

    def run(model, x):
        model(x, x, x, padding, need_weights, ~CAUSAL[0, 0], average_attn_weights=True)

    with record(model, path, noise=torch.bfloat16):
        run(model, x)
    port, given = copy.deepcopy(model).bfloat16(), x.bfloat16()
    assert_checked(bridge.trace(path, lambda: run(port, given)))
    padding[1, 44] = False
    report = bridge.trace(path, lambda: run(port, given))
    assert not report["matches"]
    assert need_weights or "see more keys than the recorded 44" in report["hints"][0]


class Signs(nn.Module):
    def __init__(self, values):
        super().__init__()
        self.values = values

    def forward(self, x):
        return self.values.to(x.dtype).clone()


class WithTable(Block):
    """Its port keeps the table with other signs, and takes that back where it uses it."""

    def __init__(self):
        super().__init__(self.attend_with_table, CAUSAL.clone())
        self.table, self.signs = Signs(torch.rand(TOKENS, SIZE) + 1), torch.ones(SIZE)

    def attend_with_table(self, q, k, v, mask):
        return fused(q * self.held * self.signs.to(q.dtype), k, v, mask)

    def forward(self, x):
        self.held = self.table(x)
        return super().forward(x)


def test_a_table_that_a_wrong_attention_cannot_confirm_is_not_blamed(path):
    model, x = WithTable().requires_grad_(False), torch.randn(BATCH, TOKENS, WIDTH)
    model.qkv.bias.data.zero_()
    with record(model, path, noise=torch.bfloat16):
        model(x)
    port, given = model.bfloat16(), x.bfloat16()
    port.signs[0] = -1
    port.table.values = port.table.values * port.signs
    assert bridge.trace(path, lambda: port(given))["matches"]
    port.mask[:, :, :4] = True
    assert bridge.trace(path, lambda: port(given))["first"] == "out"


class Router(nn.Linear):
    def forward(self, x):
        return super().forward(x).softmax(-1) + (x @ self.weight.T).softmax(-1)


def test_only_an_attention_of_the_model_is_counted(path):
    model = Router(8, 8)
    x = torch.randn(1, 8, 8)
    with record(model, path):
        (model(x) @ x).softmax(-1)
        model(x)
    assert masks_in(path) == []


def over_no_keys(q, k, v, _mask):
    k, v = k[:, :, :0], v[:, :, :0]
    return fused(q, k, v, None) + (q @ k.mT).softmax(-1) @ v


@pytest.mark.parametrize("is_compiled", [True, False])
def test_an_attention_that_is_compiled_or_empty_is_still_recorded(path, is_compiled):
    attend = torch.compile(filled, fullgraph=True, backend="eager") if is_compiled else over_no_keys
    trial = Trial(path, attend, noise=None)
    assert safetensors.torch.load_file(path)["output"].equal(trial.model(trial.x))


def test_the_counting_ends_with_a_pass_that_is_interrupted(path):
    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Trial(path, interrupt, noise=None)
    assert not torch.overrides.has_torch_function((torch.ones(1),))
