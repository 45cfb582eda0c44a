// The settings and the report of a LayerTracer. Includes no LibTorch header.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/fmt_support.hpp"
#include "lovely/options.hpp"
#include "lovely/summary.hpp"
#include "lovely/types/site.hpp"
#include "lovely/types/skipped.hpp"

namespace lovely {

/// Settings of a LayerTracer.
struct LayerOptions {
  /// A row for each operator, views too. Otherwise one for each module, and one for all that runs
  /// between two modules.
  bool every_operator = false;
  /// The text shows only the first and the last of many healthy blocks that are alike.
  bool fold = true;
};

/// One pass of a model, in the order in which it ran. It holds no tensor.
struct LayerReport {
  struct Row {
    /// Unique in the pass: "fc" for a module, "fc#2" for its second call, "fc:relu" for what
    /// follows it, and "lstm.1" for a further result.
    std::string name;
    /// That of the last of its operators.
    Site site;
    /// Such as "aten::linear". The last one made the output.
    std::vector<std::string> operators;
    Summary output;
    /// The gradient that a backward pass has brought to the output.
    std::optional<Summary> grad = std::nullopt;
    /// The elements of the model's parameters that its operators took.
    int64_t parameters = 0;
    /// The time of its operators on the host, without the tracer's own.
    double seconds = 0;
    /// For a Watch: for each unit of the output, whether all its values are zero.
    std::vector<bool> silent_units = {};
    /// It lies inside a custom autograd function or an optimised TorchScript graph, where its
    /// gradient cannot be seen.
    bool is_grad_hidden = false;
  };

  /// An operator or a backward node that threw.
  struct Failure {
    struct Input {
      std::string name;
      Summary summary;
      /// Its name in the model, or "".
      std::string parameter;
    };
    /// A write to a tensor after a forward call had taken or made it.
    struct Change {
      /// Which of that call's tensors it is, such as "self" or "result".
      std::string tensor;
      std::string op;
      Site site;
    };

    /// An operator, or a node such as "MulBackward0".
    std::string op;
    /// In a backward pass: the node, and the operator that made it, if the tracer saw that.
    std::string backward_node;
    std::string forward_op;
    /// In a backward pass it is that of the forward call, which saved the node's tensors.
    Site site;
    std::vector<Input> inputs;
    std::vector<Change> changes;
    /// An earlier backward pass has freed the node's saved tensors.
    bool has_run_before = false;
  };

  std::vector<Row> rows;
  std::optional<Failure> failure;
  /// Which run of the model it is, from 1; 0 if no operator has taken a tensor of the model.
  int64_t pass = 0;
  /// A backward pass has run through some of the rows.
  bool has_gradients = false;
  /// The operators at the start of a very long pass that the tracer has let go.
  int64_t omitted_operators = 0;
  /// Why there are no rows, or why they have no modules. Else "".
  std::string problem;
  /// The parts of the model that could not be looked into.
  std::vector<Skipped> not_walked;
  /// How to print it.
  bool fold = true;
  Options options;
};

/// A table with a line for each row, and then the failure.
[[nodiscard]] LOVELY_API std::string to_string(const LayerReport& report);

/// One strict JSON object, keyed by the names of the fields.
[[nodiscard]] LOVELY_API std::string to_json(const LayerReport& report);

/// Writes the text, coloured as a summary is.
LOVELY_API std::ostream& operator<<(std::ostream& stream, const LayerReport& report);

}  // namespace lovely

LOVELY_FORMAT_AS_STRING(lovely::LayerReport)

#if LOVELY_DEFINITIONS
#include "lovely/detail/layers/json-inl.hpp"
#include "lovely/detail/layers/text-inl.hpp"
#endif
