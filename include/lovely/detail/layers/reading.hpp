// Reads an output or a gradient for a LayerTracer. On a device, the results stay there until a
// report fetches those of the whole pass.
#pragma once

#include <c10/core/Stream.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/inspect/summary_of.hpp"
#include "lovely/detail/inspect/units.hpp"
#include "lovely/detail/layers/state.hpp"
#include "lovely/detail/libtorch/internals.hpp"
#include "lovely/detail/reduce/aten/one_round.hpp"
#include "lovely/detail/storage/access.hpp"
#include "lovely/detail/storage/readback.hpp"

LOVELY_BEGIN_DETAIL

struct OnDevice {
  c10::Stream stream;
  /// Without it, the one result is a copy of a small tensor.
  std::optional<OneRoundReduction> reduction = std::nullopt;
  Tensors results = {};
  /// The `sounding_units`, if they are wanted.
  at::Tensor sounding = {};
};

inline c10::Stream current_stream_of(c10::Device device) {
  return backend_of(device.type())->getStream(device);
}

inline bool has_units(const Facts& facts) {
  return is_plain_float(facts) && facts.shape.size() >= 2;
}

inline std::vector<bool> silent_among(const at::Tensor& sounding) {
  std::vector<bool> silent;
  for (int64_t i = 0; i < sounding.numel(); ++i) silent.push_back(first_element(sounding)[i] == 0);
  return silent;
}

/// What a Watch wants besides.
struct WatchedExtras {
  bool histogram = false;
  bool units = false;
  std::optional<int64_t> unit_dim = std::nullopt;
};

/// Empty for what must be read at once.
inline std::optional<LayerReading> read_later(const at::Tensor& given,
                                              const WatchedExtras& extras) {
  if (given.is_cpu()) return std::nullopt;
  return inspect(given, kFactsOnly, [&](Subject& subject) -> std::optional<LayerReading> {
    const at::Tensor t = subject.tensor;
    const Facts& facts = subject.facts;
    if (facts.state != State::Readable || facts.kind != Kind::Dense || is_python_subclass(t) ||
        !has_real_storage(t))
      return std::nullopt;
    std::shared_ptr<OnDevice> later;
    Facts failure;
    const bool has_started = attempt(failure, [&] {
      const bool is_small = is_copied_when_opened(subject);
      if (!is_small && (t.is_complex() || !strided_source(t).is_one_part() ||
                        (extras.histogram && !OneRoundReduction::can_count(t))))
        return;
      later = std::make_shared<OnDevice>(OnDevice{current_stream_of(t.device())});
      later->results =
          is_small ? Tensors{t.clone()} : later->reduction.emplace(t, extras.histogram).rows();
      if (extras.units && has_units(facts))
        later->sounding = sounding_units(t, unit_dim_of(t, extras.unit_dim));
    });
    if (!has_started || !later) return std::nullopt;
    LayerReading reading{{}, {}, std::move(later)};
    put_metadata(reading.summary, std::move(subject), options_in_operator({}, extras.histogram));
    return reading;
  });
}

inline LayerReading read_for_a_layer(const at::Tensor& given, const Options& printing,
                                     const WatchedExtras& extras) {
  if (std::optional<LayerReading> later = read_later(given, extras)) return std::move(*later);
  LayerReading reading{summary_in_operator(given, printing, extras.histogram)};
  if (!extras.units || !reading.summary.stats) return reading;
  inspect(given, kFactsOnly, [&](Subject& subject) {
    if (!has_units(subject.facts)) return;
    attempt(subject.facts, [&] {
      const at::Tensor t = strided_tensor(subject);
      const int64_t dim = unit_dim_of(t, extras.unit_dim);
      const bool may_have_one = reading.summary.stats->zeros >= t.numel() / t.size(dim);
      reading.silent_units = may_have_one ? silent_among(sounding_units(t, dim).cpu())
                                          : std::vector<bool>(static_cast<size_t>(t.size(dim)));
    });
  });
  return reading;
}

/// `fetched` has the results, and then the sounding units if there are any.
inline void finish_reading(LayerReading& reading, const std::vector<Readback::Ticket>& fetched) {
  const auto later =
      std::static_pointer_cast<const OnDevice>(std::exchange(reading.on_device, nullptr));
  Summary& summary = reading.summary;
  Facts failure;
  const bool has_arrived = attempt(failure, [&] {
    Tensors results;
    for (size_t i = 0; i < later->results.size(); ++i) results.push_back(fetched[i].get());
    if (later->sounding.defined()) reading.silent_units = silent_among(fetched.back().get());
    if (later->reduction) {
      summary.stats = later->reduction->stats(results);
      summary.reducer = "aten";
      summary.reducer_reason = "the tracer does not wait for the device";
    } else if (Subject copy = open_part(results[0], kValues); copy.source) {
      put_contents(summary, copy, summary.options);
      summary.reducer_reason = "few enough stored elements to copy";
    } else {
      cannot_read(copy.facts.reason);
    }
  });
  if (has_arrived) return;
  summary.state = failure.state;
  summary.reason = failure.reason;
}

/// Waits once for each device, and for each other stream that has run an operator.
inline void fetch_readings(std::vector<LayerCall>& calls) {
  std::vector<LayerReading*> readings;
  for (LayerCall& call : calls) {
    for (LayerOutput& output : call.outputs) {
      if (output.value.on_device) readings.push_back(&output.value);
      if (output.grad && output.grad->on_device) readings.push_back(&*output.grad);
    }
  }
  if (readings.empty()) return;
  unobserved([&] {
    Readback readback;
    std::vector<c10::Stream> streams;
    std::vector<std::vector<Readback::Ticket>> tickets(readings.size());
    for (size_t i = 0; i < readings.size(); ++i) {
      const auto& later = *static_cast<const OnDevice*>(readings[i]->on_device.get());
      if (std::count(streams.begin(), streams.end(), later.stream) == 0) {
        // A device that has failed says so again when the results are copied.
        Facts failure;
        attempt(failure, [&] {
          if (later.stream != current_stream_of(later.stream.device())) later.stream.synchronize();
        });
        streams.push_back(later.stream);
      }
      for (const at::Tensor& result : later.results) tickets[i].push_back(readback.request(result));
      if (later.sounding.defined()) tickets[i].push_back(readback.request(later.sounding));
    }
    readback.fetch();
    for (size_t i = 0; i < readings.size(); ++i) finish_reading(*readings[i], tickets[i]);
  });
}

LOVELY_END_DETAIL
