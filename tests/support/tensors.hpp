// Helpers for tests on tensors.
#pragma once

#include <torch/torch.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <optional>
#include <string>
#include <vector>

#include "lovely/catch2.hpp"
#include "lovely/lovely.hpp"
#include "lovely/types/trace.hpp"
#include "support/fake_device.hpp"
#include "support/tensor_samples.hpp"

namespace lovely::test {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::EndsWith;
using Catch::Matchers::StartsWith;

inline const double kNan = std::numeric_limits<double>::quiet_NaN();
inline const double kInf = std::numeric_limits<double>::infinity();

std::string line(const at::Tensor& t, const Options& options = {});

Options with_depth(int depth);

/// The message of the c10::Error that `call` throws, or "no error".
std::string error_of(const std::function<void()>& call);

/// The text of a finding without its sites, and with its second line joined to the first.
std::string without_sites(NanFinding finding);

/// Collects LibTorch's warnings on this thread.
class Warnings : public c10::WarningHandler {
 public:
  void process(const c10::Warning& warning) override { text += warning.msg(); }
  std::string text;

 private:
  c10::WarningUtils::WarningHandlerGuard guard_{this};
};

}  // namespace lovely::test
