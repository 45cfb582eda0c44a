// The definitions of what host.hpp declares. See Note [Parts].
#pragma once

#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "lovely/detail/reduce/cpu/float8_reducer.hpp"
#include "lovely/detail/reduce/cpu/host.hpp"
#include "lovely/detail/reduce/cpu/isa.hpp"
#include "lovely/detail/reduce/cpu/vector_reducer.hpp"

LOVELY_BEGIN_DETAIL

LOVELY_PART_API std::unique_ptr<HostReducer> make_host_reducer(Encoding encoding, Parallel parallel,
                                                               std::optional<Isa> isa) {
  if (is_floating(encoding.scalar) && size_of(encoding.scalar) == 1) {
    return std::make_unique<Float8Reducer>(encoding.scalar, parallel);
  }
  return std::make_unique<VectorReducer>(encoding, isa.value_or(best_isa()), parallel);
}

LOVELY_PART_API FirstPasses scan_together(const HostArray& first, const HostArray& second,
                                          Parallel parallel, Isa isa, const SharedRead& read) {
  auto of_first = std::make_unique<VectorReducer>(first.encoding, isa, parallel);
  auto of_second = std::make_unique<VectorReducer>(second.encoding, isa, parallel);
  const Tasks tasks(first.memory.count());
  std::vector<Stats> first_parts(tasks.count());
  std::vector<Stats> second_parts(tasks.count());
  tasks.run(parallel, [&](size_t index, Range range) {
    const std::optional<std::array<FloatSums, 2>> sums = read(index, range);
    first_parts[index] = of_first->of_task(first.memory, range, sums ? &sums->front() : nullptr);
    second_parts[index] = of_second->of_task(second.memory, range, sums ? &sums->back() : nullptr);
  });
  of_first->add_tasks(first_parts, 1);
  of_second->add_tasks(second_parts, 1);
  return {std::move(of_first), std::move(of_second)};
}

LOVELY_PART_API bool are_finite_on_host(const char* data, size_t bytes, uint64_t exponents,
                                        [[maybe_unused]] std::optional<Isa> isa) {
#if defined(__x86_64__)
  if (!isa) isa = best_isa();
  if (isa == Isa::Avx512) return avx512::are_finite(data, bytes, exponents);
  if (isa == Isa::Avx2) return avx2::are_finite(data, bytes, exponents);
#endif
  return baseline::are_finite(data, bytes, exponents);
}

LOVELY_END_DETAIL
