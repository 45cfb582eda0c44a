// The JSON form of a summary. Users store it: keys may be added, never changed or removed.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/json_writer.hpp"
#include "lovely/detail/format/number.hpp"
#include "lovely/detail/format/summary_queries.hpp"
#include "lovely/detail/numeric/float_bits.hpp"
#include "lovely/summary.hpp"
#include "lovely/types/skipped.hpp"

LOVELY_BEGIN_DETAIL

inline Json json(const Stats& stats) {
  return Json::object({
      {"finite", stats.finite},
      {"nan", stats.nan},
      {"pos_inf", stats.pos_inf},
      {"neg_inf", stats.neg_inf},
      {"zeros", stats.zeros},
      {"min", stats.min},
      {"max", stats.max},
      {"mean", stats.mean()},
      {"std", stats.stddev()},
      {"histogram", stats.histogram ? Json::array(*stats.histogram) : Json()},
  });
}

inline Json json(Summary::State state) {
  constexpr std::array kNames{"readable", "undefined", "empty", "meta", "opaque", "unreadable"};
  return kNames[static_cast<size_t>(state)];
}

inline Json json(Summary::Grad grad) {
  constexpr std::array kNames{"not_required", "none", "present", "non_leaf"};
  return kNames[static_cast<size_t>(grad)];
}

/// NaN and Inf are the strings "nan", "inf" and "-inf"; a complex value is [real, imaginary].
inline Json json(const Value& value) {
  const auto part = [](Number x) {
    return is_finite(x.as<double>()) ? Json(x) : Json(non_finite_text(x.as<double>()));
  };
  return value.imag ? Json::array(std::array{value.real, Number(*value.imag)}, part)
                    : part(value.real);
}

inline Json json(const std::vector<Skipped>& skipped) {
  return Json::array(skipped, [](const Skipped& item) {
    return Json::object({{"name", item.name}, {"reason", item.reason}});
  });
}

inline Json shape_json(const std::vector<int64_t>& shape) {
  return Json::array(shape, [](int64_t n) { return n == kVariableSize ? Json() : Json(n); });
}

inline Json bytes_json(std::optional<uint64_t> nbytes, std::optional<int64_t> numel, int size) {
  return nbytes ? Json::verbatim(all_digits(exact_bytes(*nbytes, numel, size))) : Json();
}

inline Json json(const Summary& summary) {
  const auto each = [](const auto& item) { return json(item); };
  return Json::object({
      {"version", kJsonVersion},
      {"shape", has_shape(summary) ? shape_json(summary.shape) : Json()},
      {"names", summary.names.empty() ? Json() : Json::array(summary.names, string_or_null)},
      {"dtype", string_or_null(summary.dtype)},
      {"layout", string_or_null(summary.layout)},
      {"device", string_or_null(summary.device)},
      {"batched", summary.batched},
      {"numel", summary.numel},
      {"nnz", summary.nnz},
      {"nbytes", bytes_json(summary.nbytes, summary.numel, summary.element_size)},
      {"state", json(summary.state)},
      {"reason", string_or_null(summary.reason)},
      {"stats", summary.stats ? json(*summary.stats) : Json()},
      {"values", summary.values.empty() ? Json() : Json::array(summary.values, each)},
      {"repr", string_or_null(summary.repr)},
      {"requires_grad", summary.grad_state != Summary::Grad::NotRequired},
      {"grad_state", json(summary.grad_state)},
      {"grad", summary.grad ? json(*summary.grad) : Json()},
      {"grad_fn", string_or_null(summary.grad_fn)},
      {"slices", Json::array(summary.slices, each)},
      {"omitted_slices", summary.omitted_slices},
  });
}

LOVELY_END_DETAIL
