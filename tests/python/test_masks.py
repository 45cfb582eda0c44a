"""Attention masks, whose faults can be far smaller than the noise of 16 bits."""

import copy
import itertools
from collections import Counter
from fractions import Fraction
from functools import partial

import bridge
import numpy as np
import pytest
import safetensors.torch
import torch
from test_record import record, rewritten
from torch import nn
from torch.nn.attention.bias import causal_lower_right, causal_upper_left
from torch.nn.attention.flex_attention import flex_attention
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
    k, v = (nn.functional.pad(t, (0, 0, 0, 11)) for t in (k, v))
    return filled(q, k, v, nn.functional.pad(mask, (0, 11)))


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
    assert not trial.report(port, (1, 0, 40, [40, 41]))["matches"]


def test_windows_that_are_cut_out_of_the_keys_give_no_verdict(path):
    def sliced(q, k, v, _mask):
        spans = [slice(max(i - 7, 0), i + 1) for i in range(TOKENS)]
        parts = (fused(q[:, :, [s.stop - 1]], k[:, :, s], v[:, :, s], None) for s in spans)
        return torch.cat(list(parts), 2)

    report = Trial(path, filled, [CAUSAL.triu(-7)] * 3).report(sliced)
    assert_cannot_tell(report, "0.out", "in other places")
    report = Trial(path, sliced, [CAUSAL.triu(-7)] * 3).report(filled)
    assert_cannot_tell(report, "0.out", "in other places")
    assert_checked(Trial(path, filled).report(sliced_causal))


def test_a_cache_with_spare_places_at_both_ends_gives_no_verdict(path):
    def in_the_middle(q, k, v, mask):
        k, v = (nn.functional.pad(t, (0, 0, 5, 11)) for t in (k, v))
        return filled(q, k, v, nn.functional.pad(mask, (5, 11)))

    trial = Trial(path, filled)
    assert_cannot_tell(trial.report(in_the_middle), "0.out", "in other places")
    assert trial.report(in_the_middle, (1, 0, 40, 45))["first"] == "1.out"


def test_one_query_must_see_its_keys_in_their_places(path):
    def last(q, k, v, mask, first=0, spare=0):
        k, v = (nn.functional.pad(t[:, :, first:], (0, 0, 0, spare)) for t in (k, v))
        mask = nn.functional.pad(mask[:, :, -1:, first:], (0, spare))
        return fused(q[:, :, -1:], k, v, mask).expand_as(q)

    trial = Trial(path, last, [CAUSAL.triu(-31)] * 3)
    shifted = (slice(None), 0, 47, [15, 16])
    for port in (last, partial(last, first=10), partial(last, spare=5)):
        assert_checked(trial.report(port))
        assert_cannot_tell(trial.report(port, shifted), "1.out", "in other places")


def test_the_mask_of_another_sequence_is_no_pass(path):
    padded = torch.ones_like(CAUSAL)
    padded[1, :, :, -1] = False
    trial = Trial(path, fused, [padded] * 3)
    assert_checked(trial.report(in_blocks))
    report = trial.report(in_blocks, (slice(None), 0, slice(None), 47))
    assert_cannot_tell(report, "1.out", "other places, queries or sequences")
    # A loop over the heads does not show which sequence a mask is of.
    assert_cannot_tell(trial.report(by_head), "0.out", "other places, queries or sequences")
    assert trial.report(by_head, (0, 0, 40, 7))["first"] == "1.out"


@pytest.mark.parametrize("original", [fused, in_blocks, by_head])
@pytest.mark.parametrize("port", [filled, in_blocks, with_spare_cache, by_head])
def test_two_queries_that_exchange_their_masks_are_no_pass(path, original, port):
    for mask, queries in [(CAUSAL, [39, 40]), (CAUSAL.triu(-31), [40, 41])]:
        trial = Trial(path, original, [mask] * 3)
        assert_checked(trial.report(port))
        exchanged = mask.clone()
        exchanged[:, :, queries] = mask[:, :, queries[::-1]]
        report = trial.report(port, (exchanged != mask).nonzero(as_tuple=True))
        assert_cannot_tell(report, "1.out", "other places, queries or sequences")


