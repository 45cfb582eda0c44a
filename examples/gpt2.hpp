// A port of GPT-2 as a newcomer might write it, with a switch for the mistakes that ports make. Its
// parameters have the names of the Hugging Face checkpoints, so it runs distilgpt2 too.
#pragma once

#include <torch/torch.h>

#include <lovely/load.hpp>
#include <map>
#include <string>
#include <utility>

class Gpt2 {
 public:
  /// `bug` is planted in the block `broken_block`; "" plants none.
  Gpt2(const lovely::TensorFile& file, torch::Dtype dtype, std::string bug = "",
       int broken_block = 0)
      : bug_(std::move(bug)), broken_block_(broken_block) {
    for (const auto& [name, weight] : file) weights_[name] = weight.to(dtype);
  }

  torch::Tensor forward(const torch::Tensor& ids) const {
    torch::Tensor x =
        torch::embedding(get("wte.weight"), ids) + get("wpe.weight").slice(0, 0, ids.size(1));
    for (int i = 0; weights_.count("h." + std::to_string(i) + ".ln_1.weight") > 0; ++i) {
      const std::string block = "h." + std::to_string(i);
      const std::string bug = i == broken_block_ ? bug_ : "";
      x = x + attention(block + ".attn", norm(block + ".ln_1", x, bug), bug);
      x = x + mlp(block + ".mlp", norm(block + ".ln_2", x, bug), bug);
    }
    return torch::linear(norm("ln_f", x, ""), get("wte.weight"));
  }

  const std::map<std::string, torch::Tensor>& weights() const { return weights_; }

 private:
  static constexpr int64_t kHeadSize = 64;

  const torch::Tensor& get(const std::string& name) const { return weights_.at(name); }

  torch::Tensor norm(const std::string& name, const torch::Tensor& x,
                     const std::string& bug) const {
    return torch::layer_norm(x, x.size(-1), get(name + ".weight"), get(name + ".bias"),
                             bug == "epsilon" ? 1e-12 : 1e-5);
  }

  /// GPT-2 stores a weight as [in, out], the other way round from nn::Linear.
  torch::Tensor project(const std::string& name, const torch::Tensor& x) const {
    return torch::linear(x, get(name + ".weight").t(), get(name + ".bias"));
  }

  torch::Tensor attention(const std::string& name, const torch::Tensor& x,
                          const std::string& bug) const {
    auto parts = project(name + ".c_attn", x)
                     .unflatten(2, {3, -1, kHeadSize})
                     .permute({2, 0, 3, 1, 4})
                     .unbind();
    if (bug == "swap") std::swap(parts[0], parts[1]);
    const torch::Tensor context =
        torch::scaled_dot_product_attention(parts[0], parts[1], parts[2], {}, 0, bug != "mask")
            .transpose(1, 2)
            .flatten(2);
    if (bug == "transpose")
      return torch::linear(context, get(name + ".c_proj.weight"), get(name + ".c_proj.bias"));
    return project(name + ".c_proj", context);
  }

  torch::Tensor mlp(const std::string& name, const torch::Tensor& x, const std::string& bug) const {
    const torch::Tensor hidden =
        torch::gelu(project(name + ".c_fc", x), bug == "gelu" ? "none" : "tanh");
    return bug == "bias" ? hidden.matmul(get(name + ".c_proj.weight"))
                         : project(name + ".c_proj", hidden);
  }

  std::map<std::string, torch::Tensor> weights_;
  std::string bug_;
  int broken_block_;
};
