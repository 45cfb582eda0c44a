// Finds the line that holds the memory.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>

#include "lovely/detail/config.hpp"
#include "lovely/detail/walk/walk.hpp"
#include "lovely/summarize.hpp"
#include "lovely/types/memory.hpp"

namespace lovely {

class MemoryTracer;

namespace detail {
struct MemoryState;

/// A report at exit would find all freed. These give one of the last step that was sampled.
LOVELY_API void keep_last_step(MemoryTracer& tracer);
LOVELY_API MemoryReport report_of_last_step(const MemoryTracer& tracer);
}  // namespace detail

/// While alive, follows the storage of every tensor that an operator makes, on all threads and
/// devices.
///
///     lovely::MemoryTracer tracer(model);
///     for (auto& batch : *loader) {
///       train_step(batch);
///       tracer.mark();
///     }
///     std::cout << tracer.report() << '\n';
///
/// It reads no values, keeps no tensor alive and changes nothing. Its functions are safe on any
/// thread.
class MemoryTracer {
 public:
  /// Without a model, sites have lines but no modules.
  MemoryTracer() : MemoryTracer(nullptr, detail::unknown_model()) {}

  /// `model` is a module, a TorchScript module, or any nested value with the weights under their
  /// names. Throws c10::Error if it is null.
  template <class Model>
  explicit MemoryTracer(const Model& model)
      : MemoryTracer(
            nullptr,
            detail::Walker("MemoryTracer", detail::Wants::Modules).contents_of_argument(model)) {}

  LOVELY_API ~MemoryTracer();
  MemoryTracer(const MemoryTracer&) = delete;
  MemoryTracer& operator=(const MemoryTracer&) = delete;

  /// Ends a step. If this is never called, a step ends when the first layer runs again.
  LOVELY_API void mark();

  /// What is alive now, and the verdict on the steps so far.
  [[nodiscard]] LOVELY_API MemoryReport report() const;

  /// Writes what is alive now, with its stacks, for PyTorch's memory viewer. Throws c10::Error if
  /// the file cannot be written.
  LOVELY_API void save_snapshot(const std::filesystem::path& path) const;

 private:
  friend MemoryReport detail::report_of_last_step(const MemoryTracer& tracer);
  friend void detail::keep_last_step(MemoryTracer& tracer);

  /// The first argument keeps this apart from the template.
  LOVELY_API MemoryTracer(std::nullptr_t, const detail::Contents& model);

  std::shared_ptr<detail::MemoryState> state_;
};

}  // namespace lovely

#if LOVELY_DEFINITIONS
#include "lovely/detail/memory/memory-inl.hpp"
#endif
