// Bytes that are read when they are needed, and checked access to them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "lovely/detail/config.hpp"
#include "lovely/detail/file_formats/limits.hpp"
#include "lovely/detail/numeric/float_bits.hpp"

LOVELY_BEGIN_DETAIL

/// A file, a member of an archive, or a string. Any thread may read it.
class Input {
 public:
  virtual ~Input() = default;

  /// The range lies inside it. Throws unless the bytes are those that were there at the opening,
  /// and match any checksum.
  virtual void read(uint64_t offset, char* to, size_t count) const = 0;

  /// For a header: the same, but without reading all the rest to verify a checksum.
  virtual void peek(uint64_t offset, char* to, size_t count) const { read(offset, to, count); }
};

/// A span of an Input, which it keeps open.
struct Bytes {
  std::shared_ptr<const Input> input;
  uint64_t offset = 0;
  uint64_t size = 0;

  /// `what` names the part in the message, if it is not all there.
  Bytes slice(uint64_t start, uint64_t count, const char* what) const {
    if (start > size || count > size - start) {
      refuse("it is cut short or damaged: " + std::string(what) + " needs " +
             std::to_string(count) + " bytes at " + std::to_string(start) + ", of " +
             std::to_string(size));
    }
    return {input, offset + start, count};
  }
  Bytes from(uint64_t start) const {
    return slice(start, start <= size ? size - start : 0, "the rest");
  }

  void copy_to(char* to) const {
    if (size > 0) input->read(offset, to, size);
  }
  std::string text() const {
    std::string all(size, '\0');
    copy_to(all.data());
    return all;
  }

  /// The first `most` bytes, or all that there are.
  std::string peek(uint64_t most) const {
    std::string start(std::min(most, size), '\0');
    if (!start.empty()) input->peek(offset, start.data(), start.size());
    return start;
  }
  bool starts_with(std::string_view start) const { return peek(start.size()) == start; }

  template <class T>
  T number_at(uint64_t start, const char* what) const {
    return load<T>(slice(start, sizeof(T), what).peek(sizeof(T)).data());
  }
};

inline Bytes bytes_of(std::string text) {
  class Text final : public Input {
   public:
    explicit Text(std::string all) : all_(std::move(all)) {}
    void read(uint64_t offset, char* to, size_t count) const override {
      all_.copy(to, count, offset);
    }

   private:
    std::string all_;
  };
  const size_t size = text.size();
  return {std::make_shared<Text>(std::move(text)), 0, size};
}

LOVELY_END_DETAIL
