// The kernels' text on CPU threads, against the exact reference.
#include <catch2/catch_test_macros.hpp>
#include <memory>

#include "cuda/emulator.hpp"
#include "lovely/detail/reduce/cuda/partials.hpp"
#include "support/reference.hpp"
#include "support/samples.hpp"

namespace lovely::test {
namespace {

using detail::Scalar;

template <class T>
std::vector<char> sample_bytes(int recipe, size_t count, Random& random) {
  const std::vector<T> values = sample<T>(recipe, count, random);
  const auto* bytes = reinterpret_cast<const char*>(values.data());
  return {bytes, bytes + count * sizeof(T)};
}

std::vector<char> sample_bytes(Scalar scalar, int recipe, size_t count, Random& random) {
  if (scalar == Scalar::F32) return sample_bytes<float>(recipe, count, random);
  if (scalar == Scalar::F64) return sample_bytes<double>(recipe, count, random);
  const size_t size = size_of(scalar);
  return size == 1   ? sample_bytes<int8_t>(recipe, count, random)
         : size == 2 ? sample_bytes<int16_t>(recipe, count, random)
         : size == 4 ? sample_bytes<int32_t>(recipe, count, random)
                     : sample_bytes<int64_t>(recipe, count, random);
}

Stats run_kernels(Scalar scalar, const detail::Strided& memory, unsigned blocks, unsigned threads,
                  bool give_edges) {
  std::vector<detail::cuda_kernel::Partial> partials(blocks);
  Launch launch{static_cast<int>(scalar),     blocks,          threads,
                detail::kernel_array(memory), partials.data(), nullptr};
  emulate(launch);
  Stats stats = detail::stats_of_partials(partials.data(), blocks, scalar, memory.count());
  if (!detail::deserves_histogram(stats)) return stats;
  detail::cuda_kernel::GivenEdges edges{};
  if (give_edges)
    edges = detail::kernel_edges(detail::edges_between(*stats.min, *stats.max), scalar);
  launch.edges = &edges;
  emulate(launch);
  stats.histogram =
      detail::histogram_from(detail::counts_of_partials(partials.data(), blocks), stats);
  return stats;
}

/// Batches of the narrower floats are summed in float32.
Tolerances tolerances_for(Scalar scalar) {
  return is_floating(scalar) && scalar != Scalar::F64 ? kLoose : kTight;
}

TEST_CASE("The CUDA kernels stay inside misaligned views, and views of odd length") {
  Random random(22);
  for (const Scalar scalar : {Scalar::U8, Scalar::BF16, Scalar::F32, Scalar::I32, Scalar::F64}) {
    const size_t size = size_of(scalar);
    for (size_t round = 0; round < 32; ++round) {
      // The view ends with its allocation, so that AddressSanitizer sees a read past it. The last
      // rounds have rows of whole packets.
      const bool has_rows = round >= 24;
      const size_t skipped = has_rows ? 0 : round % (16 / size + 1);
      const auto below = [&](size_t limit) { return static_cast<int64_t>(pick(random, limit)); };
      const std::array<int64_t, 3> sizes{has_rows ? 3 : 1, has_rows ? 1 + below(20) : 1,
                                         has_rows ? 48 : 1 + below(round % 2 == 0 ? 70 : 2000)};
      const std::array<int64_t, 3> strides{64 * 21, 64, 1};
      const auto extent =
          static_cast<size_t>((sizes[0] - 1) * strides[0] + (sizes[1] - 1) * strides[1] + sizes[2]);
      const std::vector<char> bytes =
          sample_bytes(scalar, round % 2 == 0 ? 8 : 0, skipped + extent, random);
      const detail::Strided memory(&bytes[skipped * size], size, sizes.data(), strides.data(), 3,
                                   detail::Strided::Order::Memory);
      std::vector<Exact> values;
      for (int64_t i = 0; i < memory.count(); ++i)
        values.push_back(detail::decode(scalar, memory.address(i)).as<Exact>());
      CAPTURE(size, round, sizes);
      CHECK((detail::kernel_array(memory).is_packed == 1) ==
            (static_cast<size_t>(sizes[2]) * size >= 32));
      CHECK(differences(run_kernels(scalar, memory, 1, 16, false), values,
                        tolerances_for(scalar)) == kNone);
    }
  }
}

TEST_CASE("The CUDA kernels match the reference for every dtype, on CPU threads") {
  Random random(21);
  for (int index = 0; index <= static_cast<int>(Scalar::F64); ++index) {
    const auto scalar = static_cast<Scalar>(index);
    const size_t size = size_of(scalar);
    for (int round = 0; round < (size >= 4 ? 2 : 1) * kRecipes; ++round) {
      // Every second round leaves a gap after each row.
      const std::array<int64_t, 2> sizes{
          static_cast<int64_t>(1 + pick(random, round % 3 == 0 ? 3 : 300)), 37};
      const std::array<int64_t, 2> strides{37 + (round + round / kRecipes) % 2, 1};
      const std::vector<char> bytes = sample_bytes(
          scalar, round % kRecipes, static_cast<size_t>(sizes[0] * strides[0]), random);
      std::vector<Exact> values;
      for (int64_t i = 0; i < sizes[0] * 37; ++i) {
        const auto offset = static_cast<size_t>(i / 37 * strides[0] + i % 37) * size;
        values.push_back(detail::decode(scalar, &bytes[offset]).as<Exact>());
      }
      const detail::Strided memory(bytes.data(), size, sizes.data(), strides.data(), 2,
                                   detail::Strided::Order::Memory);
      const unsigned threads = round == 8 && index % 8 == 0 ? detail::cuda_kernel::kThreads
                               : round == 1                 ? 24
                                                            : 16;
      CAPTURE(index, round, sizes);
      CHECK(
          differences(run_kernels(scalar, memory, round % 2 == 0 ? 1 : 2, threads, round % 5 == 0),
                      values, tolerances_for(scalar)) == kNone);
    }
  }
}

TEST_CASE("The CUDA kernels' offsets pass 2^32") {
  // Only the pages that are read take memory.
  const int64_t stride = (int64_t{1} << 32) / 100 + 1;
  const int64_t count = 200;
  const std::unique_ptr<char, decltype(&std::free)> bytes(
      static_cast<char*>(std::malloc(static_cast<size_t>(stride * count))), std::free);
  if (!bytes) SKIP("cannot reserve 8 GiB of addresses");
  std::vector<Exact> values;
  for (int64_t i = 0; i < count; ++i) {
    bytes.get()[i * stride] = static_cast<char>(i);
    values.push_back(i);
  }
  const detail::Strided memory(bytes.get(), 1, &count, &stride, 1, detail::Strided::Order::Memory);
  CHECK(differences(run_kernels(Scalar::U8, memory, 1, 16, false), values) == kNone);
}

TEST_CASE("The CUDA kernels keep their accuracy when the first value is an outlier") {
  std::vector<float> floats(4096);
  floats[0] = 1.8882274627685547F;
  const int64_t count = 4096;
  const int64_t stride = 1;
  const detail::Strided memory(floats.data(), 4, &count, &stride, 1,
                               detail::Strided::Order::Memory);
  CHECK(differences(run_kernels(Scalar::F32, memory, 1, 16, false), {floats.begin(), floats.end()},
                    kLoose) == kNone);
}

}  // namespace
}  // namespace lovely::test
