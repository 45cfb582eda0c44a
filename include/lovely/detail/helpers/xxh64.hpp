// XXH64 with seed 0, as a stream, from Yann Collet's specification. Includes no LibTorch header.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "lovely/detail/config.hpp"
#include "lovely/detail/numeric/float_bits.hpp"

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "lovely needs a little-endian machine");

LOVELY_BEGIN_DETAIL

class Xxh64 {
 public:
  void add(const char* bytes, size_t count) {
    const size_t waiting = length_ % kStripe;
    length_ += count;
    if (waiting > 0) {
      const size_t taken = std::min(count, kStripe - waiting);
      std::memcpy(&partial_[waiting], bytes, taken);
      if (waiting + taken < kStripe) return;
      add_stripes(lanes_.data(), partial_.data(), 1);
      bytes += taken;
      count -= taken;
    }
    add_stripes(lanes_.data(), bytes, count / kStripe);
    std::copy_n(bytes + count - count % kStripe, count % kStripe, partial_.data());
  }

  void add(uint64_t word) { add(reinterpret_cast<const char*>(&word), sizeof word); }

  uint64_t digest() const {
    uint64_t hash = kPrime5;
    if (length_ >= kStripe) {
      hash = rotate(lanes_[0], 1) + rotate(lanes_[1], 7) + rotate(lanes_[2], 12) +
             rotate(lanes_[3], 18);
      for (const uint64_t lane : lanes_) hash = (hash ^ mix(0, lane)) * kPrime1 + kPrime4;
    }
    hash += length_;
    const char* rest = partial_.data();
    const char* end = rest + length_ % kStripe;
    for (; end - rest >= 8; rest += 8) {
      hash = rotate(hash ^ mix(0, load<uint64_t>(rest)), 27) * kPrime1 + kPrime4;
    }
    for (; end - rest >= 4; rest += 4) {
      hash = rotate(hash ^ load<uint32_t>(rest) * kPrime1, 23) * kPrime2 + kPrime3;
    }
    for (; rest < end; ++rest) hash = rotate(hash ^ load<uint8_t>(rest) * kPrime5, 11) * kPrime1;
    hash = (hash ^ hash >> 33U) * kPrime2;
    hash = (hash ^ hash >> 29U) * kPrime3;
    return hash ^ hash >> 32U;
  }

 private:
  static constexpr size_t kStripe = 32;
  static constexpr uint64_t kPrime1 = 0x9E3779B185EBCA87;
  static constexpr uint64_t kPrime2 = 0xC2B2AE3D27D4EB4F;
  static constexpr uint64_t kPrime3 = 0x165667B19E3779F9;
  static constexpr uint64_t kPrime4 = 0x85EBCA77C2B2AE63;
  static constexpr uint64_t kPrime5 = 0x27D4EB2F165667C5;

  LOVELY_LEAF static uint64_t rotate(uint64_t x, unsigned bits) {
    return x << bits | x >> (64 - bits);
  }

  LOVELY_LEAF static uint64_t mix(uint64_t lane, uint64_t input) {
    uint64_t mixed = rotate(lane + input * kPrime2, 31) * kPrime1;
    asm("" : "+r"(mixed));  // Keeps the lanes out of vectors, which multiply 64 bits slowly.
    return mixed;
  }

  LOVELY_KERNEL static void add_stripes(uint64_t* lanes, const char* bytes, size_t count) {
    uint64_t a = lanes[0];
    uint64_t b = lanes[1];
    uint64_t c = lanes[2];
    uint64_t d = lanes[3];
    for (; count > 0; --count, bytes += kStripe) {
      a = mix(a, load<uint64_t>(bytes));
      b = mix(b, load<uint64_t>(bytes + 8));
      c = mix(c, load<uint64_t>(bytes + 16));
      d = mix(d, load<uint64_t>(bytes + 24));
    }
    lanes[0] = a;
    lanes[1] = b;
    lanes[2] = c;
    lanes[3] = d;
  }

  std::array<uint64_t, 4> lanes_{kPrime1 + kPrime2, kPrime2, 0, 0 - kPrime1};
  std::array<char, kStripe> partial_{};
  uint64_t length_ = 0;
};

LOVELY_END_DETAIL
