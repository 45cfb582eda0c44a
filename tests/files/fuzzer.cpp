// Feeds arbitrary bytes to the readers. A file may be refused, but must not crash one, nor give a
// tensor that reaches outside its memory.
#include <cstdint>
#include <cstdlib>

#include "lovely/load.hpp"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  namespace detail = lovely::detail;
  // Its memory ends where the input does, so that a read past it is seen.
  const auto copy = std::make_shared<std::vector<char>>(data, data + size);
  const detail::Bytes bytes{copy, copy->data(), size};
  const detail::QuietScope quiet;
  lovely::TensorFile file;
  try {
    file = detail::is_json(bytes) ? detail::read_index(bytes, "/dev/null")
                                  : detail::read_tensor_file(bytes);
  } catch (const std::runtime_error&) {
    return 0;
  } catch (const c10::Error&) {
    return 0;
  }
  for (const auto& entry : file) {
    const auto is_unreadable = [](const detail::Subject& subject) {
      return subject.facts.state == detail::State::Unreadable;
    };
    if (detail::inspect(entry.second, detail::kFactsOnly, is_unreadable)) std::abort();
  }
  return to_json(file).empty() ? 1 : 0;
}
