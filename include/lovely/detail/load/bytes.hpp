// The bytes of a file, and checked access to them.
#pragma once

#include <c10/core/CPUAllocator.h>
#include <c10/util/ScopeExit.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "lovely/detail/config.hpp"
#include "lovely/detail/files/replace_file.hpp"
#include "lovely/detail/load/limits.hpp"
#include "lovely/detail/numeric/float_bits.hpp"

LOVELY_BEGIN_DETAIL

/// A span of writable memory, which stays valid while any copy of `owner` lives.
struct Bytes {
  std::shared_ptr<void> owner;
  char* data = nullptr;
  size_t size = 0;
  /// That of the file, if these are all its bytes and their MappedFile is still alive.
  int descriptor = -1;

  std::string_view text() const { return {data, size}; }
  bool starts_with(std::string_view start) const { return text().substr(0, start.size()) == start; }

  /// `what` names the part in the message, if it is not all there.
  Bytes slice(uint64_t offset, uint64_t count, const char* what) const {
    if (offset > size || count > size - offset) {
      refuse("it is cut short or damaged: " + std::string(what) + " needs " +
             std::to_string(count) + " bytes at " + std::to_string(offset) + ", of " +
             std::to_string(size));
    }
    return {owner, data + offset, count};
  }
  Bytes from(uint64_t offset) const {
    return slice(offset, offset <= size ? size - offset : 0, "the rest");
  }

  /// Returns how many bytes there were. Touching the mapping would make the pages around them
  /// resident too, which adds up for small reads all over a file.
  size_t read_apart(uint64_t offset, char* to, size_t count) const {
    if (offset > size) return 0;
    if (descriptor < 0) return text().copy(to, count, offset);
    return static_cast<size_t>(
        std::max<ssize_t>(pread(descriptor, to, count, static_cast<off_t>(offset)), 0));
  }

  template <class T>
  T read(uint64_t offset, const char* what) const {
    return load<T>(slice(offset, sizeof(T), what).data);
  }
};

/// Aligned for any dtype.
inline Bytes allocate_bytes(size_t size) {
  const auto memory =
      std::make_shared<c10::DataPtr>(c10::GetDefaultCPUAllocator()->allocate(size + 1));
  return {memory, static_cast<char*>(memory->get()), size};
}

inline Bytes copy_of(std::string_view text) {
  Bytes copy = allocate_bytes(text.size());
  text.copy(copy.data, text.size());
  return copy;
}

/// A private mapping: a write copies its page, and never reaches the file. Slices of the bytes
/// outlive this object, and keep no descriptor open.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path) {
    const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0) throw_errno();
    auto unless_mapped = c10::make_scope_exit([&] { close(descriptor); });
    struct stat status {};
    if (fstat(descriptor, &status) != 0) throw_errno();
    if (!S_ISREG(status.st_mode)) refuse("it is not a regular file");
    const auto size = static_cast<size_t>(status.st_size);
    if (size == 0) refuse("it is empty");
    void* data =
        mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, descriptor, 0);
    if (data == MAP_FAILED) throw_errno();  // NOLINT(performance-no-int-to-ptr)
    bytes_ = {{data, [size](void* mapping) { munmap(mapping, size); }},
              static_cast<char*>(data),
              size,
              descriptor};
    unless_mapped.release();
  }
  ~MappedFile() { close(bytes_.descriptor); }
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  const Bytes& bytes() const { return bytes_; }

 private:
  Bytes bytes_;
};

LOVELY_END_DETAIL