def test_heads_that_exchange_their_masks_evenly_are_no_pass(path):
    mask = CAUSAL.repeat(1, HEADS, 1, 1)
    mask[0, [0, 3], 40, 7] = False
    trial = Trial(path, fused, [mask] * 3)
    assert_checked(trial.report(filled))
    assert_cannot_tell(trial.report(filled, (0, slice(None), 40, 7)), "1.out", "other places")


def grouped(q, k, v, mask):
    """Two heads are one batch of queries, each with its own keys."""
    scores = (q @ k.mT / SIZE**0.5).masked_fill(~mask, -1e9)
    return scores.reshape(BATCH, 2, -1, TOKENS).softmax(-1).view_as(scores) @ v


def test_heads_may_be_joined_into_one_batch_of_queries(path):
    padded = CAUSAL.clone()
    padded[1, :, :, 44:] = False
    for original, port in itertools.permutations([grouped, in_blocks]):
        assert_flips_depart(Trial(path, original, [padded] * 3), port)


def sliced_causal(q, k, v, _mask):
    ends = range(1, TOKENS + 1)
    return torch.cat([fused(q[:, :, [i - 1]], k[:, :, :i], v[:, :, :i], None) for i in ends], 2)


def without_counts(trial):
    with rewritten(trial.path) as (_, metadata):
        del metadata["lovely.masks"]
    return trial


def test_the_values_alone_do_not_show_it_so_a_reference_without_counts_gives_no_verdict(path):
    trial = without_counts(Trial(path, fused))
    for port, flipped in itertools.product([fused, by_hand, unseen], [None, (1, 0, 40, 45)]):
        report = trial.report(port, flipped)
        assert_cannot_tell(report, "0.out", "no counts of its masks: record it again")
        assert {row["status"] for row in report["rows"]} == {"matches"}
    assert_checked(trial.report(fused, dtype=torch.float32))
    assert trial.report(fused, (1, 0, 40, 45), torch.float32)["first"] == "1.out"


@pytest.mark.parametrize("has_counts", [True, False])
def test_a_port_with_the_same_bits_needs_no_counts(path, has_counts):
    for attend in (fused, by_hand, unseen):
        trial = Trial(path, attend, dtype=torch.bfloat16, noise=None)
        trial = trial if has_counts else without_counts(trial)
        assert_checked(trial.report(attend))
        assert not trial.report(attend, (1, 0, 40, 45))["matches"]


def print_of(seen):
    """By the formula of docs/porting.md, for one query's mask in each head."""
    total = sum(
        Fraction((head + 1) ** 101 - head**101, len(seen) ** 100) * 48271**key
        for head, key in seen.nonzero().tolist()
    )
    return total.numerator * pow(total.denominator, -1, 2**31 - 1) % (2**31 - 1)


@pytest.mark.parametrize("seed", range(16))
def test_random_masks_are_counted_and_any_one_flip_departs(path, seed):
    torch.manual_seed(seed)
    is_own = torch.eye(TOKENS, dtype=torch.bool)
    masks = [(torch.rand(CAUSAL.shape) < share) | is_own for share in (0.2, 0.7, 0.5)]
    only_blocks = seed % 3 == 0
    trial = Trial(path, ORIGINALS[seed % 4], masks, include="?" if only_blocks else "*")
    for line, mask in zip(masks_in(path), masks, strict=True):
        parts = line.split(";")[1].split("|")
        tallies, runs, prints = (torch.tensor([*map(int, part.split())]) for part in parts)
        for query in (0, 29):
            assert prints[query] == print_of(mask[:, 0, query].repeat_interleave(HEADS, 0))
        assert dict(tallies.view(-1, 3)[:, :2].tolist()) == Counter(
            mask.sum(-1).flatten().tolist() * HEADS
        )
        assert runs[1::2].repeat_interleave(runs[::2]).equal(mask.sum((0, 1, 2)) * HEADS)
    port = [port for port in PORTS if port is not by_head][seed % 7]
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


def assert_cannot_tell(report, layer, cause):
    assert not report["matches"]
    assert report["cannot_tell"]
    assert report["problem"].startswith(
        f"at {layer}, 16-bit noise could hide a wrong attention mask"
    )
    assert cause in report["problem"]


