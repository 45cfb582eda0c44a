"""A small Llama with a KV cache, recorded here, against its port in examples/llama.hpp."""

import itertools

import bridge
import pytest
import safetensors.torch
import torch
from test_record import record
from torch import nn

VOCABULARY, WIDTH, HIDDEN, BLOCKS, HEADS, KV_HEADS = SIZES = 200, 64, 96, 4, 4, 2
SIZE = WIDTH // HEADS
PROMPT, STEPS = 10, 6
DTYPES = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])


class GrowingCache:
    def __init__(self):
        self.keys, self.values = {}, {}


def rotated(x, places):
    angles = places[:, None] * 100000 ** (-torch.arange(0, SIZE, 2) / SIZE)
    turned = torch.complex(*x.float().chunk(2, -1)) * torch.polar(torch.ones_like(angles), angles)
    return torch.cat([turned.real, turned.imag], -1).to(x.dtype)


class Attention(nn.Module):
    def __init__(self, index):
        super().__init__()
        self.index = index
        for name, heads in [("q", HEADS), ("k", KV_HEADS), ("v", KV_HEADS), ("o", HEADS)]:
            self.add_module(f"{name}_proj", nn.Linear(WIDTH, heads * SIZE, bias=False))

    def forward(self, x, places, cache):
        parts = self.q_proj(x), self.k_proj(x), self.v_proj(x)
        q, k, v = (part.unflatten(2, (-1, SIZE)).transpose(1, 2) for part in parts)
        for kept, new in [(cache.keys, rotated(k, places)), (cache.values, v)]:
            kept[self.index] = torch.cat([kept[self.index], new], 2) if self.index in kept else new
        k, v = cache.keys[self.index], cache.values[self.index]
        mask = torch.arange(k.size(2)) <= places[:, None]
        mixed = nn.functional.scaled_dot_product_attention(
            rotated(q, places), k, v, mask, enable_gqa=True
        )
        return self.o_proj(mixed.transpose(1, 2).flatten(2))


class Mlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate_proj = nn.Linear(WIDTH, HIDDEN, bias=False)
        self.up_proj = nn.Linear(WIDTH, HIDDEN, bias=False)
        self.down_proj = nn.Linear(HIDDEN, WIDTH, bias=False)
        self.act_fn = nn.SiLU()

    def forward(self, x):
        return self.down_proj(self.act_fn(self.gate_proj(x)) * self.up_proj(x))


class Block(nn.Module):
    def __init__(self, index):
        super().__init__()
        self.input_layernorm, self.self_attn = nn.RMSNorm(WIDTH, 1e-5), Attention(index)
        self.post_attention_layernorm, self.mlp = nn.RMSNorm(WIDTH, 1e-5), Mlp()

    def forward(self, x, places, cache):
        x = x + self.self_attn(self.input_layernorm(x), places, cache)
        return x + self.mlp(self.post_attention_layernorm(x))


class Llama(nn.Module):
    def __init__(self):
        super().__init__()
        self.model = nn.Module()
        self.model.embed_tokens = nn.Embedding(VOCABULARY, WIDTH)
        self.model.layers = nn.ModuleList(map(Block, range(BLOCKS)))
        self.model.norm = nn.RMSNorm(WIDTH, 1e-5)
        for name, parameter in self.named_parameters():
            gain = 0.02 if "embed" in name else parameter.size(-1) ** -0.5
            nn.init.normal_(parameter, *((1, 0.2) if "norm" in name else (0, gain)))

    def forward(self, input_ids, cache):
        start = cache.keys[0].size(2) if cache.keys else 0
        x = self.model.embed_tokens(input_ids)
        for block in self.model.layers:
            x = block(x, torch.arange(start, start + x.size(1)), cache)
        return {"logits": self.model.norm(x) @ self.model.embed_tokens.weight.T, "cache": cache}

    def generate(self, ids, count):
        cache, new = GrowingCache(), ids
        for _ in range(count):
            new = self(input_ids=new, cache=cache)["logits"][:, -1:].argmax(2)
            ids = torch.cat([ids, new], 1)
        return ids


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    torch.manual_seed(0)
    model = Llama().eval().requires_grad_(False)
    model.path = tmp_path_factory.mktemp("llama") / "model.safetensors"
    safetensors.torch.save_file(model.state_dict(), model.path)
    return model


def recorded(model, path, seed, steps=STEPS, **options):
    ids = torch.randint(VOCABULARY, (1, PROMPT), generator=torch.Generator().manual_seed(seed))
    with record(model, path, **{"noise": torch.bfloat16, **options}):
        model.generate(ids, steps) if steps else model(input_ids=ids, cache=GrowingCache())
    return path


