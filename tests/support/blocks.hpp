// A model of 20 identical blocks, in one of which a NaN can be planted.
#pragma once

#include <torch/torch.h>

#include <cstdint>

namespace lovely::test {

enum class Planted { Nothing, Forward, Backward };

/// The lines at which the blocks do their work. Each is set when it runs.
struct BlockLines {
  int fc = 0;
  int root = 0;
  int block = 0;
};

class RootBlockImpl : public torch::nn::Module {
 public:
  explicit RootBlockImpl(BlockLines& lines) : lines_(lines) {}

  torch::Tensor forward(const torch::Tensor& x) {
    const torch::Tensor h = (lines_.fc = __LINE__, fc_(x));
    return x + root(h.square() * scale + shift) / 10;
  }

  /// Every block runs the same code. Only these numbers differ.
  double scale = 1;
  double shift = 1;

 private:
  __attribute__((always_inline)) torch::Tensor root(const torch::Tensor& x) {
    return (lines_.root = __LINE__, x.sqrt()).sub(shift).square();
  }

  BlockLines& lines_;
  torch::nn::Linear fc_ = register_module("fc", torch::nn::Linear(8, 8));
};
TORCH_MODULE(RootBlock);

class RootBlocks : public torch::nn::Module {
 public:
  explicit RootBlocks(Planted planted = Planted::Nothing, size_t where = 13) {
    for (int i = 0; i < 20; ++i) blocks_->push_back(RootBlock(lines));
    auto& broken = blocks_->at<RootBlockImpl>(where);
    if (planted == Planted::Forward) broken.shift = -1e6;
    // The root of 0 is sound, but its gradient is 0 / 0.
    if (planted == Planted::Backward) broken.scale = broken.shift = 0;
    for (const torch::Tensor& parameter : parameters()) parameter.detach().div_(4);
  }

  torch::Tensor forward(torch::Tensor x) {
    for (const auto& block : *blocks_)
      x = (lines.block = __LINE__, block->as<RootBlock>()->forward(x));
    return x;
  }

  BlockLines lines;

 private:
  torch::nn::ModuleList blocks_ = register_module("blocks", torch::nn::ModuleList());
};

}  // namespace lovely::test
