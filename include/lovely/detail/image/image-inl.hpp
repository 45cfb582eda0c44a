// The definitions of what lovely/image.hpp declares.
#pragma once

#include <ATen/ops/empty.h>

#include <algorithm>

#include "lovely/detail/image/canvas.hpp"
#include "lovely/detail/image/draw.hpp"
#include "lovely/detail/inspect/inspect.hpp"
#include "lovely/image.hpp"

namespace lovely {

LOVELY_API at::Tensor Image::pixels() const {
  at::Tensor result = detail::unobserved([&] {
    return at::empty({static_cast<int64_t>(canvas.height), static_cast<int64_t>(canvas.width),
                      has_alpha ? 4 : 3},
                     c10::kByte);
  });
  auto* next = static_cast<uint8_t*>(result.data_ptr());
  for (const detail::Pixel& pixel : canvas.pixels) {
    next = std::copy(pixel.color.begin(), pixel.color.end(), next);
    if (has_alpha) *next++ = pixel.alpha;
  }
  return result;
}

LOVELY_API Image rgb(const at::Tensor& t, const RgbOptions& options) {
  Image image = detail::inspect(t, detail::kValues, [&](const detail::Subject& subject) {
    return detail::draw_rgb(subject, options);
  });
  image.options = default_options();
  return image;
}

LOVELY_API Image chans(const at::Tensor& t, const ChansOptions& options) {
  Image image = detail::inspect(t, detail::kValues, [&](const detail::Subject& subject) {
    return detail::draw_channels(subject, options);
  });
  image.options = default_options();
  return image;
}

}  // namespace lovely
