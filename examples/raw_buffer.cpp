// Looks at memory that LibTorch does not own: the green channel of a padded RGB frame.
#include <ATen/ops/from_blob.h>

#include <cstdint>
#include <iostream>
#include <lovely/lovely.hpp>
#include <vector>

int main() {
  constexpr int64_t kHeight = 48;
  constexpr int64_t kWidth = 64;
  constexpr int64_t kPitch = 256;
  std::vector<uint8_t> frame(kHeight * kPitch);
  for (size_t i = 0; i < frame.size(); ++i) {
    frame[i] = static_cast<uint8_t>(i / kPitch * (i % kPitch) / 48);
  }

  // No copy: the buffer must outlive the tensor.
  const at::Tensor green = at::from_blob(&frame[1], {kHeight, kWidth}, {kPitch, 3}, at::kByte);
  std::cout << lovely::summarize(green) << "\n\n";
  std::cout << lovely::repr(green) << "\n\n";
  std::cout << lovely::describe(green) << '\n';
}
