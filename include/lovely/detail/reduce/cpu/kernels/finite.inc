// Tests floats of two bytes or more for NaN and Inf, which have every bit of the exponent set.

/// `exponents` has those bits of as many elements as fill eight bytes. They lie in one halfword.
LOVELY_KERNEL LOVELY_TARGET bool are_finite(const char* data, size_t bytes, uint64_t exponents) {
  constexpr size_t kStep = sizeof(Vec<int16_t>);
  const auto mask = Vec<int16_t>(splat(exponents));
  const auto all_set = static_cast<int16_t>(exponents >> 48U);
  Vec<int16_t> highest[2] = {};
  size_t done = 0;
  for (; done + 4 * kStep <= bytes; done += 4 * kStep) {
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; ++i) {
      const Vec<int16_t> x = load_vector<Vec<int16_t>>(data + done + i * kStep) & mask;
      highest[i % 2] = x > highest[i % 2] ? x : highest[i % 2];
    }
  }
  const auto is_bad = Vec<uint64_t>((highest[0] == all_set) | (highest[1] == all_set));
  uint64_t bad = 0;
  for (size_t lane = 0; lane < kLanes<uint64_t>; ++lane) bad |= is_bad[lane];
  // Adding 1 to an exponent whose bits are all set carries into the sign.
  const uint64_t ones = exponents & ~(exponents << 1U);
  constexpr uint64_t kSigns = 0x8000800080008000;
  for (; done + 8 <= bytes; done += 8)
    bad |= ((load<uint64_t>(data + done) & exponents) + ones) & kSigns;
  for (; done < bytes; done += 2)
    bad |= (load<uint16_t>(data + done) & exponents >> (done % 8 * 8) & 0xffffU) == exponents >> 48U
               ? 1U
               : 0U;
  return bad == 0;
}
