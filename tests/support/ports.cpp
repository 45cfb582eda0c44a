#include "support/ports.hpp"

#include <cmath>
#include <limits>

namespace lovely::test {
namespace {

constexpr int64_t kBatch = 2;
constexpr int64_t kTokens = 12;
constexpr int64_t kWidth = 32;
constexpr int64_t kHeads = 4;
constexpr int64_t kChannels = 8;

void add_layer(PortedModel& model, const std::string& name, c10::IntArrayRef shape) {
  const at::Tensor weight = torch::randn(shape);
  model.weights[name + ".weight"] = weight / std::sqrt(weight[0].numel());
  model.weights[name + ".bias"] = torch::randn({shape[0]}) * 0.3;
}

void add_norm(PortedModel& model, const std::string& name, int64_t size) {
  model.weights[name + ".weight"] = 1 + torch::randn({size}) * 0.3;
  model.weights[name + ".bias"] = torch::randn({size}) * 0.3;
  model.weights[name + ".mean"] = torch::randn({size}) * 0.3;
  model.weights[name + ".var"] = 0.25 + torch::rand({size});
}

/// Layers as their definitions read, which record their outputs.
struct Original {
  PortedModel& model;

  at::Tensor keep(const std::string& name, const at::Tensor& t) const {
    return model.reference.insert(name, t);
  }
  at::Tensor linear(const std::string& name, const at::Tensor& x) const {
    return keep(name, (x.unsqueeze(-2) * model.weights[name + ".weight"]).sum(-1) +
                          model.weights[name + ".bias"]);
  }
  at::Tensor layer_norm(const std::string& name, const at::Tensor& x) const {
    const at::Tensor plain = (x - x.mean(-1, true)) / (x.var(-1, false, true) + 1e-5).sqrt();
    return keep(name, plain * model.weights[name + ".weight"] + model.weights[name + ".bias"]);
  }
  at::Tensor conv(const std::string& name, const at::Tensor& x) const {
    const at::Tensor sums = model.weights[name + ".weight"].flatten(1).matmul(
        torch::im2col(x, {3, 3}, {1, 1}, {1, 1}, {1, 1}));
    return keep(
        name,
        (sums + model.weights[name + ".bias"].unsqueeze(1)).unflatten(2, {x.size(2), x.size(3)}));
  }
  at::Tensor batch_norm(const std::string& name, const at::Tensor& x) const {
    const auto part = [&](const char* key) { return model.weights[name + key].view({-1, 1, 1}); };
    return keep(
        name, (x - part(".mean")) / (part(".var") + 1e-5).sqrt() * part(".weight") + part(".bias"));
  }
};

/// Old versions have few operators for float16 on the CPU, so each layer computes in float32.
at::Tensor wide(const at::Tensor& t) {
  return t.scalar_type() == c10::kHalf ? t.to(c10::kFloat) : t;
}

/// As docs/porting.md describes them. All scores lie in the first band, and the heads' factors add
/// up to their number.
std::string counts_of_causal_mask() {
  constexpr int64_t kRows = kBatch * kHeads;
  constexpr int64_t kPrime = (int64_t{1} << 31) - 1;
  std::string tallies;
  std::string viewers;
  std::string prints;
  for (int64_t query = 0, power = 1, sum = 0; query < kTokens; ++query) {
    sum += std::exchange(power, power * 48271 % kPrime);
    tallies += c10::str(query + 1, ' ', kRows, ' ', query, ' ');
    viewers += c10::str(" 1 ", kRows * (kTokens - query));
    prints += c10::str(' ', kRows * sum % kPrime);
  }
  return "5 100000000;" + tallies + '|' + viewers + " |" + prints + std::string(12, ';');
}

}  // namespace

std::vector<std::pair<std::string, c10::IValue>> PortedModel::recording() const {
  std::vector<std::pair<std::string, c10::IValue>> all{{"lovely.masks", masks}};
  for (const auto& item : reference) all.emplace_back(item.key(), item.value());
  return all;
}

PortedModel PortedModel::to(c10::ScalarType dtype, c10::Device device) const {
  PortedModel other = *this;
  for (auto& entry : other.weights) entry.second = entry.second.to(dtype).to(device);
  other.input = (input.is_floating_point() ? input.to(dtype) : input).to(device);
  return other;
}

PortedModel make_transformer(uint64_t seed) {
  torch::manual_seed(seed);
  PortedModel model;
  const Original original{model};
  model.input = original.keep("input.0", torch::randint(50, {kBatch, kTokens}, c10::kLong));
  model.weights = {{"wte", torch::randn({50, kWidth})},
                   {"wpe", torch::randn({kTokens, kWidth}) * 0.5}};
  at::Tensor x = original.keep("wte", model.weights["wte"].index({model.input}));
  x = original.keep("drop", x + model.weights["wpe"]);
  for (const std::string block : {"h.0", "h.1", "h.2"}) {
    for (const char* norm : {".ln_1", ".ln_2"}) add_norm(model, block + norm, kWidth);
    for (const char* part : {".q", ".k", ".v", ".proj"})
      add_layer(model, block + part, {kWidth, kWidth});
    add_layer(model, block + ".fc", {4 * kWidth, kWidth});
    add_layer(model, block + ".out", {kWidth, 4 * kWidth});

    const at::Tensor normed = original.layer_norm(block + ".ln_1", x);
    const auto heads = [&](const char* part) {
      return original.linear(block + part, normed).view({kBatch, kTokens, kHeads, -1});
    };
    const at::Tensor q = heads(".q");
    const at::Tensor k = heads(".k");
    const at::Tensor v = heads(".v");
    const at::Tensor mask =
        torch::full({kTokens, kTokens}, -std::numeric_limits<float>::infinity()).triu(1);
    const at::Tensor weights =
        (torch::einsum("bihd,bjhd->bhij", {q, k}) / std::sqrt(q.size(3)) + mask).softmax(-1);
    model.masks += counts_of_causal_mask() + '\t' + block + ".proj\n";
    const at::Tensor attended =
        original.linear(block + ".proj", torch::einsum("bhij,bjhd->bihd", {weights, v}).flatten(2));
    x = x + original.keep(block + ".attn", attended.clone());
    const at::Tensor hidden =
        original.linear(block + ".fc", original.layer_norm(block + ".ln_2", x));
    const at::Tensor inner = std::sqrt(2 / M_PI) * (hidden + 0.044715 * hidden.pow(3));
    x = original.keep(block, x + original.linear(block + ".out",
                                                 original.keep(block + ".act",
                                                               0.5 * hidden * (1 + inner.tanh()))));
  }
  add_norm(model, "ln_f", kWidth);
  add_layer(model, "head", {50, kWidth});
  original.keep("output", original.linear("head", original.layer_norm("ln_f", x)).clone());
  return model;
}

at::Tensor run_transformer(const PortedModel& model, const std::string& bug) {
  const c10::ScalarType dtype = model.weights.at("wte").scalar_type();
  const auto get = [&](const std::string& name) { return wide(model.weights.at(name)); };
  const auto linear = [&](const std::string& name, const at::Tensor& x) {
    return torch::addmm(get(name + ".bias"), wide(x), get(name + ".weight").t()).to(dtype);
  };
  const auto norm = [&](const std::string& name, const at::Tensor& x, double epsilon = 1e-5) {
    return torch::layer_norm(wide(x), {kWidth}, get(name + ".weight"), get(name + ".bias"), epsilon)
        .to(dtype);
  };
  at::Tensor x = (torch::embedding(get("wte"), model.input) + get("wpe")).flatten(0, 1).to(dtype);
  for (const std::string block : {"h.0", "h.1", "h.2"}) {
    const auto has = [&](const char* name) { return block == "h.1" && bug == name; };
    const at::Tensor normed = has("norm left out")
                                  ? x
                                  : norm(block + (has("wrong norm") ? ".ln_2" : ".ln_1"), x,
                                         has("tiny epsilon") ? 1e-12 : 1e-5);
    const auto heads = [&](const at::Tensor& t) {
      return wide(t).view({kBatch, kTokens, kHeads, -1}).transpose(1, 2);
    };
    at::Tensor q = heads(linear(has("weights of another block") ? "h.0.q" : block + ".q", normed));
    at::Tensor k = heads(linear(block + ".k", normed));
    const at::Tensor v = heads(linear(block + ".v", normed));
    if (has("q and k swapped")) std::swap(q, k);
    at::Tensor scores = q.matmul(k.transpose(2, 3));
    if (!has("scores not scaled")) scores.mul_(1 / std::sqrt(q.size(3)));
    if (!has("no mask"))
      scores.masked_fill_(torch::ones({kTokens, kTokens}, c10::kBool).triu(1).to(x.device()), -1e4);
    at::Tensor context = scores.softmax(has("softmax on the wrong axis") ? 2 : 3).matmul(v);
    context =
        (has("heads not transposed back") ? context : context.transpose(1, 2)).reshape(x.sizes());
    const at::Tensor attended =
        has("weight not transposed")
            ? torch::addmm(get(block + ".proj.bias"), context, get(block + ".proj.weight"))
                  .to(dtype)
            : linear(block + ".proj", context);
    x = x + attended;
    at::Tensor hidden = wide(linear(block + ".fc", norm(block + ".ln_2", x)));
    hidden = has("relu for gelu") ? hidden.relu_()
                                  : torch::gelu(hidden, has("erf for tanh") ? "none" : "tanh");
    at::Tensor out = has("bias left out") ? hidden.matmul(get(block + ".out.weight").t()).to(dtype)
                                          : linear(block + ".out", hidden.to(dtype));
    if (has("dropout left on")) out = torch::dropout(wide(out), 0.3, true).to(dtype);
    x = has("no residual") ? out.clone() : out.add_(x);
  }
  return linear("head", norm("ln_f", x));
}

PortedModel make_convnet(uint64_t seed) {
  torch::manual_seed(seed);
  PortedModel model;
  const Original original{model};
  model.input = original.keep("input.0", torch::randn({kBatch, 3, 12, 12}));
  const auto unit = [&](const std::string& name, const at::Tensor& x) {
    add_layer(model, name + ".conv", {kChannels, x.size(1), 3, 3});
    add_norm(model, name + ".bn", kChannels);
    return original.batch_norm(name + ".bn", original.conv(name + ".conv", x));
  };
  at::Tensor x = original.keep("stem.relu", unit("stem", model.input).clamp_min(0));
  for (const std::string block : {"b.0", "b.1"}) {
    const at::Tensor inner = original.keep(block + ".relu", unit(block + ".first", x).clamp_min(0));
    x = original.keep(block, (unit(block + ".second", inner) + x).clamp_min(0));
  }
  x = original.keep("pool", x.view({kBatch, kChannels, 6, 2, 6, 2}).amax({3, 5}));
  add_layer(model, "fc", {10, x[0].numel()});
  original.keep("output", original.linear("fc", x.flatten(1)).clone());
  return model;
}

at::Tensor run_convnet(const PortedModel& model, const std::string& bug) {
  const c10::ScalarType dtype = model.input.scalar_type();
  const auto get = [&](const std::string& name) { return wide(model.weights.at(name)); };
  const bool is_nhwc = bug == "nhwc";
  const auto unit = [&](const std::string& name, at::Tensor x) {
    const auto has = [&](const char* kind) { return name == "b.1.first" && bug == kind; };
    at::Tensor weight = get(name + ".conv.weight");
    const at::Tensor bias = get(name + ".conv.bias");
    const at::Tensor mean = get(name + ".bn.mean");
    const at::Tensor variance = get(name + ".bn.var");
    const at::Tensor factor = get(name + ".bn.weight") / (variance + 1e-5).sqrt();
    x = wide(x);
    if (bug == "folded")
      return torch::conv2d(x, weight * factor.view({-1, 1, 1, 1}),
                           (bias - mean) * factor + get(name + ".bn.bias"), 1, 1)
          .to(dtype);
    if (is_nhwc) {
      const at::Tensor patches =
          torch::constant_pad_nd(x, {0, 0, 1, 1, 1, 1}).unfold(1, 3, 1).unfold(2, 3, 1).flatten(3);
      const at::Tensor sums = wide(torch::linear(patches, weight.flatten(1), bias).to(dtype));
      return torch::addcmul(get(name + ".bn.bias"), sums - mean, factor).to(dtype);
    }
    if (has("kernel flipped")) weight = weight.flip({2, 3});
    if (has("channels of the weight swapped")) weight = weight.transpose(0, 1);
    if (has("wrong padding")) x = torch::pad(x, {1, 1, 1, 1}, "circular");
    x = torch::conv2d(x, weight, has("bias left out") ? at::Tensor() : bias, 1,
                      has("wrong padding") ? 0 : 1)
            .to(dtype);
    if (has("norm left out")) return x;
    const at::Tensor used_mean =
        has("statistics not loaded") ? torch::zeros_like(mean) : mean.clone();
    return torch::batch_norm(wide(x), get(name + ".bn.weight"), get(name + ".bn.bias"), used_mean,
                             variance.clone(), has("training mode"), 0.1,
                             has("large epsilon") ? 1e-3 : 1e-5, false)
        .to(dtype);
  };
  at::Tensor x = is_nhwc ? model.input.permute({0, 2, 3, 1}).contiguous()
                         : model.input.contiguous(c10::MemoryFormat::ChannelsLast);
  const auto relu = [&](const at::Tensor& t) { return wide(t).relu_().to(dtype); };
  x = relu(unit("stem", x));
  for (const std::string block : {"b.0", "b.1"}) {
    const auto has = [&](const char* kind) { return block == "b.1" && bug == kind; };
    at::Tensor inner = unit(block + ".first", x);
    if (!has("relu left out"))
      inner = has("leaky relu") ? torch::leaky_relu(wide(inner), 0.3).to(dtype) : relu(inner);
    inner = unit(block + ".second", inner);
    x = relu(has("no residual") ? inner : inner.add_(x));
  }
  x = wide(is_nhwc ? x.permute({0, 3, 1, 2}) : x);
  x = bug == "average for max" ? torch::avg_pool2d(x, 2) : torch::max_pool2d(x, 2);
  if (bug == "flattened channels last") x = x.permute({0, 2, 3, 1});
  return torch::linear(x.flatten(1), get("fc.weight"), get("fc.bias")).to(dtype);
}

}  // namespace lovely::test
