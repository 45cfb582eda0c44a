// Picks the reducer of host memory. Includes no LibTorch header: threads come in as `Parallel`.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "lovely/detail/config.hpp"
#include "lovely/detail/numeric/encoding.hpp"
#include "lovely/detail/reduce/cpu/block.hpp"
#include "lovely/detail/reduce/cpu/blocks.hpp"
#include "lovely/detail/reduce/cpu/host_reducer.hpp"

LOVELY_BEGIN_DETAIL

/// Without `isa`, it takes the best that this processor has.
LOVELY_PART_API std::unique_ptr<HostReducer> make_host_reducer(
    Encoding encoding, Parallel parallel, std::optional<Isa> isa = std::nullopt);

struct HostArray {
  Strided memory;
  Encoding encoding;
};

/// Reducers that have made their first pass.
using FirstPasses = std::array<std::unique_ptr<HostReducer>, 2>;

/// Does other work on a task's range of two arrays. It may return the sums of both.
using SharedRead = std::function<std::optional<std::array<FloatSums, 2>>(size_t task, Range)>;

/// Scans two arrays of as many elements, neither of float8. It calls `read` for each range. Unless
/// that gives usable sums, it then scans the range itself, mostly from the cache.
LOVELY_PART_API FirstPasses scan_together(const HostArray& first, const HostArray& second,
                                          Parallel parallel, Isa isa, const SharedRead& read);

/// See kernels/finite.inc.
LOVELY_PART_API bool are_finite_on_host(const char* data, size_t bytes, uint64_t exponents,
                                        std::optional<Isa> isa = std::nullopt);

LOVELY_END_DETAIL

#if !defined(LOVELY_PART)
#include "lovely/detail/reduce/cpu/host-inl.hpp"
#endif