def assert_flips_depart(trial, port):
    assert_checked(trial.report(port))
    for place in [(1, 0, 40, 41), (0, 0, 40, 39), (0, 0, 40, [39, 41])]:
        assert trial.report(port, place)["first"] == "1.out"


@pytest.mark.parametrize("fill", [-100.0, -300.0, -1250.0])
def test_a_mild_fill_is_a_mask_too(path, fill):
    mild = partial(added, fill=fill)

    def mild_and_fused(q, k, v, mask):
        return fused(q, k, v, torch.where(mask, 0, fill).to(q.dtype))

    for original, port in itertools.product([mild, mild_and_fused, fused], repeat=2):
        assert_flips_depart(Trial(path, original), port)


def by_distance(is_fused, fill):
    """The real scores reach down to -235, as with ALiBi."""
    distances = (torch.arange(TOKENS)[:, None] - torch.arange(TOKENS)).abs() * -5.0

    def attend(q, k, v, mask):
        bias = torch.where(mask, distances, fill).to(q.dtype)
        return fused(q, k, v, bias) if is_fused else (q @ k.mT / SIZE**0.5 + bias).softmax(-1) @ v

    return attend


@pytest.mark.parametrize("fills", [(-torch.inf, -torch.inf), (-1e3, -1e9), (-1e4, -1e3)])
@pytest.mark.parametrize("is_fused", [False, True])
def test_a_score_that_is_merely_low_is_no_mask(path, fills, is_fused):
    trial, port = Trial(path, by_distance(is_fused, fills[0])), by_distance(not is_fused, fills[1])
    assert_checked(trial.report(port))
    for key in (7, 47):
        assert trial.report(port, (0, 0, 40, key))["first"] == "1.out"


@pytest.mark.parametrize("fills", [(-100.0, -100.0), (-100.0, -torch.inf), (-1e9, -100.0)])
def test_a_fill_among_the_real_scores_gives_no_verdict(path, fills):
    trial = Trial(path, by_distance(True, fills[0]))
    assert_cannot_tell(trial.report(by_distance(False, fills[1])), "0.out", "no gap")
    assert trial.report(by_distance(False, fills[1]), dtype=torch.float32)["matches"]


def mildly_assigned(scores, mask):
    scores[~mask.expand_as(scores)] = -100
    return scores


@pytest.mark.parametrize(
    "apply",
    [
        lambda scores, mask: scores.masked_fill(~mask, -100),
        lambda scores, mask: torch.where(mask, scores, torch.full_like(scores, -100)),
        lambda scores, mask: scores - 100 * ~mask,
        lambda scores, mask: (scores + torch.where(mask, 0, -100)).masked_fill(~CAUSAL, -1e9),
        mildly_assigned,
    ],
)
def test_a_fill_of_a_few_keys_among_the_real_scores_gives_no_verdict(path, apply):
    few = torch.ones_like(CAUSAL)
    few[0, :, 47, 45] = False
    distances = (torch.arange(TOKENS)[:, None] - torch.arange(TOKENS)).abs() * -5.0

    def attend(q, k, v, mask):
        scores = q @ k.mT / SIZE**0.5 + distances.to(q.dtype)
        return apply(scores, mask).softmax(-1) @ v

    trial = Trial(path, attend, [few] * 3)
    assert_cannot_tell(trial.report(attend, (0, 0, 47, 45)), "0.out", "no gap")


def test_a_mild_fill_that_only_the_port_applies_is_no_pass(path):
    everything = torch.ones_like(CAUSAL)
    trial = Trial(path, by_distance(True, -torch.inf), [everything] * 3)
    for port in (by_distance(True, -100.0), by_distance(False, -100.0)):
        assert_checked(trial.report(port))
        assert_cannot_tell(trial.report(port, (0, 0, 40, 39)), "1.out", "no gap")


@pytest.mark.parametrize("offset", [-9e3, -3e4, 2e4])
def test_huge_scores_are_no_mask_and_their_rounding_crosses_no_gap(path, offset):
    """As in the last blocks of Pythia. Here the values are alike, so the weights hardly matter."""

    def shifted(q, k, v, mask):
        scores = (q @ k.mT * 2 + offset).masked_fill(~mask, -1e9)
        return scores.softmax(-1) @ v.mean(2, keepdim=True).expand_as(v)

    assert_flips_depart(Trial(path, shifted, noise=None), shifted)


