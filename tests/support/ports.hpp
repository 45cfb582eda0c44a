// Two small models, each as a reference that names its layers and as a port that uses other
// operators, with the bugs that ports have.
#pragma once

#include <torch/torch.h>

#include <map>
#include <string>
#include <utility>
#include <vector>

namespace lovely::test {

using Named = torch::OrderedDict<std::string, at::Tensor>;

struct PortedModel {
  std::map<std::string, at::Tensor> weights;
  at::Tensor input;
  /// The input and each layer's output, in float32.
  Named reference;
  /// The lines that a recorder would write for its attentions.
  std::string masks;

  /// The reference with those lines, which a port in 16 bits needs.
  std::vector<std::pair<std::string, c10::IValue>> recording() const;

  /// The same with its floating-point weights and input in `dtype`, on `device`.
  PortedModel to(c10::ScalarType dtype, c10::Device device = c10::kCPU) const;
};

/// Three blocks as GPT-2 has them. Each bug is in the second.
PortedModel make_transformer(uint64_t seed);
at::Tensor run_transformer(const PortedModel& model, const std::string& bug = "");

/// A stem, two residual blocks and a head. Each bug is in the second block or after it. The "bugs"
/// "folded" and "nhwc" are harmless: they fold the norms away, and keep the channels last.
PortedModel make_convnet(uint64_t seed);
at::Tensor run_convnet(const PortedModel& model, const std::string& bug = "");

}  // namespace lovely::test
