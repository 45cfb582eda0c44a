// The optional of LibTorch's interfaces is its own type in 2.1, and later the standard one. It is
// found through a function, because its name in c10 is gone under C10_NODEPRECATED.
#pragma once

#include <c10/core/TensorOptions.h>

#include <utility>

namespace lovely::detail {

using OptionalDevice = decltype(std::declval<c10::TensorOptions>().device_opt());

}  // namespace lovely::detail
