// Looks at the tensors of one call together, so that they share the waits for their devices.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/line.hpp"
#include "lovely/detail/inspect/batch.hpp"
#include "lovely/detail/inspect/inspect.hpp"
#include "lovely/detail/inspect/units.hpp"
#include "lovely/detail/walk/contents.hpp"
#include "lovely/detail/watch/measure.hpp"
#include "lovely/detail/watch/reading.hpp"

LOVELY_BEGIN_DETAIL

struct LookOptions {
  MeasureOptions wants;
  std::optional<int64_t> unit_dim;
  bool update_ratio;
  Options reducing;
};

/// One tensor of a call. Use it inside `inspect_all`, and do not move it once it has started.
class Look {
 public:
  /// `copy` is the parameter as it was at the last look, if that is kept. It is brought up to date.
  Look(const NamedTensor& named, Subject& subject, at::Tensor& copy)
      : subject_(subject), copy_(copy) {
    const Facts& facts = subject.facts;
    const Summary::Grad grad = subject.autograd.state;
    reading_.name = named.name;
    reading_.requires_gradient = grad == Summary::Grad::None || grad == Summary::Grad::Present;
    reading_.is_float = facts.dtype != nullptr && is_floating(facts.dtype->value_encoding().scalar);
    reading_.is_narrow = reading_.is_float && facts.element_size <= 2;
    reading_.is_matrix = facts.shape.size() > 1;
    reading_.has_graph = !subject.autograd.node_name.empty();
    if (named.role == NamedTensor::Role::Parameter ||
        (reading_.requires_gradient && subject.autograd.node_name.empty())) {
      reading_.kind = Reading::Kind::Parameter;
      using WeakTensor = c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;
      const auto weak = std::make_shared<WeakTensor>(named.tensor.getIntrusivePtr());
      reading_.identity = {weak, &impl_of(named.tensor)};
      if (named.role == NamedTensor::Role::Parameter)
        reading_.is_alive = [weak] { return !weak->expired(); };
    } else if (named.role != NamedTensor::Role::Plain) {
      reading_.kind = Reading::Kind::Stored;
    } else if (facts.numel == 1 && facts.dtype != nullptr &&
               facts.dtype->values_per_element() == 1) {
      reading_.kind = Reading::Kind::Scalar;
    }
  }

  void start(Batch& batch, const LookOptions& options) {
    measure_in(batch, subject_,
               reading_.kind == Reading::Kind::Scalar
                   ? MeasureOptions{false, options.wants.low_precision}
                   : options.wants,
               reading_.values);
    if (subject_.grad) measure_in(batch, *subject_.grad, options.wants, reading_.gradient);
    if (!is_plain_float(subject_.facts)) return;
    attempt(extra_, [&] {
      if (reading_.kind == Reading::Kind::Activation && reading_.is_matrix)
        request_units(batch, options.unit_dim);
      if (reading_.kind == Reading::Kind::Parameter && reading_.requires_gradient &&
          options.update_ratio)
        start_update(batch);
    });
  }

  /// After the batch has finished.
  Reading finish() {
    attempt(extra_, [&] {
      if (sounding_) {
        const at::Tensor& flags = sounding_.get();
        for (size_t i = 0; i < reading_.silent.size(); ++i)
          reading_.silent[i] = first_element(flags)[i] == 0;
      }
      if (change_) copy_.copy_(bare());
    });
    if (change_measure_ && reading_.values && reading_.values->rms() > 0 && change_measure_->rms())
      reading_.update = *change_measure_->rms() / *reading_.values->rms();
    const auto failure_of = [](const Facts& facts) {
      return facts.has_values() ? "" : state_text(facts.state, facts.reason, false);
    };
    if (!reading_.values) {
      // A module has undefined tensors for the parts that it goes without.
      if (subject_.facts.state != State::Undefined) reading_.failure = failure_of(subject_.facts);
    } else if (subject_.grad && !reading_.gradient) {
      reading_.failure = "its gradient is " + failure_of(subject_.grad->facts);
    } else if (extra_.state == State::Unreadable) {
      reading_.failure = "its units or its update are " + failure_of(extra_);
      reading_.silent.clear();
    }
    return std::move(reading_);
  }

 private:
  at::Tensor bare() const {
    return is_copied_when_opened(subject_) ? subject_.tensor : strided_tensor(subject_);
  }

  void request_units(Batch& batch, std::optional<int64_t> unit_dim) {
    const at::Tensor t = bare();
    const int64_t dim = unit_dim_of(t, unit_dim);
    reading_.silent.resize(static_cast<size_t>(t.size(dim)));
    // On the host the statistics are known already.
    if (reading_.values && reading_.values->stats.zeros < t.numel() / t.size(dim)) return;
    sounding_ = batch.request(sounding_units(t, dim));
  }

  /// The copy holds the change for a while, which saves a third tensor of this size.
  void start_update(Batch& batch) {
    const at::Tensor t = bare();
    if (!copy_.defined() || copy_.sizes() != t.sizes() || copy_.scalar_type() != t.scalar_type() ||
        copy_.device() != t.device() || copy_.is_inference() != c10::InferenceMode::is_enabled()) {
      copy_ = t.clone();
      return;
    }
    measure_in(batch, change_.emplace(open_part(copy_.sub_(t), kFactsOnly)), {}, change_measure_);
  }

  Subject& subject_;
  at::Tensor& copy_;
  Reading reading_;
  /// Says why the units or the update could not be had.
  Facts extra_;
  Readback::Ticket sounding_;
  std::optional<Subject> change_;
  std::optional<Measure> change_measure_;
};

/// `copies` has a place for each tensor.
inline std::vector<Reading> look_at(const std::vector<NamedTensor>& named,
                                    std::vector<at::Tensor>& copies, const LookOptions& options) {
  std::vector<at::Tensor> tensors;
  tensors.reserve(named.size());
  for (const NamedTensor& item : named) tensors.push_back(item.tensor);
  return inspect_all(tensors, kAutograd | kGradient, [&](std::vector<Subject>& subjects) {
    std::vector<Look> looks;
    looks.reserve(named.size());
    Batch batch(options.reducing);
    for (size_t i = 0; i < named.size(); ++i)
      looks.emplace_back(named[i], subjects[i], copies[i]).start(batch, options);
    batch.finish();
    std::vector<Reading> readings;
    readings.reserve(looks.size());
    for (Look& look : looks) readings.push_back(look.finish());
    return readings;
  });
}

LOVELY_END_DETAIL
