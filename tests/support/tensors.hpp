// Helpers for tests on tensors.
#pragma once

#include <torch/torch.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <optional>
#include <string>
#include <vector>

#include "lovely/lovely.hpp"
#include "support/fake_device.hpp"
#include "support/reference.hpp"
#include "support/samples.hpp"

namespace lovely::test {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::EndsWith;
using Catch::Matchers::StartsWith;

inline const double kNan = std::numeric_limits<double>::quiet_NaN();
inline const double kInf = std::numeric_limits<double>::infinity();

std::string line(const at::Tensor& t, const Options& options = {});

Options with_depth(int depth);

/// By the name of its enumerator; empty if this LibTorch lacks it.
std::optional<at::ScalarType> find_dtype(const std::string& enumerator);

/// Those of this LibTorch that hold one real number.
std::vector<at::ScalarType> real_dtypes();

/// A 1-d tensor by one of the recipes of `sample`.
at::Tensor sample_tensor(at::ScalarType dtype, int recipe, size_t count, Random& random);

/// A random view of some of a 1-d tensor: permuted, stepped, offset, expanded or overlapping.
at::Tensor random_view(const at::Tensor& flat, Random& random);

/// The values of a dense real tensor, by LibTorch's own conversions.
std::vector<Exact> exact_values(const at::Tensor& t);

/// Every way in which the summary's statistics differ from those of `expected`'s values.
std::string differences(const Summary& summary, const at::Tensor& expected,
                        Tolerances tolerances = kTight);

/// The message of the c10::Error that `call` throws, or "no error".
std::string error_of(const std::function<void()>& call);

/// Collects LibTorch's warnings on this thread.
class Warnings : public c10::WarningHandler {
 public:
  void process(const c10::Warning& warning) override { text += warning.msg(); }
  std::string text;

 private:
  c10::WarningUtils::WarningHandlerGuard guard_{this};
};

}  // namespace lovely::test
