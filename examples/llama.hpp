// A port of a Llama-style model with a KV cache, and a switch for the mistakes that such ports
// make. Its modules have the names of the Hugging Face checkpoints, so it runs SmolLM2 too.
#pragma once

#include <torch/torch.h>

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace llama {

namespace nn = torch::nn;

/// The defaults are those of SmolLM2-135M.
struct Config {
  int64_t vocabulary = 49152;
  int64_t width = 576;
  int64_t hidden = 1536;
  int64_t blocks = 30;
  int64_t heads = 9;
  int64_t kv_heads = 3;
  double theta = 100000;
};

/// One of "skip", "mask", "position", "turn" and "stale", or "". It is planted in that block, and
/// where it concerns one token, at that position. "position" is wrong in all blocks from that token
/// on, and "turn" only in that one block and pass.
struct Bug {
  std::string kind = {};
  int64_t block = 0;
  int64_t token = 0;
};

struct Cache {
  std::vector<std::pair<torch::Tensor, torch::Tensor>> blocks;
  int64_t length = 0;
};

inline nn::Linear projection(int64_t inputs, int64_t outputs) {
  return nn::Linear(nn::LinearOptions(inputs, outputs).bias(false));
}

struct NormImpl : nn::Module {
  explicit NormImpl(int64_t width) : weight(register_parameter("weight", torch::ones({width}))) {}

  torch::Tensor forward(const torch::Tensor& x) const {
    const torch::Tensor wide = x.to(torch::kFloat);
    return (wide / (wide.square().mean(-1, true) + 1e-5).sqrt() * weight).to(x.scalar_type());
  }

  torch::Tensor weight;
};
TORCH_MODULE(Norm);

struct AttentionImpl : nn::Module {
  explicit AttentionImpl(const Config& c)
      : size(c.width / c.heads),
        q(register_module("q_proj", projection(c.width, c.width))),
        k(register_module("k_proj", projection(c.width, c.kv_heads * size))),
        v(register_module("v_proj", projection(c.width, c.kv_heads * size))),
        o(register_module("o_proj", projection(c.width, c.width))) {}

  /// `turn` has the cosines and the sines of the tokens' positions.
  torch::Tensor forward(const torch::Tensor& x, const std::pair<torch::Tensor, torch::Tensor>& turn,
                        const torch::Tensor& mask, std::pair<torch::Tensor, torch::Tensor>& cache,
                        bool is_stale) {
    const auto heads = [&](const torch::Tensor& t) {
      return t.unflatten(2, {-1, size}).transpose(1, 2);
    };
    const auto rotated = [&](const torch::Tensor& t) {
      return t * turn.first + t.roll(size / 2, 3) * turn.second;
    };
    const torch::Tensor queries = rotated(heads(q(x)));
    torch::Tensor keys = rotated(heads(k(x)));
    torch::Tensor values = heads(v(x));
    if (cache.first.defined()) {
      keys = torch::cat({cache.first, keys}, 2);
      values = torch::cat({cache.second, values}, 2);
    }
    cache = {keys, values};
    if (is_stale) cache.second = torch::cat({values.slice(2, 0, -1), values.slice(2, -2, -1)}, 2);
    // The heads that share their keys are one batch of queries.
    const torch::Tensor grouped = queries.reshape({x.size(0), keys.size(1), -1, size});
    torch::Tensor scores = grouped.matmul(keys.transpose(2, 3)).to(torch::kFloat) / std::sqrt(size);
    scores = (scores.unflatten(2, {-1, x.size(1)}) + mask).softmax(-1).flatten(2, 3);
    return o(
        scores.to(x.scalar_type()).matmul(values).view(queries.sizes()).transpose(1, 2).flatten(2));
  }

  int64_t size;
  nn::Linear q, k, v, o;
};
TORCH_MODULE(Attention);

struct MlpImpl : nn::Module {
  explicit MlpImpl(const Config& c)
      : gate(register_module("gate_proj", projection(c.width, c.hidden))),
        up(register_module("up_proj", projection(c.width, c.hidden))),
        down(register_module("down_proj", projection(c.hidden, c.width))) {}

  torch::Tensor forward(const torch::Tensor& x) { return down(up(x) * torch::silu(gate(x))); }

  nn::Linear gate, up, down;
};
TORCH_MODULE(Mlp);

struct BlockImpl : nn::Module {
  explicit BlockImpl(const Config& c)
      : first(register_module("input_layernorm", Norm(c.width))),
        attention(register_module("self_attn", Attention(c))),
        second(register_module("post_attention_layernorm", Norm(c.width))),
        mlp(register_module("mlp", Mlp(c))) {}

  Norm first;
  Attention attention;
  Norm second;
  Mlp mlp;
};
TORCH_MODULE(Block);

/// Its weights are those under "model" in the checkpoint. The head is tied to the embedding.
class Llama : public nn::Module {
 public:
  explicit Llama(const Config& config) : config_(config) {
    for (int64_t i = 0; i < config.blocks; ++i) blocks_->push_back(Block(config));
  }

  /// The logits of the tokens, which follow those in the cache. With `last_only`, only the last's.
  torch::Tensor forward(const torch::Tensor& ids, Cache& cache, bool last_only = false) {
    torch::Tensor x = embedding_(ids);
    const int64_t start = std::exchange(cache.length, cache.length + ids.size(1));
    const bool has_token = start <= bug.token && bug.token < cache.length;
    const torch::Tensor places = torch::arange(start, cache.length, ids.options());
    const auto turn = turn_at(bug.kind == "position" && start >= bug.token ? places - 1 : places,
                              x.scalar_type());
    const torch::Tensor is_future =
        torch::arange(cache.length, ids.options()) > places.unsqueeze(1);
    const torch::Tensor mask = torch::where(is_future, -1e30, 0.0).to(torch::kFloat);
    cache.blocks.resize(blocks_->size());
    for (size_t i = 0; i < blocks_->size(); ++i) {
      const auto has = [&](const char* kind) {
        return bug.kind == kind && bug.block == static_cast<int64_t>(i);
      };
      if (has("skip")) continue;
      torch::Tensor own_mask = mask;
      if (has("mask") && has_token) {
        own_mask = mask.clone();
        own_mask[bug.token - start].zero_();
      }
      auto& block = blocks_->at<BlockImpl>(i);
      const auto own_turn = has("turn") && has_token ? turn_at(places + 1, x.scalar_type()) : turn;
      x = x + block.attention(block.first(x), own_turn, own_mask, cache.blocks[i],
                              has("stale") && has_token);
      x = x + block.mlp(block.second(x));
    }
    return torch::linear(norm_(last_only ? x.slice(1, -1) : x), embedding_->weight);
  }

  /// The prompt, and the `count` likeliest tokens after it.
  torch::Tensor generate(torch::Tensor ids, int64_t count) {
    Cache cache;
    for (int64_t i = 0; i < count; ++i)
      ids = torch::cat({ids, forward(ids.slice(1, cache.length), cache, true).argmax(2)}, 1);
    return ids;
  }

  /// The same passes on tokens that are given, of which the first `prompt` come at once. It returns
  /// the logits for the last.
  torch::Tensor follow(const torch::Tensor& ids, int64_t prompt) {
    Cache cache;
    torch::Tensor logits;
    for (int64_t end = prompt; end < ids.size(1); ++end)
      logits = forward(ids.slice(1, cache.length, end), cache, true);
    return logits;
  }

  Bug bug;

 private:
  std::pair<torch::Tensor, torch::Tensor> turn_at(const torch::Tensor& places,
                                                  torch::Dtype dtype) const {
    const int64_t size = config_.width / config_.heads;
    const torch::Tensor steps = torch::arange(0, size, 2, places.options().dtype(torch::kFloat));
    const torch::Tensor angles = places.unsqueeze(1) / torch::pow(config_.theta, steps / size);
    return {angles.cos().repeat({1, 2}).to(dtype),
            torch::cat({-angles.sin(), angles.sin()}, 1).to(dtype)};
  }

  Config config_;
  nn::Embedding embedding_ =
      register_module("embed_tokens", nn::Embedding(config_.vocabulary, config_.width));
  nn::ModuleList blocks_ = register_module("layers", nn::ModuleList());
  Norm norm_ = register_module("norm", Norm(config_.width));
};

}  // namespace llama
