// Shows what each layer of a model computes, with no change to the model.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/walk/walk.hpp"
#include "lovely/summarize.hpp"
#include "lovely/types/layers.hpp"

namespace lovely {

class Watch;

namespace detail {
struct LayerState;
}

/// While alive, follows the passes of a model: each layer's output, and the gradient that reaches
/// it.
///
///     lovely::LayerTracer tracer(model);
///     model->forward(x).sum().backward();
///     std::cout << tracer.report() << '\n';
///
/// It reads each output once, and holds no tensor. To see where an operator threw, make the tracer
/// outside the `try` block.
class LayerTracer {
 public:
  /// Without a model there are no names, and each operator that takes a parameter is a layer.
  LayerTracer() : LayerTracer(LayerOptions()) {}
  /// The same under `options`.
  explicit LayerTracer(LayerOptions options) : LayerTracer(options, detail::unknown_model()) {}

  /// `model` is a module, a TorchScript module, or any nested value with the weights under their
  /// names. Throws c10::Error if it is null.
  template <class Model>
  explicit LayerTracer(const Model& model, LayerOptions options = {})
      : LayerTracer(
            options,
            detail::Walker("LayerTracer", detail::Wants::Modules).contents_of_argument(model)) {}

  LOVELY_API ~LayerTracer();
  LayerTracer(const LayerTracer&) = delete;
  LayerTracer& operator=(const LayerTracer&) = delete;

  /// The latest pass. Safe on any thread.
  [[nodiscard]] LOVELY_API LayerReport report() const;

  /// Forgets the passes so far.
  LOVELY_API void reset();

 private:
  friend class Watch;

  LOVELY_API LayerTracer(LayerOptions options, const detail::Contents& model);

  /// The latest pass without its source lines, which it then forgets. From now on it looks for
  /// silent units along `unit_dim`.
  LOVELY_API LayerReport take_step(std::optional<int64_t> unit_dim) const;

  std::shared_ptr<detail::LayerState> state_;
};

}  // namespace lovely

#if LOVELY_DEFINITIONS
#include "lovely/detail/layers/layers-inl.hpp"
#endif
