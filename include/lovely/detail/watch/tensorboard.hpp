// TensorBoard's event files. LibTorch carries a protobuf library that a second one would clash
// with, so the few fields that scalars and histograms need are encoded here.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/text.hpp"
#include "lovely/detail/numeric/float_bits.hpp"
#include "lovely/detail/watch/event_kinds.hpp"
#include "lovely/detail/watch/reading.hpp"
#include "lovely/types/watch.hpp"

LOVELY_BEGIN_DETAIL

/// The format is little-endian, as every platform of LibTorch that lovely supports is.
template <class T>
std::string raw_bytes_of(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof(T)};
}

/// A protobuf message. Each function takes the number of its field.
class Message {
 public:
  Message& integer(uint64_t field, uint64_t value) { return varint(field << 3U).varint(value); }
  Message& real(uint64_t field, double value) {
    return varint(field << 3U | 1U).append(raw_bytes_of(value));
  }
  Message& single(uint64_t field, float value) {
    return varint(field << 3U | 5U).append(raw_bytes_of(value));
  }
  Message& text(uint64_t field, std::string_view bytes) {
    return varint(field << 3U | 2U).varint(bytes.size()).append(bytes);
  }

  template <class T>
  Message& reals(uint64_t field, const std::vector<T>& values) {
    const std::vector<double> doubles(values.begin(), values.end());
    return text(field,
                {reinterpret_cast<const char*>(doubles.data()), doubles.size() * sizeof(double)});
  }

  /// Starts again, in the same memory.
  Message& clear() {
    bytes_.clear();
    return *this;
  }

  const std::string& bytes() const { return bytes_; }

 private:
  Message& varint(uint64_t value) {
    for (; value >= 0x80; value >>= 7U) bytes_ += static_cast<char>(value | 0x80U);
    bytes_ += static_cast<char>(value);
    return *this;
  }
  Message& append(std::string_view bytes) {
    bytes_ += bytes;
    return *this;
  }

  std::string bytes_;
};

/// CRC-32C, turned and shifted as the format asks.
inline uint32_t masked_checksum(std::string_view bytes) {
  // The table with the number n is for a byte that n others follow, so eight are taken at once.
  static constexpr auto kTables = [] {
    std::array<std::array<uint32_t, 256>, 8> tables{};
    for (uint32_t byte = 0; byte < 256; ++byte) {
      uint32_t sum = byte;
      for (auto& table : tables) {
        for (int bit = 0; bit < 8; ++bit) sum = sum >> 1U ^ (sum & 1U) * 0x82f63b78U;
        table[byte] = sum;
      }
    }
    return tables;
  }();
  uint32_t sum = UINT32_MAX;
  for (; bytes.size() >= 8; bytes.remove_prefix(8)) {
    const uint64_t word = load<uint64_t>(bytes.data()) ^ std::exchange(sum, 0);
#pragma GCC unroll 8
    for (size_t i = 0; i < 8; ++i) sum ^= kTables[7 - i][word >> (8 * i) & 0xffU];
  }
  for (const char byte : bytes)
    sum = kTables[0][(sum ^ static_cast<uint8_t>(byte)) & 0xffU] ^ sum >> 8U;
  return (~sum >> 15U | ~sum << 17U) + 0xa282ead8U;
}

inline std::string record_of(const Message& event) {
  const std::string length = raw_bytes_of<uint64_t>(event.bytes().size());
  return length + raw_bytes_of(masked_checksum(length)) + event.bytes() +
         raw_bytes_of(masked_checksum(event.bytes()));
}

/// With this version, TensorBoard drops earlier points only at a `restart_record`.
inline std::string first_record(double time) {
  return record_of(Message().real(1, time).text(3, "brain.Event:2"));
}

/// A SessionLog with the status START: the run goes on from this step, and later points are void.
inline std::string restart_record(double time, int64_t step) {
  return record_of(Message()
                       .real(1, time)
                       .integer(2, static_cast<uint64_t>(step))
                       .text(7, Message().integer(1, 1).bytes()));
}