def test_a_padded_query_may_be_masked_in_any_way_that_hides_all_keys(path):
    padded = CAUSAL.clone()
    padded[0, :, :, :3] = False
    is_real = padded.any(-1, keepdim=True)
    trial = Trial(path, lambda q, k, v, m: filled(q, k, v, m, -1e9) * is_real, [padded] * 3)
    assert_checked(trial.report(fused))
    for key in (2, 20):
        assert trial.report(fused, (0, 0, 40, key))["first"] == "1.out"


class WithEvenPadding(nn.Module):
    """Its heads have weights of their own, and it returns a padded query's even shares too."""

    def __init__(self):
        super().__init__()
        self.heads = nn.Parameter(torch.randn(WIDTH, HEADS, SIZE) / 16)

    def forward(self, x):
        seen = CAUSAL & (torch.arange(TOKENS) >= 12)
        bias = x.new_zeros(seen.shape).masked_fill(~seen, torch.finfo(x.dtype).min)
        h = torch.einsum("btw,whs->bhts", x, self.heads)
        return (h @ h.mT / SIZE**0.5 + bias).softmax(-1)


def test_neither_a_fill_nor_the_weights_of_heads_make_the_replay_noisy(path):
    model, x = (
        nn.Sequential(nn.Linear(WIDTH, WIDTH), WithEvenPadding()),
        torch.randn(BATCH, TOKENS, WIDTH),
    )
    with record(model, path, noise=torch.bfloat16):
        model(x)
    port, given = model.bfloat16(), x.bfloat16()
    assert_checked(bridge.trace(path, lambda: port(given)))


@pytest.mark.parametrize("sees_all", [False, True])
def test_a_padded_query_that_only_one_side_masks_wholly_gives_no_verdict(path, sees_all):
    padded = CAUSAL.clone()
    padded[0, :, :, :3] = False
    is_real = padded.any(-1, keepdim=True)
    opened = (torch.eye(TOKENS, dtype=torch.bool) | sees_all) & ~is_real

    def hiding(q, k, v, mask):
        return filled(q, k, v, mask, -1e9) * is_real

    def seeing(q, k, v, mask):
        return fused(q, k, v, mask | opened) * is_real

    for original, port in itertools.permutations([hiding, seeing]):
        trial = Trial(path, original, [padded] * 3)
        assert_cannot_tell(trial.report(port), "0.out", "masks all the keys of some queries")
        for key in (2, 20):
            assert trial.report(port, (0, 0, 40, key))["first"] == "1.out"


def in_kernel(q, k, v, mask):
    bias = torch.where(mask, 0, -torch.inf).to(q.dtype)
    return torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(q, k, v, attn_mask=bias)[0]


def unseen(q, k, v, mask):
    """It stands for a kernel that is no operator."""
    given = q
    q, k, v = (t.float().numpy() for t in (q, k, v))
    weights = np.exp(q @ k.swapaxes(2, 3) / SIZE**0.5) * mask.numpy()
    mixed = torch.empty_like(given, dtype=torch.float32)
    mixed.numpy()[:] = weights / weights.sum(-1, keepdims=True) @ v
    return mixed.to(given.dtype)


def with_exp2(q, k, v, mask):
    weights = (q @ k.mT * (1.442695 / SIZE**0.5)).exp2() * mask
    return torch.einsum("bhkd,bhqk->bhqd", [v, weights / weights.sum(-1, keepdim=True)])


def with_sigmoid(q, k, v, mask):
    return (q @ k.mT / SIZE**0.5 - 4).masked_fill(~mask, -1e9).sigmoid() @ v


def with_relu(q, k, v, mask):
    return (q @ k.mT / SIZE**0.5).relu().square().mul(mask) @ v / TOKENS


def linearly(q, k, v, mask):
    q, k = (nn.functional.elu(t) + 1 for t in (q, k))
    return q @ ((k * mask[:, :, -1, :, None]).mT @ v) / (TOKENS * SIZE)


