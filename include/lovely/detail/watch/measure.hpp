// Has the reducers count what a Watch wants of one tensor, beside its statistics.
#pragma once

#include <cmath>
#include <cstddef>
#include <optional>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/inspect/batch.hpp"
#include "lovely/detail/numeric/encoding.hpp"
#include "lovely/detail/reduce/bins.hpp"
#include "lovely/detail/watch/reading.hpp"

LOVELY_BEGIN_DETAIL

struct MeasureOptions {
  bool histogram = false;
  std::optional<Scalar> low_precision = std::nullopt;
};

inline constexpr size_t kLoggedBins = 32;

/// Where the values start that round to the lowest finite number, to zero, to more than zero, and
/// past the largest. Ties go to the even neighbour.
inline Edges rounding_edges(Scalar scalar) {
  const FloatRange range = range_of(scalar);
  const double tiny = std::ldexp(range.smallest_normal, -mantissa_bits(scalar) - 1);
  double huge =
      range.largest + std::ldexp(1.0, std::ilogb(range.largest) - mantissa_bits(scalar) - 1);
  if (scalar == Scalar::E4M3FN) huge = std::nextafter(huge, infinity());
  return {Number(std::nextafter(-huge, 0.0)), Number(-tiny), Number(std::nextafter(tiny, 1.0)),
          Number(huge)};
}

inline Edges histogram_edges(const Stats& stats, const MeasureOptions& wants) {
  return wants.histogram && stats.min != stats.max
             ? edges_between(*stats.min, *stats.max, kLoggedBins)
             : Edges();
}

/// The reduction has counted the histogram's edges, and then the rounding edges.
inline Measure measure_of(const Reduction& reduction, const MeasureOptions& wants) {
  const Stats& stats = reduction.stats();
  Measure measure{stats};
  if (stats.finite == 0) return measure;
  EdgeCounts above = reduction.own_counts();
  if (wants.low_precision) {
    const auto rounding = above.end() - 4;
    measure.underflows = rounding[1] - rounding[2] - stats.zeros;
    measure.overflows = stats.finite - (rounding[0] - rounding[3]);
    above.erase(rounding, above.end());
  }
  if (wants.histogram) {
    measure.bins.resize(above.size() + 1);
    fill_bins(measure.bins, above, stats);
    measure.edges.reserve(measure.bins.size());
    for (size_t i = 0; i < above.size(); ++i)
      measure.edges.push_back(reduction.chosen_edges()[i].as<double>());
    measure.edges.push_back(stats.max->as<double>());
  }
  return measure;
}

/// `measure` is set when the batch gets to the subject, unless that cannot be read.
inline void measure_in(Batch& batch, Subject& subject, MeasureOptions wants,
                       std::optional<Measure>& measure) {
  if (subject.facts.state != State::Readable) return;
  if (!is_floating(subject.facts.dtype->value_encoding().scalar)) wants.low_precision.reset();
  const auto choose_edges = [wants](const Stats& stats) {
    Edges edges = histogram_edges(stats, wants);
    if (wants.low_precision) {
      for (const Number edge : rounding_edges(*wants.low_precision)) edges.push_back(edge);
    }
    return edges;
  };
  batch.add(subject, choose_edges, [wants, &measure](const Reduction& reduction) {
    measure = measure_of(reduction, wants);
  });
}

LOVELY_END_DETAIL
