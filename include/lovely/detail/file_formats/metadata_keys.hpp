// How `save` keeps what a safetensors file has no place for. Its metadata holds only strings, so
// each number is written there as text under its own name, where Python shows it too. Includes no
// LibTorch header.
#pragma once

namespace lovely::detail {

/// A JSON object with the type of each value that is no string: "none", "bool", "int", "float" or
/// "complex". The texts look like null, true, 3, 0.1 or -inf, and [1.0,2.0].
inline constexpr const char* kTypesKey = "lovely.types";

/// A header has no order either. For each tensor in turn, this has its rank among the sorted names.
inline constexpr const char* kOrderKey = "lovely.order";

}  // namespace lovely::detail