def with_late_values(q, k, v, mask):
    shares = (q @ k.mT).relu() * mask / TOKENS
    return shares @ nn.functional.linear(v, torch.eye(SIZE, dtype=v.dtype))


def cut_after_softmax(q, k, v, mask):
    return (q @ k.mT / SIZE**0.5).softmax(-1).masked_fill(~mask, 0) @ v


@pytest.mark.parametrize(
    "attend", [with_sigmoid, with_relu, linearly, with_late_values, cut_after_softmax]
)
def test_an_attention_whose_mask_is_in_no_softmax_gives_no_verdict(path, attend):
    trial = Trial(path, attend)
    assert_cannot_tell(trial.report(attend), "0.out", "shows no scores")
    assert_checked(trial.report(attend, dtype=torch.float32))
    assert_cannot_tell(without_counts(trial).report(attend), "0.out", "no counts")


@torch.library.custom_op("lovely_tests::mix", mutates_args=())
def own_operator(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, mask: torch.Tensor
) -> torch.Tensor:
    return fused(q, k, v, mask).clone()


def into_zeros(q, k, v, mask):
    mixed = torch.zeros(q.shape)
    mixed.numpy()[:] = unseen(q.float(), k, v, mask).numpy()
    return mixed.to(q.dtype)


def from_outside(q, k, v, mask):
    return torch.from_numpy(unseen(q.float(), k, v, mask).numpy().copy()).to(q.dtype)


def gated(attend, q, k, v, mask):
    return attend(q, k, v, mask) * q.sigmoid()


@pytest.mark.parametrize("include", ["*", "?"])
def test_a_kernel_that_both_sides_hide_gives_no_verdict(path, include):
    kernels = [unseen, torch.ops.lovely_tests.mix, into_zeros, from_outside]
    with_gates = [partial(gated, kernel) for kernel in kernels[:2]]
    for alike in (kernels, with_gates):
        for original in alike:
            trial = Trial(path, original, include=include)
            for port in alike:
                report = trial.report(port, (1, 0, 40, 45))
                assert_cannot_tell(report, "0.out" if include == "*" else "0", "both sides run")


def test_a_kernel_is_harmless_if_the_other_side_shows_no_attention_there(path):
    def plain(q, k, _v, _mask):
        return q.sigmoid() * k

    def hidden(q, k, _v, _mask):
        mixed = torch.empty(q.shape)
        mixed.numpy()[:] = k.float().numpy() / (1 + np.exp(-q.float().numpy()))
        return mixed.to(q.dtype)

    for original, port in itertools.permutations([plain, hidden]):
        assert_checked(Trial(path, original).report(port))


class Experts(nn.Module):
    """Its products follow each other, but each has weights, or values that no layer has made."""

    def __init__(self):
        super().__init__()
        self.route = nn.Linear(WIDTH, 2)
        self.weights = nn.Parameter(torch.randn(2, 2, WIDTH, WIDTH) / 8)
        self.table = torch.randn(TOKENS, 4), torch.randn(4, WIDTH) / 4

    def forward(self, x):
        h = x + (self.table[0] @ self.table[1]).to(x.dtype)
        shares = self.route(h).softmax(-1)
        for weight in self.weights:
            h = (h @ (weight[torch.tensor([1, 0])] * 0.9)).tanh()
        return h * shares[..., :1]


def test_products_with_weights_are_no_attention(path):
    model, x = Experts().requires_grad_(False), torch.randn(BATCH, TOKENS, WIDTH)
    with record(model, path, noise=torch.bfloat16):
        model(x)
    assert masks_in(path) == []
    port, given = model.bfloat16(), x.bfloat16()
    assert_checked(bridge.trace(path, lambda: port(given)))


def masked_afterwards(q, k, v, mask):
    weights = (q @ k.mT / SIZE**0.5).softmax(-1) * mask
    return weights / weights.sum(-1, keepdim=True) @ v


def test_scores_need_not_come_from_a_product(path):
    def summed(q, k, v, mask):
        scores = (q[..., None, :] * k[..., None, :, :]).sum(-1) / SIZE**0.5
        return torch.softmax(scores.masked_fill(~mask, -1e9), axis=-1) @ v

    assert_flips_depart(Trial(path, summed), summed)


