// Picks the reducer of host memory. Includes no LibTorch header: threads come in as `Parallel`.
#pragma once

#include <cstddef>
#include <cstdint>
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

/// See kernels/finite.inc.
LOVELY_PART_API bool are_finite_on_host(const char* data, size_t bytes, uint64_t exponents);

LOVELY_END_DETAIL

#if !defined(LOVELY_PART)
#include "lovely/detail/reduce/cpu/host-inl.hpp"
#endif
