// Turns the rows of a LayerTracer into readings.
#pragma once

#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/line.hpp"
#include "lovely/detail/reduce/bins.hpp"
#include "lovely/detail/watch/reading.hpp"
#include "lovely/types/layers.hpp"

LOVELY_BEGIN_DETAIL

/// The tensor is gone, so its bins are the ten of its summary, or else one.
inline Measure measure_from(const Stats& stats) {
  Measure measure{stats};
  if (stats.finite == 0) return measure;
  measure.bins = {stats.finite};
  if (stats.histogram) {
    measure.bins.assign(stats.histogram->begin(), stats.histogram->end());
    for (const Number edge : edges_between(*stats.min, *stats.max, measure.bins.size()))
      measure.edges.push_back(edge.as<double>());
  }
  measure.edges.push_back(stats.max->as<double>());
  return measure;
}

inline Reading reading_of(const LayerReport::Row& row) {
  const Summary& output = row.output;
  Reading reading{row.name, output.numel == 1 ? Reading::Kind::Scalar : Reading::Kind::Activation};
  reading.is_float = output.dtype.find("float") != std::string::npos;
  reading.is_narrow = reading.is_float && output.element_size <= 2;
  reading.is_matrix = output.shape.size() > 1;
  reading.silent = row.silent_units;
  reading.has_graph = row.grad.has_value();
  if (output.state != Summary::State::Readable) {
    reading.failure = state_text(output.state, output.reason, false);
    return reading;
  }
  reading.values = measure_from(*output.stats);
  if (row.grad && row.grad->state == Summary::State::Readable)
    reading.gradient = measure_from(*row.grad->stats);
  return reading;
}

LOVELY_END_DETAIL
