// Tensors as pictures in the terminal.
#pragma once

#include <ATen/core/Tensor.h>

#include "lovely/detail/config.hpp"
#include "lovely/summarize.hpp"
#include "lovely/types/image.hpp"

namespace lovely {

/// Draws [..., C, H, W] with 1, 3 or 4 channels, as floats in [0, 1] or uint8. One image is drawn
/// bare; leading dimensions are tiled. NaN and Inf are marked.
///
///     std::cout << lovely::rgb(batch, {.preset = lovely::RgbOptions::Preset::Imagenet}) << '\n';
///
/// Copies only what it draws. Throws c10::Error for a tensor or an option that cannot be drawn.
[[nodiscard]] LOVELY_API Image rgb(const at::Tensor& t, const RgbOptions& options = {});

/// Draws each [H, W] of [..., H, W] from blue through white to orange, with a legend.
///
///     std::cout << lovely::chans(activations[0]) << '\n';
///
/// Copies only what it draws. Throws c10::Error for a tensor or an option that cannot be drawn.
[[nodiscard]] LOVELY_API Image chans(const at::Tensor& t, const ChansOptions& options = {});

}  // namespace lovely

#if LOVELY_DEFINITIONS
#include "lovely/detail/image/image-inl.hpp"
#endif