@DTYPES
def test_a_correct_port_passes_by_prefill_in_chunks_and_by_generation(model, tmp_path, dtype):
    bridge.load_llama(model.path, SIZES, dtype)
    for seed in range(20):
        options = {"noise": None} if seed % 4 == 3 else {}
        prefill = recorded(model, tmp_path / "prefill", seed, 0, **options)
        generation = recorded(model, tmp_path / "generation", seed, **options)
        ways = [(prefill, way) for way in ("prefill", "chunks", "tokens")]
        for path, way in [*ways, (generation, "follow")]:
            report = bridge.check_llama(path, way, has_model=seed % 2 == 0)
            assert report["matches"], f"{seed} {way}\n{report['text']}"
        report = bridge.check_llama(generation, "generate", has_model=seed % 2 == 0)
        is_tie = dtype == torch.bfloat16 and report["cannot_tell"] and "near tie" in report["text"]
        assert report["matches"] or is_tie, f"{seed}\n{report['text']}"
        assert report["passes"] == STEPS


@DTYPES
@pytest.mark.parametrize("has_model", [True, False])
@pytest.mark.parametrize("only_blocks", [False, True])
def test_each_bug_is_caught_at_its_place(model, tmp_path, dtype, has_model, only_blocks):
    bridge.load_llama(model.path, SIZES, dtype)
    path = recorded(model, tmp_path / "run", 0, include="*.layers.?" if only_blocks else "*")

    def check(bug, block, token, expected_pass, part):
        report = bridge.check_llama(path, "follow", bug, block, token, has_model)
        name = f"model.layers.{block}" + ("" if only_blocks else part)
        name += f"#{expected_pass}" if expected_pass > 1 else ""
        assert (report["first"], report["pass"]) == (name, expected_pass), report["text"]
        return report

    for block in range(BLOCKS):
        check("skip", block, 0, 1, ".input_layernorm")
    assert "row 3" in check("mask", 2, 3, 1, ".self_attn.o_proj")["text"]
    check("position", 0, PROMPT + 2, 4, ".self_attn.o_proj")
    for block in range(BLOCKS):
        check("turn", block, PROMPT + 2, 4, ".self_attn.o_proj")
    check("stale", 1, PROMPT + 1, 4, ".self_attn.o_proj")


@DTYPES
@pytest.mark.parametrize("has_model", [True, False])
def test_a_wrong_token_in_any_chunk_departs_at_its_block(model, tmp_path, dtype, has_model):
    bridge.load_llama(model.path, SIZES, dtype)
    path = recorded(model, tmp_path / "prefill", 1, 0)
    for block, token in itertools.product(range(BLOCKS), (0, 2, 4, 6, 8)):
        report = bridge.check_llama(path, "chunks", "mask", block, token, has_model)
        assert report["first"] == f"model.layers.{block}.self_attn.o_proj", report["text"]


@DTYPES
@pytest.mark.parametrize("has_model", [True, False])
def test_a_prompt_may_repeat_its_chunks(model, tmp_path, dtype, has_model):
    bridge.load_llama(model.path, SIZES, dtype)
    path = tmp_path / "prefill"
    for ids in ([1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 1, 2, 3, 4], [5, 6, 7, 8] * 3 + [5, 6]):
        with record(model, path, noise=torch.bfloat16):
            model(input_ids=torch.tensor([ids]), cache=GrowingCache())
        report = bridge.check_llama(path, "chunks", has_model=has_model)
        assert report["matches"], report["text"]
        assert {row["status"] for row in report["rows"]} == {"matches"}, report["text"]
        report = bridge.check_llama(path, "chunks", "mask", 2, 9, has_model)
        assert report["first"] == "model.layers.2.self_attn.o_proj", report["text"]


def test_a_cache_is_recorded_once_and_checked(model, tmp_path):
    bridge.load_llama(model.path, SIZES, torch.float32)
    report = bridge.check_llama(recorded(model, tmp_path / "run", 0), "generate")
    caches = [row for row in report["rows"] if row["name"].startswith("cache:")]
    assert len(caches) == 2 * BLOCKS
    assert {(row["status"], row["pass"]) for row in caches} == {("matches", STEPS)}
    assert report["rows"][-1]["name"] == "returned:generate"
    assert report["rows"][-1]["status"] == "matches"
    assert "generate" not in vars(model)
    stored = safetensors.torch.load_file(tmp_path / "run")
    for row in caches:
        wide, narrow = stored[row["name"]], stored["bfloat16:" + row["name"]]
        assert 1e-4 < (narrow - wide).norm() / wide.norm() < 0.05
