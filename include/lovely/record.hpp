// Records a C++ run, as the reference for another.
#pragma once

#include <filesystem>
#include <memory>

#include "lovely/detail/config.hpp"
#include "lovely/detail/walk/walk.hpp"

namespace lovely {

namespace detail {
struct RecorderState;
}

/// While alive, keeps a copy of each module's output, of the parameters' gradients and updates, and
/// a hash of what each operator gives. The model needs no change.
///
///     lovely::Recorder recorder(model);
///     auto result = model->forward(x);
///     recorder.save("reference.safetensors", result);
///
/// A DivergenceTracer checks a later run against the file. The copies stay in the host's memory,
/// and TF32 is switched off meanwhile.
class Recorder {
 public:
  /// `model` is a module, a TorchScript module, or any nested value with the weights under their
  /// names. Throws c10::Error if it is null.
  template <class Model>
  explicit Recorder(const Model& model)
      : Recorder(detail::Walker("Recorder", detail::Wants::Modules).contents_of_argument(model),
                 0) {}

  LOVELY_API ~Recorder();
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;

  /// Writes all that has run so far. Throws c10::Error if the model has not run, or as `save` does.
  void save(const std::filesystem::path& path) const { save_with(path, nullptr); }

  /// The same with what the run has returned, a tensor or a nested value, for `report(result)`.
  template <class Result>
  void save(const std::filesystem::path& path, const Result& result) const {
    const detail::Contents contents =
        detail::Walker("Recorder::save", detail::Wants::Values).contents_of(result);
    save_with(path, &contents);
  }

 private:
  LOVELY_API Recorder(const detail::Contents& model, int walked);
  LOVELY_API void save_with(const std::filesystem::path& path,
                            const detail::Contents* result) const;

  std::shared_ptr<detail::RecorderState> state_;
};

}  // namespace lovely

#if LOVELY_DEFINITIONS
#include "lovely/detail/divergence/recorder-inl.hpp"
#endif
