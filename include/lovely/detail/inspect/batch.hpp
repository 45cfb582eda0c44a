// Reduces many tensors in phases, so that they share the waits for their devices.
#pragma once

#include <functional>
#include <memory>
#include <utility>
#include <variant>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/inspect/inspect.hpp"
#include "lovely/detail/inspect/summary_of.hpp"
#include "lovely/detail/reduce/reduction.hpp"
#include "lovely/detail/source/open.hpp"
#include "lovely/detail/storage/readback.hpp"
#include "lovely/options.hpp"
#include "lovely/summary.hpp"

LOVELY_BEGIN_DETAIL

/// Use it inside `inspect_all`, on subjects that were opened without kValues.
class Batch {
 public:
  explicit Batch(const Options& options, int64_t scratch = kUsualScratch)
      : options_(options), scratch_(scratch) {}

  /// Once the subject is reduced, calls `use(reduction)` while its source is still open. If it has
  /// no values or they cannot be read, its facts say so instead. `bins` is either argument of a
  /// Reduction.
  using Use = std::function<void(Reduction&)>;
  using Bins = std::variant<size_t, Reduction::ChooseEdges>;
  void add(Subject& subject, Bins bins, Use use) {
    if (subject.facts.state != State::Readable) return;
    Job job{&subject, std::move(bins), std::move(use), {}, nullptr};
    if (is_copied_when_opened(subject)) {
      attempt(subject.facts, [&] { job.copy = readback_.request(subject.tensor); });
      if (job.copy) jobs_.push_back(std::move(job));
    } else if (advance(job)) {
      jobs_.push_back(std::move(job));
    }
  }

  /// Brings a small result of the feature's own to the host, in the first of the same waits.
  Readback::Ticket request(const at::Tensor& t) { return readback_.request(t); }

  /// Waits at most three times for each device.
  void finish() {
    do {
      readback_.fetch();
      for (Job& job : std::exchange(jobs_, {})) {
        if (advance(job)) jobs_.push_back(std::move(job));
      }
    } while (!jobs_.empty());
  }

 private:
  struct Job {
    Subject* subject;
    Bins bins;
    Use use;
    Readback::Ticket copy;
    std::unique_ptr<Reduction> reduction;
  };

  /// Returns whether the job waits for a fetch.
  bool advance(Job& job) {
    Subject& subject = *job.subject;
    bool waits = false;
    attempt(subject.facts, [&] {
      if (!job.reduction) {
        subject.source = open_source(subject, job.copy);
        job.reduction = std::visit(
            [&](const auto& bins) {
              return std::make_unique<Reduction>(*subject.source, options_, bins);
            },
            job.bins);
        job.reduction->set_scratch(scratch_);
        if (subject.first_pass) job.reduction->go_on_from(std::move(subject.first_pass));
      }
      waits = job.reduction->advance(readback_);
      if (!waits) job.use(*job.reduction);
    });
    if (waits) return true;
    job.reduction.reset();
    subject.source.reset();  // It may hold a copy of the tensor.
    return false;
  }

  const Options& options_;
  int64_t scratch_;
  Readback readback_;
  std::vector<Job> jobs_;
};

/// The summaries of open tensors and of their gradients, without slices. It uses the subjects up.
inline std::vector<Summary> summaries_of(std::vector<Subject>& subjects, const Options& options,
                                         int64_t scratch = kUsualScratch) {
  std::vector<Summary> summaries(subjects.size());
  std::vector<Summary> gradients(subjects.size());
  Batch batch(options, scratch);
  const auto add = [&](Subject& subject, Summary& summary) {
    batch.add(subject, bins_of_line(options),
              [&subject, &summary, &options](const Reduction& reduction) {
                subject.reduced = result_of(reduction, subject.facts);
                put_contents(summary, subject, options);
              });
  };
  for (size_t i = 0; i < subjects.size(); ++i) {
    add(subjects[i], summaries[i]);
    if (subjects[i].grad) add(*subjects[i].grad, gradients[i]);
  }
  batch.finish();
  for (size_t i = 0; i < subjects.size(); ++i) {
    if (subjects[i].grad) {
      put_metadata(gradients[i], std::move(*subjects[i].grad), options);
      summaries[i].grad = std::make_shared<Summary>(std::move(gradients[i]));
    }
    put_metadata(summaries[i], std::move(subjects[i]), options);
  }
  return summaries;
}

LOVELY_END_DETAIL