/// The values of one step.
class TensorBoardSummary {
 public:
  void add(const Reading& reading) {
    // TensorBoard keeps only the last point of a step, which would hide the NaN.
    if (reading.follows_broken) return;
    const std::string name = printable(reading.name, false);
    if (reading.kind == Reading::Kind::Scalar) {
      scalar(name, reading.scalar().as<double>());
    } else {
      add_measure(name + '/', *reading.values, !reading.is_float);
    }
    if (reading.gradient) add_measure(name + "/grad_", *reading.gradient, false);
    scalar(name + "/dead", reading.dead_share());
    scalar(name + "/update_ratio", reading.update);
  }

  /// A tensor of one string, for the plugin "text". That takes Markdown, so the text is indented as
  /// code.
  void add(const WatchEvent& event) {
    constexpr uint64_t kString = 7;
    const Message tensor =
        Message().integer(1, kString).text(2, "").text(8, "    " + to_string(event));
    const Message metadata = Message().text(1, Message().text(1, "text").bytes());
    const std::string tag = fmt::format("events/{}/{}", printable(event.name, false),
                                        kEventKinds[static_cast<size_t>(event.kind)]);
    summary_.text(1,
                  Message().text(1, tag).text(8, tensor.bytes()).text(9, metadata.bytes()).bytes());
  }

  std::string record(double time, int64_t step) const {
    return record_of(
        Message().real(1, time).integer(2, static_cast<uint64_t>(step)).text(5, summary_.bytes()));
  }

 private:
  void scalar(const std::string& tag, std::optional<double> value) {
    if (value)
      summary_.text(1, value_.clear().text(1, tag).single(2, static_cast<float>(*value)).bytes());
  }

  /// TensorBoard spreads a bin's values over its width, so each bin of integers is narrowed to
  /// those that it can hold, with empty bins between.
  static Measure with_whole_edges(const Measure& measure) {
    Measure narrow{measure.stats};
    double low = measure.stats.min->as<double>();
    for (size_t i = 0; i < measure.bins.size(); ++i) {
      const double next = std::ceil(measure.edges[i]);
      if (measure.bins[i] > 0 && !narrow.bins.empty()) {
        narrow.edges.push_back(low);
        narrow.bins.push_back(0);
      }
      if (measure.bins[i] > 0) {
        narrow.edges.push_back(i + 1 == measure.bins.size() ? measure.edges[i]
                                                            : std::max(low, next - 1));
        narrow.bins.push_back(measure.bins[i]);
      }
      low = next;
    }
    return narrow;
  }

  void add_measure(const std::string& prefix, const Measure& measure, bool is_whole) {
    const Stats& stats = measure.stats;
    // TensorBoard marks a NaN on the curve, where the RMS of the finite values would look healthy.
    const std::optional<double> rms = measure.rms();
    scalar(prefix + "rms", has_nan_or_inf(stats) ? not_a_number() : rms);
    scalar(prefix + "zeros", measure.share_of(stats.zeros));
    if (measure.underflows) scalar(prefix + "underflow", measure.share_of(*measure.underflows));
    if (measure.overflows) scalar(prefix + "overflow", measure.share_of(*measure.overflows));
    if (measure.bins.empty()) return;
    const auto count = static_cast<double>(stats.finite);
    Message& histogram = histogram_.clear();
    histogram.real(1, stats.min->as<double>()).real(2, stats.max->as<double>()).real(3, count);
    histogram.real(4, *stats.mean() * count).real(5, *rms * *rms * count);
    const std::optional<Measure> whole =
        is_whole ? std::optional(with_whole_edges(measure)) : std::nullopt;
    const Measure& shown = whole ? *whole : measure;
    histogram.reals(6, shown.edges).reals(7, shown.bins);
    summary_.text(1,
                  value_.clear().text(1, prefix + "histogram").text(5, histogram.bytes()).bytes());
  }

  Message summary_;
  /// These are used again for each value.
  Message value_;
  Message histogram_;
};

LOVELY_END_DETAIL
