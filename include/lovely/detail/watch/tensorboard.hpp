// TensorBoard's event files. LibTorch carries a protobuf library that a second one would clash
// with, so the few fields that scalars and histograms need are encoded here.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/text.hpp"
#include "lovely/detail/numeric/float_bits.hpp"
#include "lovely/detail/watch/reading.hpp"

LOVELY_BEGIN_DETAIL

/// The format is little-endian, as every platform of LibTorch that lovely supports is.
template <class T>
std::string bytes_of(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof(T)};
}

/// A protobuf message. Each function takes the number of its field.
class Message {
 public:
  Message& integer(uint64_t field, uint64_t value) { return varint(field << 3U).varint(value); }
  Message& real(uint64_t field, double value) {
    return varint(field << 3U | 1U).append(bytes_of(value));
  }
  Message& single(uint64_t field, float value) {
    return varint(field << 3U | 5U).append(bytes_of(value));
  }
  Message& text(uint64_t field, std::string_view bytes) {
    return varint(field << 3U | 2U).varint(bytes.size()).append(bytes);
  }

  template <class T>
  Message& reals(uint64_t field, const std::vector<T>& values) {
    return text(field,
                join(values, "", [](T value) { return bytes_of(static_cast<double>(value)); }));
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
  static constexpr auto kTable = [] {
    std::array<uint32_t, 256> table{};
    for (uint32_t byte = 0; byte < 256; ++byte) {
      table[byte] = byte;
      for (int bit = 0; bit < 8; ++bit)
        table[byte] = table[byte] >> 1U ^ (table[byte] & 1U) * 0x82f63b78U;
    }
    return table;
  }();
  uint32_t sum = UINT32_MAX;
  for (const char byte : bytes)
    sum = kTable[(sum ^ static_cast<uint8_t>(byte)) & 0xffU] ^ sum >> 8U;
  return (~sum >> 15U | ~sum << 17U) + 0xa282ead8U;
}

inline std::string record_of(const Message& event) {
  const std::string length = bytes_of<uint64_t>(event.bytes().size());
  return length + bytes_of(masked_checksum(length)) + event.bytes() +
         bytes_of(masked_checksum(event.bytes()));
}

/// This version tells TensorBoard to keep the earlier points when a resumed run repeats steps.
inline std::string first_record(double time) {
  return record_of(Message().real(1, time).text(3, "brain.Event:2"));
}

/// The values of one step.
class TensorBoardSummary {
 public:
  void add(const Reading& reading) {
    const std::string name = printable(reading.name, false);
    if (reading.kind == Reading::Kind::Scalar) {
      scalar(name, reading.scalar().as<double>());
    } else {
      add_measure(name + '/', *reading.values);
    }
    if (reading.gradient) add_measure(name + "/grad_", *reading.gradient);
    scalar(name + "/dead", reading.dead_share());
    scalar(name + "/update_ratio", reading.update);
  }

  std::string record(double time, int64_t step) const {
    return record_of(
        Message().real(1, time).integer(2, static_cast<uint64_t>(step)).text(5, summary_.bytes()));
  }

 private:
  void scalar(const std::string& tag, std::optional<double> value) {
    if (value)
      summary_.text(1, Message().text(1, tag).single(2, static_cast<float>(*value)).bytes());
  }

  void add_measure(const std::string& prefix, const Measure& measure) {
    const Stats& stats = measure.stats;
    // TensorBoard marks a NaN on the curve, where the RMS of the finite values would look healthy.
    scalar(prefix + "rms", has_nan_or_inf(stats) ? not_a_number() : measure.rms());
    scalar(prefix + "zeros", measure.share_of(stats.zeros));
    if (measure.underflows) scalar(prefix + "underflow", measure.share_of(*measure.underflows));
    if (measure.overflows) scalar(prefix + "overflow", measure.share_of(*measure.overflows));
    if (measure.bins.empty()) return;
    const auto count = static_cast<double>(stats.finite);
    Message histogram;
    histogram.real(1, stats.min->as<double>()).real(2, stats.max->as<double>()).real(3, count);
    histogram.real(4, *stats.mean() * count).real(5, *measure.rms() * *measure.rms() * count);
    histogram.reals(6, measure.edges).reals(7, measure.bins);
    summary_.text(1, Message().text(1, prefix + "histogram").text(5, histogram.bytes()).bytes());
  }

  Message summary_;
};

LOVELY_END_DETAIL
