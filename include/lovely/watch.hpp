// Watches the tensors of a training run over its steps.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <iosfwd>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <typeinfo>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/fmt_support.hpp"
#include "lovely/detail/walk/walk.hpp"
#include "lovely/summarize.hpp"
#include "lovely/types/layers.hpp"
#include "lovely/types/watch.hpp"

namespace lovely {

/// Settings of a Watch.
struct WatchOptions {
  /// A folder for a TensorBoard event file; empty for none.
  std::string tensorboard = {};
  /// A file to which JSON Lines are appended; empty for none. The run goes on from its history.
  std::string json = {};
  /// A tensor is looked at only at steps that are a multiple of this, or after as many steps
  /// without a look. A scalar always is.
  int64_t interval = 1;
  /// How many looks it takes to say that a parameter gets no gradient. Vanishing takes half as
  /// many, and never changing twice as many.
  int64_t patience = 10;
  /// The dimension of an activation's units. Unset: 1 with four or more dimensions, else the last.
  std::optional<int64_t> unit_dim = std::nullopt;
  /// Shows the size of each parameter's change over its own. It holds a copy of each parameter.
  bool update_ratio = false;
  /// Shows the share of values that would underflow or overflow in float16 or a float8 type.
  std::optional<c10::ScalarType> low_precision = std::nullopt;
  /// Called for each event, from `add` and on its thread. It may use the Watch, or throw.
  std::function<void(const WatchEvent&)> on_event = nullptr;
  /// The size of the view, from 40 by 10. Unset: the terminal's, or else 100 by 200.
  std::optional<int> width = std::nullopt;
  std::optional<int> height = std::nullopt;
  /// The name of the scalar that is the loss. Empty: a scalar with a graph, or with "loss" in its
  /// name.
  std::string loss = {};
};

class LayerTracer;
class Watch;

namespace detail {

/// The work of a Watch, which files that are built with different flags can share.
class Watcher {
 public:
  virtual ~Watcher() = default;
  /// Whether the tensors of that call get a look. If so, that counts as their last.
  virtual bool is_due(int64_t step, const std::string& call) = 0;
  virtual void add(int64_t step, const std::string& name, Contents contents, bool is_due,
                   std::optional<int64_t> unit_dim) = 0;
  virtual void add(int64_t step, const LayerReport& layers) = 0;
  virtual std::optional<int64_t> unit_dim() const = 0;
  virtual std::vector<WatchEvent> events() const = 0;
  /// Fitted to the stream, unless that is null.
  virtual std::string text(const std::ostream* stream) const = 0;
  virtual std::string json() const = 0;
};

inline const Watcher& watcher_of(const Watch& watch);

}  // namespace detail

/// Keeps a bounded history of the tensors that it is given, and says what went wrong first.
///
///     lovely::Watch watch({.tensorboard = "runs/a"});
///     watch.add(step, model);  // After backward(), so that it has the gradients.
///     watch.add(step, "loss", loss);
///     std::cout << watch << '\n';
///
/// It holds no tensor and changes nothing. All its functions are safe on any thread.
class Watch {
 public:
  /// Throws c10::Error if an option is out of range, or a log cannot be opened.
  LOVELY_API explicit Watch(WatchOptions options = {});

  /// Looks at a tensor, a number, a module, an optimizer or a nest of them. Tensors inside are
  /// named by their paths under `name`. It waits at most three times for each device, and has
  /// written to the logs when it returns. Throws c10::Error if `step` is negative.
  template <class T>
  void add(int64_t step, const std::string& name, const T& value) {
    const bool is_due = watcher_->is_due(step, name);
    if (is_due || !detail::kIsModule<T>)
      watcher_->add(step, name,
                    detail::Walker("Watch::add", detail::Wants::Numbers).contents_of(value), is_due,
                    std::nullopt);
  }

  /// The same for a module's parameters, their gradients and its buffers, under their own names.
  /// Given a LayerTracer, it takes the activations of the latest pass and their gradients, under
  /// the names of the rows, and the tracer starts the next step.
  template <class Module>
  void add(int64_t step, const Module& module) {
    const bool is_due = watcher_->is_due(step, typeid(Module).name());
    if constexpr (std::is_same_v<Module, LayerTracer>) {
      const LayerReport layers = module.take_step(watcher_->unit_dim());
      if (is_due) watcher_->add(step, layers);
    } else if (is_due || !detail::kIsModule<Module>) {
      watcher_->add(
          step, "",
          detail::Walker("Watch::add", detail::Wants::Numbers).contents_of_argument(module), is_due,
          std::nullopt);
    }
  }

  /// The same for an activation whose units lie along `unit_dim`. Throws c10::Error if it has no
  /// such dimension.
  LOVELY_API void add(int64_t step, const std::string& name, const at::Tensor& activation,
                      int64_t unit_dim);

  /// All events so far, by the steps at which they began.
  [[nodiscard]] std::vector<WatchEvent> events() const { return watcher_->events(); }

 private:
  friend const detail::Watcher& detail::watcher_of(const Watch& watch);

  std::unique_ptr<detail::Watcher> watcher_;
};

inline const detail::Watcher& detail::watcher_of(const Watch& watch) { return *watch.watcher_; }

/// The view: the events, a chart for each scalar, and a row for each tensor.
[[nodiscard]] LOVELY_API std::string to_string(const Watch& watch);

/// One strict JSON object, with the events and the history of each row.
[[nodiscard]] LOVELY_API std::string to_json(const Watch& watch);

/// Writes the view, fitted to the terminal and coloured as a summary is.
LOVELY_API std::ostream& operator<<(std::ostream& stream, const Watch& watch);

}  // namespace lovely

LOVELY_FORMAT_AS_STRING(lovely::Watch)

#if LOVELY_DEFINITIONS
#include "lovely/detail/watch/watch-inl.hpp"
#endif
