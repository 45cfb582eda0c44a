// Finds the mistakes in a training loop that leave the numbers finite.
#pragma once

#include <memory>

#include "lovely/detail/config.hpp"
#include "lovely/detail/walk/walk.hpp"
#include "lovely/summarize.hpp"
#include "lovely/types/audit.hpp"

namespace lovely {

namespace detail {
struct AuditState;
}

/// While alive, follows the first few steps of a training loop, which needs no change.
///
///     lovely::Audit audit(model, optimizer);
///     for (auto& batch : *loader) train_step(batch);
///     std::cout << audit.report() << '\n';
///
/// It reads no values, holds no tensor and changes nothing.
class Audit {
 public:
  /// Each argument may also be several, as in `std::tie(generator, critic)`. A module that is not
  /// held by a shared pointer must outlive the training. Throws c10::Error if an argument is null,
  /// or an option is out of range.
  template <class Models, class Optimizers>
  Audit(const Models& models, const Optimizers& optimizers, const AuditOptions& options = {})
      : Audit(options, detail::Walker("Audit", detail::Wants::Modules).contents_of_argument(models),
              detail::Walker("Audit", detail::Wants::Values).contents_of_argument(optimizers)) {}

  LOVELY_API ~Audit();
  Audit(const Audit&) = delete;
  Audit& operator=(const Audit&) = delete;

  /// The verdict on the steps so far. Safe on any thread.
  [[nodiscard]] LOVELY_API AuditReport report() const;

 private:
  LOVELY_API Audit(const AuditOptions& options, const detail::Contents& models,
                   const detail::Contents& optimizers);

  std::shared_ptr<detail::AuditState> state_;
};

}  // namespace lovely

#if LOVELY_DEFINITIONS
#include "lovely/detail/audit/audit-inl.hpp"
#endif
