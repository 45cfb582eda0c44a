// Feeds arbitrary bytes to the readers. A file may be refused, but must not crash one, nor give a
// tensor that reaches outside its memory.
#include <cstdint>
#include <cstdlib>

#include "lovely/load.hpp"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  namespace detail = lovely::detail;
  const detail::Bytes bytes = detail::bytes_of({data, data + size});
  const detail::QuietScope quiet;
  lovely::TensorFile file;
  try {
    // The seed of a distributed checkpoint has its shard after its pickle.
    const auto shard = [&](const std::string& /*name*/) {
      const size_t start = bytes.text().find("PK\x03\x04");
      return bytes.from(std::min(start, size));
    };
    file = detail::is_distributed_metadata(bytes) ? detail::DistributedReader(bytes, shard).read()
                                                  : detail::read_any_file(bytes, "/dev/null");
  } catch (const std::runtime_error&) {
    return 0;
  } catch (const c10::Error&) {
    return 0;
  }
  detail::FileAccess::for_each_without_reading(
      file, [&](const std::string& name, const at::Tensor& unread) {
        const auto is_unreadable = [](const detail::Subject& subject) {
          return subject.facts.state == detail::State::Unreadable;
        };
        try {
          // This copy is gathered from the file, where `at` reads the whole storage.
          if (unread.numel() < 4096) (void)file.read(name);
          const at::Tensor t = file.at(name);
          if (detail::inspect(t, detail::kFactsOnly, is_unreadable)) std::abort();
        } catch (const c10::Error&) {
          return;
        }
      });
  return to_json(file).empty() ? 1 : 0;
}
