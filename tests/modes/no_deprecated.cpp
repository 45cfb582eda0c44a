// lovely needs none of the names that LibTorch takes away under this macro.
#define C10_NODEPRECATED
#include "lovely/cast.hpp"

at::Tensor as_half(const at::Tensor& t) {
  return lovely::cast_to_device(t, std::nullopt, at::kHalf);
}
