// The speed of hash_tensor_data beside the reference library's XXH64, and its extra memory.
#include <ATen/ATen.h>
#include <fmt/format.h>

#include <lovely/hash.hpp>

#include "bench/measure.hpp"
#include "support/reference_xxhash.hpp"

int main() {
  const auto reference = lovely::test::reference_xxh64();
  if (reference == nullptr) {
    fmt::print("Skipped: libxxhash is not installed.\n");
    return 0;
  }
  const at::Tensor x = at::randn({8192, 8192});
  const at::Tensor small = x.flatten().narrow(0, 0, 1 << 20);
  fmt::print("\n| {:<27} | Speed | Extra MiB |\n|{:-<29}|------:|----------:|\n", "Hash", "");
  const auto row = [&](const char* name, const at::Tensor& t) {
    const auto ours = [&] { (void)lovely::hash_tensor_data(t); };
    const auto theirs = [&] { reference(x.data_ptr(), static_cast<size_t>(t.numel()) * 4, 0); };
    const double speed = 1 / lovely::bench::ratio(ours, theirs, t.is_contiguous() ? 21 : 3);
    fmt::print("| {:<27} | {:4.2f}× | {:9.2f} |\n", name, speed, lovely::bench::extra_mib(ours));
  };
  row("contiguous, 256 MiB", x);
  row("contiguous, 4 MiB", small);
  row("transposed, 256 MiB", x.t());
  row("quint4x2, 256 MiB as floats", at::quantize_per_tensor(x, 0.1, 0, at::kQUInt4x2));
}