def test_an_additive_pooling_has_its_mask_counted(path):
    class Pooling(nn.Linear):
        def forward(self, x):
            return (super().forward(x).masked_fill(~seen, -1e9).softmax(1) * x).sum(1)

    model, x = Pooling(WIDTH, 1).requires_grad_(False), torch.randn(BATCH, TOKENS, WIDTH) / 4 + 1
    seen = CAUSAL[:, 0, 40, :, None].clone()
    with record(model, path, noise=torch.bfloat16):
        model(x)
    port, given = model.bfloat16(), x.bfloat16()
    assert_checked(bridge.trace(path, lambda: port(given)))
    seen[1, 41] = True
    assert not bridge.trace(path, lambda: port(given))["matches"]


def flexible(q, k, v, mask):
    return flex_attention(q, k, v, lambda s, b, _h, i, j: s.where(mask[b, 0, i, j], -torch.inf))


@pytest.mark.filterwarnings("ignore:flex_attention")
@pytest.mark.parametrize(
    ("original", "port", "cause"),
    [
        (fused, by_hand, "the port's attention shows no scores"),
        (fused, in_kernel, "the port's attention shows no scores"),
        (fused, unseen, "the tracer saw no attention"),
        (unseen, fused, "the recorder saw no attention"),
        (by_hand, by_hand, "the original's attention shows no scores"),
        (with_exp2, with_exp2, "the original's attention shows no scores"),
        (masked_afterwards, masked_afterwards, "the original's attention shows no scores"),
        (fused, masked_afterwards, "the port's attention shows no scores"),
        (in_kernel, fused, "the original's attention shows no scores"),
        (in_kernel, unseen, "the tracer saw no attention"),
        (flexible, filled, "the original's attention shows no scores"),
        (torch.compile(filled, backend="aot_eager"), filled, "the recorder saw no attention"),
    ],
)
def test_a_mask_that_one_side_does_not_show_gives_no_verdict(path, original, port, cause):
    trial = Trial(path, original)
    assert_cannot_tell(trial.report(port), "0.out", cause)
    assert_cannot_tell(trial.report(port, (1, 0, 40, 45)), "0.out", cause)
    assert trial.report(port, dtype=torch.float32)["matches"]
    assert trial.report(port, (1, 0, 40, 45), torch.float32)["first"] == "1.out"


@pytest.mark.parametrize("corner", [causal_upper_left, causal_lower_right])
def test_a_causal_bias_is_counted(path, corner):
    bias, spare = corner(TOKENS, TOKENS + 3), (3, 0) if corner is causal_lower_right else (0, 3)

    def with_more_keys(attend, q, k, v, mask):
        k, v = (nn.functional.pad(t, (0, 0, *spare), "replicate") for t in (k, v))
        return attend(q, k, v, nn.functional.pad(mask, spare, value=spare[0] > 0))

    trial = Trial(
        path, partial(with_more_keys, lambda q, k, v, _: fused(q, k, v, bias)), noise=None
    )
    assert_flips_depart(trial, partial(with_more_keys, filled))


def test_heads_that_share_keys_and_a_scale_are_counted_by_their_real_scores(path):
    def shared(q, k, v, mask):
        return scaled_dot_product_attention(q, k[:, :2], v[:, :2], mask, scale=3, enable_gqa=True)

    def repeated(q, k, v, mask):
        k, v = (t[:, :2].repeat_interleave(2, 1) for t in (k, v))
        return filled(q * 12, k, v, mask, -1000)

    for original, port in itertools.permutations([shared, repeated]):
        assert_flips_depart(Trial(path, original), port)


def test_a_long_attention_is_counted_in_parts(path):
    class Long(nn.Linear):
        def forward(self, x):
            h = super().forward(x)
            return fused(h, h, h + 4, mask)

    model, x = Long(8, 8).requires_grad_(False), torch.randn(1, 2, 1500, 8)
    mask = torch.ones(1500, 1500, dtype=torch.bool).tril()
    with record(model, path, noise=torch.bfloat16):
        model(x)
    port, given = model.bfloat16(), x.bfloat16()
    assert_checked(bridge.trace(path, lambda: port(given)))
    mask[1450, 1451] = True
    assert "query 1450 see more keys" in bridge.trace(path, lambda: port(given))["hints"][0]


