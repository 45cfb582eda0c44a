// Finds the operator that made the first NaN.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

#include "lovely/detail/config.hpp"
#include "lovely/detail/walk/walk.hpp"
#include "lovely/summarize.hpp"
#include "lovely/types/trace.hpp"

namespace lovely {

namespace detail {

struct TraceState;

/// Not a bool either, or `NanTracer({true})` could mean a copy of a tracer of the model `true`.
template <class T>
inline constexpr bool kCanBeModel =
    !std::is_convertible_v<const T&, TraceOptions> &&
    (std::is_pointer_v<T> || !std::is_convertible_v<const T&, bool>);

}  // namespace detail

/// While alive, watches the operators of every thread, forward and backward, for the first that
/// turns clean inputs into NaN.
///
///     lovely::NanTracer tracer;
///     train_step();
///     if (auto finding = tracer.first()) std::cerr << *finding << '\n';
///
/// It reads each floating-point output once, and so waits for its device. After a finding it does
/// nothing more.
class NanTracer {
 public:
  /// Throws c10::Error if `history` is negative.
  LOVELY_API explicit NanTracer(TraceOptions options = {});

  /// The same, and a finding names its module, and the tensors of `model` and gradients that take
  /// part. That is a module, an optimizer or a nest of them, whose tensors the tracer then holds.
  template <class Model, class = std::enable_if_t<detail::kCanBeModel<Model>>>
  explicit NanTracer(const Model& model, TraceOptions options = {})
      : NanTracer(std::move(options),
                  detail::Walker("NanTracer", detail::Wants::Modules).contents_of_argument(model)) {
  }

  LOVELY_API ~NanTracer();
  NanTracer(const NanTracer&) = delete;
  NanTracer& operator=(const NanTracer&) = delete;

  /// The finding, if there is one yet. It first reads the tensors that this thread has made and no
  /// operator has taken, which a kernel of your own may have written. Safe on any thread.
  [[nodiscard]] LOVELY_API std::optional<NanFinding> first() const;

  /// How many outputs could not be read since the start or `reset`, as during a graph capture. If
  /// there are any, no finding does not mean no NaN. The first also gives a warning.
  [[nodiscard]] LOVELY_API int64_t unread_outputs() const;

  /// Throws c10::Error, with the report, if there is a finding, or if an output could not be read.
  LOVELY_API void check() const;

  /// Forgets the finding, and watches again.
  LOVELY_API void reset();

  /// Exempts this thread's operators until the end of the scope, and their backward nodes too.
  class Exempt {
   public:
    [[nodiscard]] LOVELY_API Exempt();
    LOVELY_API ~Exempt();
    Exempt(const Exempt&) = delete;
    Exempt& operator=(const Exempt&) = delete;
  };

 private:
  LOVELY_API NanTracer(TraceOptions options, std::optional<detail::Contents> model);

  std::shared_ptr<detail::TraceState> state_;
};

}  // namespace lovely

#if LOVELY_DEFINITIONS
#include "lovely/detail/trace/trace-inl.hpp"
#endif
