// Seeded tensors and their exact values. Needs no Catch2, so that the GPU checks can use it.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string>
#include <vector>

#include "lovely/summary.hpp"
#include "support/reference.hpp"
#include "support/samples.hpp"

namespace lovely::test {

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

/// What the ATen reducer promises for this tensor.
Tolerances aten_tolerances(const at::Tensor& t);

}  // namespace lovely::test