def test_attentions_before_the_port_turns_to_16_bits_need_no_count(path):
    trial = Trial(path, fused)
    port = copy.deepcopy(trial.model)
    port[0].attend = by_hand
    port[2].bfloat16()
    assert_checked(bridge.trace(path, lambda: port[2](port[:2](trial.x).bfloat16())))


def test_an_attention_is_not_held_against_another_blocks_mask(path):
    window = CAUSAL.triu(-7)

    def mixed(hidden, q, k, v, mask):
        return (by_hand if mask.equal(hidden) else fused)(q, k, v, mask)

    trial = Trial(path, partial(mixed, CAUSAL), [window, CAUSAL, window])
    assert_cannot_tell(trial.report(partial(mixed, window)), "0.out", "shows no scores")
    trial = Trial(path, fused, [window, CAUSAL, window])
    assert trial.report(partial(mixed, window), (0, 0, 46, 47))["first"] == "1.out"


@pytest.mark.parametrize("need_weights", [True, False])
@pytest.mark.parametrize("adds", [False, True])
def test_multi_head_attention_has_both_its_masks_counted(path, need_weights, adds):
    options = {"add_bias_kv": adds, "add_zero_attn": adds, "batch_first": True}
    model = nn.MultiheadAttention(WIDTH, HEADS, **options).requires_grad_(False)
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
    assert need_weights or f"more keys than the recorded {44 + 2 * adds}" in report["hints"][0]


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
    with record(model, path, noise=torch.bfloat16):
        model(x)
    port, given = model.bfloat16(), x.bfloat16()
    assert_checked(bridge.trace(path, lambda: port(given)))


def over_no_keys(q, k, v, _mask):
    k, v = k[:, :, :0], v[:, :, :0]
    mixed = scaled_dot_product_attention(q, key=k, value=v)
    return mixed + torch.softmax(input=q @ k.mT, dim=-1) @ v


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


class ReturningAll(Block):
    """As in T5, the bias and the weights are recorded after the layer that they lead to."""

    def __init__(self):
        super().__init__(self.attend_and_keep, CAUSAL.clone())
        self.bias = torch.randn(TOKENS, TOKENS)

    def attend_and_keep(self, q, k, v, mask):
        bias = self.bias.to(q.dtype) + torch.where(mask, 0, -1e9).to(q.dtype)
        self.kept = bias, (q @ k.mT / 4 + bias).softmax(-1)
        return self.kept[1] @ v

    def forward(self, x):
        return super().forward(x), *self.kept


def test_an_attention_that_returns_its_bias_and_its_weights_is_counted(path):
    model, x = ReturningAll().requires_grad_(False), torch.randn(BATCH, TOKENS, WIDTH)
    with record(model, path, noise=torch.bfloat16):
        model(x)
    port, given = model.bfloat16(), x.bfloat16()
    assert_checked(bridge.trace(path, lambda: port(given)))
    port.mask[0, 0, 40, 41] = True
    assert bridge.trace(path, lambda: port(given))["first"] == "out"


@pytest.mark.parametrize(
    "attend",
    [
        *PORTS,
        *(grouped, by_hand, with_exp2, masked_afterwards, cut_after_softmax, in_kernel),
        *(with_sigmoid, with_relu, linearly, unseen, into_zeros, from_outside),
        *(torch.ops.lovely_tests.mix, partial(gated, unseen), partial(added, fill=-100.0)),
        *(by_distance(True, -1e3), by_distance(False, -100.0)),
    ],
)
def test_both_recorders_write_the_same_lines(path, attend):
    padded = CAUSAL.clone()
    padded[1, :, :, 44:] = False
    trial = Trial(path, attend, [padded, CAUSAL], noise=None)
    expected = masks_in(path)
    bridge.record(trial.model, path, lambda: trial.model(trial.x))
    assert {line.split("\t")[1] for line in expected} == {"0.out", "1.out"}
    assert masks_in(path) == expected
