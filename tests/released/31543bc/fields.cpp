// The types, order and defaults of the fields of the release 31543bc. Never edit this file.
#include <catch2/catch_test_macros.hpp>
#include <lovely/compare.hpp>
#include <lovely/graph.hpp>
#include <lovely/image.hpp>
#include <lovely/lovely.hpp>
#include <lovely/plot.hpp>
#include <lovely/shards.hpp>
#include <lovely/table.hpp>
#include <lovely/trace.hpp>

namespace released_31543bc::fields {

namespace lv = lovely;
using std::optional;
using std::string;
using std::vector;
using Sizes = vector<int64_t>;
using Ends = optional<std::pair<double, double>>;

static_assert(std::is_same_v<lv::Formatter, std::function<string(const lv::Summary&)>>);
static_assert(std::is_same_v<lv::Histogram, std::array<int64_t, 10>>);
static_assert(std::is_base_of_v<lv::Summary, lv::ShardSummary>);
static_assert(lv::kVariableSize == -1);

/// Whether the enumerators count up from 0, as programs that store them rely on.
template <class... Enumerators>
constexpr bool count_up(Enumerators... enumerators) {
  int next = 0;
  return ((static_cast<int>(enumerators) == next++) && ...);
}

using State = lv::Summary::State;
using Grad = lv::Summary::Grad;
using Kind = lv::Number::Kind;
using Preset = lv::RgbOptions::Preset;
using Center = lv::PlotOptions::Center;
static_assert(count_up(State::Readable, State::Undefined, State::Empty, State::Meta, State::Opaque,
                       State::Unreadable));
static_assert(count_up(Grad::NotRequired, Grad::None, Grad::Present, Grad::NonLeaf));
static_assert(count_up(Kind::Bool, Kind::Signed, Kind::Unsigned, Kind::Float));
static_assert(count_up(Preset::None, Preset::Imagenet, Preset::Symmetric, Preset::MinMax));
static_assert(count_up(Center::Range, Center::Zero, Center::Mean));

// These settings can be constants, and have these defaults.
constexpr lv::Tolerance kTolerance{};
constexpr lv::GraphOptions kGraph{};
constexpr lv::PlotOptions kPlot{};
constexpr lv::PrintOptions kPrint{};
static_assert(!kTolerance.rtol && !kTolerance.atol && !kTolerance.equal_nan &&
              kTolerance.check_dtype);
static_assert(kGraph.max_nodes == 200 && kGraph.max_depth == 32);
static_assert(!kPlot.bins && !kPlot.width && kPlot.height == 8 && kPlot.center == Center::Range);
static_assert(kPrint.precision == 4 && kPrint.threshold == 1000 && kPrint.edgeitems == 3 &&
              kPrint.linewidth == 80);

/// Whether `fields` have exactly these types, and each starts where the one before it ends, so that
/// none was moved or put between them. The two copies only have to compile.
template <class... Types, class Struct, class... Fields>
bool has_fields(const Struct& /*by_name*/, const Struct& /*by_position*/, const Struct& object,
                const Fields&... fields) {
  static_assert((std::is_same_v<Types, Fields> && ...));
  auto next = reinterpret_cast<uintptr_t>(&object);
  const auto follows = [&](const void* field, size_t size, size_t alignment) {
    const uintptr_t expected = (next + alignment - 1) / alignment * alignment;
    next = expected + size;
    return reinterpret_cast<uintptr_t>(field) == expected;
  };
  return (follows(&fields, sizeof(Fields), alignof(Fields)) && ...);
}

// Later fields may follow these, but must not make a full list of these warn.
TEST_CASE("Every struct takes its fields by name and by position") {
  {
    const lv::PrintOptions x{};
    const lv::PrintOptions by_name{.precision = x.precision,
                                   .threshold = x.threshold,
                                   .edgeitems = x.edgeitems,
                                   .linewidth = x.linewidth,
                                   .sci_mode = x.sci_mode};
    const lv::PrintOptions by_position{x.precision, x.threshold, x.edgeitems, x.linewidth,
                                       x.sci_mode};
    CHECK((has_fields<int, int64_t, int64_t, int, optional<bool>>(
        by_name, by_position, x, x.precision, x.threshold, x.edgeitems, x.linewidth, x.sci_mode)));
  }
  {
    const lv::Options x{};
    const lv::Options by_name{.precision = x.precision,
                              .threshold_min = x.threshold_min,
                              .threshold_max = x.threshold_max,
                              .sci_mode = x.sci_mode,
                              .show_histogram = x.show_histogram,
                              .verbose_grad = x.verbose_grad,
                              .show_mem_above = x.show_mem_above,
                              .color = x.color,
                              .ascii = x.ascii,
                              .depth = x.depth,
                              .deeper_width = x.deeper_width,
                              .indent = x.indent,
                              .verbose = x.verbose,
                              .plain = x.plain,
                              .print = x.print,
                              .formatter = x.formatter,
                              .cuda_kernel = x.cuda_kernel};
    const lv::Options by_position{x.precision,      x.threshold_min, x.threshold_max,  x.sci_mode,
                                  x.show_histogram, x.verbose_grad,  x.show_mem_above, x.color,
                                  x.ascii,          x.depth,         x.deeper_width,   x.indent,
                                  x.verbose,        x.plain,         x.print,          x.formatter,
                                  x.cuda_kernel};
    CHECK((has_fields<int, int, int, optional<bool>, bool, bool, int64_t, optional<bool>, bool, int,
                      int, int, bool, bool, lv::PrintOptions, lv::Formatter, optional<bool>>(
        by_name, by_position, x, x.precision, x.threshold_min, x.threshold_max, x.sci_mode,
        x.show_histogram, x.verbose_grad, x.show_mem_above, x.color, x.ascii, x.depth,
        x.deeper_width, x.indent, x.verbose, x.plain, x.print, x.formatter, x.cuda_kernel)));
  }
  {
    const lv::Theme x{};
    const lv::Theme by_name{
        .muted = x.muted, .alert = x.alert, .gradient = x.gradient, .reset = x.reset};
    const lv::Theme by_position{x.muted, x.alert, x.gradient, x.reset};
    CHECK((has_fields<string, string, string, string>(by_name, by_position, x, x.muted, x.alert,
                                                      x.gradient, x.reset)));
  }
  {
    const lv::AnsiFormatter x{};
    const lv::AnsiFormatter by_name{.theme = x.theme};
    const lv::AnsiFormatter by_position{x.theme};
    CHECK((has_fields<lv::Theme>(by_name, by_position, x, x.theme)));
  }
  {
    const lv::Value x{};
    const lv::Value by_name{.real = x.real, .imag = x.imag};
    const lv::Value by_position{x.real, x.imag};
    CHECK((has_fields<lv::Number, optional<double>>(by_name, by_position, x, x.real, x.imag)));
  }
  {
    const lv::Stats x{};
    const lv::Stats by_name{.finite = x.finite,
                            .nan = x.nan,
                            .pos_inf = x.pos_inf,
                            .neg_inf = x.neg_inf,
                            .zeros = x.zeros,
                            .min = x.min,
                            .max = x.max,
                            .histogram = x.histogram};
    const lv::Stats by_position{x.finite, x.nan, x.pos_inf, x.neg_inf,
                                x.zeros,  x.min, x.max,     x.histogram};
    CHECK((has_fields<int64_t, int64_t, int64_t, int64_t, int64_t, optional<lv::Number>,
                      optional<lv::Number>, optional<lv::Histogram>>(
        by_name, by_position, x, x.finite, x.nan, x.pos_inf, x.neg_inf, x.zeros, x.min, x.max,
        x.histogram)));
  }
  {
    const lv::Summary x{};
    const lv::Summary by_name{.state = x.state,
                              .reason = x.reason,
                              .shape = x.shape,
                              .names = x.names,
                              .dtype = x.dtype,
                              .layout = x.layout,
                              .device = x.device,
                              .batched = x.batched,
                              .numel = x.numel,
                              .nnz = x.nnz,
                              .nbytes = x.nbytes,
                              .element_size = x.element_size,
                              .stats = x.stats,
                              .reducer = x.reducer,
                              .reducer_reason = x.reducer_reason,
                              .is_complex = x.is_complex,
                              .values = x.values,
                              .value_shapes = x.value_shapes,
                              .repr = x.repr,
                              .grad_state = x.grad_state,
                              .grad = x.grad,
                              .grad_fn = x.grad_fn,
                              .slices = x.slices,
                              .omitted_slices = x.omitted_slices,
                              .options = x.options};
    const lv::Summary by_position{
        x.state,      x.reason,       x.shape,        x.names,          x.dtype,
        x.layout,     x.device,       x.batched,      x.numel,          x.nnz,
        x.nbytes,     x.element_size, x.stats,        x.reducer,        x.reducer_reason,
        x.is_complex, x.values,       x.value_shapes, x.repr,           x.grad_state,
        x.grad,       x.grad_fn,      x.slices,       x.omitted_slices, x.options};
    CHECK((has_fields<lv::Summary::State, string, Sizes, vector<string>, string, string, string,
                      bool, optional<int64_t>, optional<int64_t>, optional<uint64_t>, int,
                      optional<lv::Stats>, string, string, bool, vector<lv::Value>, vector<Sizes>,
                      string, lv::Summary::Grad, std::shared_ptr<const lv::Summary>, string,
                      vector<lv::Summary>, int64_t, lv::Options>(
        by_name, by_position, x, x.state, x.reason, x.shape, x.names, x.dtype, x.layout, x.device,
        x.batched, x.numel, x.nnz, x.nbytes, x.element_size, x.stats, x.reducer, x.reducer_reason,
        x.is_complex, x.values, x.value_shapes, x.repr, x.grad_state, x.grad, x.grad_fn, x.slices,
        x.omitted_slices, x.options)));
  }
  {
    const lv::Description x{};
    const lv::Description by_name{.defined = x.defined,
                                  .unreadable_reason = x.unreadable_reason,
                                  .shape = x.shape,
                                  .strides = x.strides,
                                  .storage_offset = x.storage_offset,
                                  .dim = x.dim,
                                  .numel = x.numel,
                                  .dtype = x.dtype,
                                  .element_size = x.element_size,
                                  .logical_bytes = x.logical_bytes,
                                  .storage_bytes = x.storage_bytes,
                                  .storage_share = x.storage_share,
                                  .data_ptr = x.data_ptr,
                                  .device = x.device,
                                  .layout = x.layout,
                                  .memory_format = x.memory_format,
                                  .is_contiguous = x.is_contiguous,
                                  .is_view = x.is_view,
                                  .is_pinned = x.is_pinned,
                                  .is_conj = x.is_conj,
                                  .is_neg = x.is_neg,
                                  .is_complex = x.is_complex,
                                  .is_floating_point = x.is_floating_point,
                                  .requires_grad = x.requires_grad,
                                  .is_leaf = x.is_leaf};
    const lv::Description by_position{x.defined,
                                      x.unreadable_reason,
                                      x.shape,
                                      x.strides,
                                      x.storage_offset,
                                      x.dim,
                                      x.numel,
                                      x.dtype,
                                      x.element_size,
                                      x.logical_bytes,
                                      x.storage_bytes,
                                      x.storage_share,
                                      x.data_ptr,
                                      x.device,
                                      x.layout,
                                      x.memory_format,
                                      x.is_contiguous,
                                      x.is_view,
                                      x.is_pinned,
                                      x.is_conj,
                                      x.is_neg,
                                      x.is_complex,
                                      x.is_floating_point,
                                      x.requires_grad,
                                      x.is_leaf};
    CHECK((has_fields<bool, string, Sizes, optional<Sizes>, optional<int64_t>, optional<int64_t>,
                      optional<int64_t>, string, int, optional<uint64_t>, optional<uint64_t>,
                      optional<double>, const void*, string, string, string, bool, bool, bool, bool,
                      bool, bool, bool, bool, bool>(
        by_name, by_position, x, x.defined, x.unreadable_reason, x.shape, x.strides,
        x.storage_offset, x.dim, x.numel, x.dtype, x.element_size, x.logical_bytes, x.storage_bytes,
        x.storage_share, x.data_ptr, x.device, x.layout, x.memory_format, x.is_contiguous,
        x.is_view, x.is_pinned, x.is_conj, x.is_neg, x.is_complex, x.is_floating_point,
        x.requires_grad, x.is_leaf)));
  }
  {
    const lv::DeviceMemory x{};
    const lv::DeviceMemory by_name{
        .allocated = x.allocated, .peak = x.peak, .reserved = x.reserved};
    const lv::DeviceMemory by_position{x.allocated, x.peak, x.reserved};
    CHECK((has_fields<int64_t, int64_t, int64_t>(by_name, by_position, x, x.allocated, x.peak,
                                                 x.reserved)));
  }
  {
    const lv::Tolerance x{};
    const lv::Tolerance by_name{
        .rtol = x.rtol, .atol = x.atol, .equal_nan = x.equal_nan, .check_dtype = x.check_dtype};
    const lv::Tolerance by_position{x.rtol, x.atol, x.equal_nan, x.check_dtype};
    CHECK((has_fields<optional<double>, optional<double>, bool, bool>(
        by_name, by_position, x, x.rtol, x.atol, x.equal_nan, x.check_dtype)));
  }
  {
    const lv::Comparison::Difference x{};
    const lv::Comparison::Difference by_name{
        .error = x.error, .index = x.index, .actual = x.actual, .expected = x.expected};
    const lv::Comparison::Difference by_position{x.error, x.index, x.actual, x.expected};
    CHECK((has_fields<double, Sizes, lv::Value, lv::Value>(by_name, by_position, x, x.error,
                                                           x.index, x.actual, x.expected)));
  }
  {
    const lv::Comparison x{};
    const lv::Comparison by_name{.name = x.name,
                                 .problem = x.problem,
                                 .rtol = x.rtol,
                                 .atol = x.atol,
                                 .compared = x.compared,
                                 .mismatches = x.mismatches,
                                 .nan_mismatches = x.nan_mismatches,
                                 .inf_mismatches = x.inf_mismatches,
                                 .worst_absolute = x.worst_absolute,
                                 .worst_relative = x.worst_relative,
                                 .actual = x.actual,
                                 .expected = x.expected,
                                 .options = x.options};
    const lv::Comparison by_position{
        x.name,       x.problem,        x.rtol,           x.atol,           x.compared,
        x.mismatches, x.nan_mismatches, x.inf_mismatches, x.worst_absolute, x.worst_relative,
        x.actual,     x.expected,       x.options};
    CHECK((has_fields<string, string, double, double, int64_t, int64_t, int64_t, int64_t,
                      optional<lv::Comparison::Difference>, optional<lv::Comparison::Difference>,
                      lv::Summary, lv::Summary, lv::Options>(
        by_name, by_position, x, x.name, x.problem, x.rtol, x.atol, x.compared, x.mismatches,
        x.nan_mismatches, x.inf_mismatches, x.worst_absolute, x.worst_relative, x.actual,
        x.expected, x.options)));
  }
  {
    const lv::ContainerComparison x{};
    const lv::ContainerComparison by_name{.missing = x.missing,
                                          .extra = x.extra,
                                          .compared = x.compared,
                                          .differing = x.differing,
                                          .options = x.options};
    const lv::ContainerComparison by_position{x.missing, x.extra, x.compared, x.differing,
                                              x.options};
    CHECK((has_fields<vector<string>, vector<string>, int64_t, vector<lv::Comparison>, lv::Options>(
        by_name, by_position, x, x.missing, x.extra, x.compared, x.differing, x.options)));
  }
  {
    const lv::TableOptions x{};
    const lv::TableOptions by_name{
        .contains = x.contains, .filter = x.filter, .max_rows = x.max_rows, .width = x.width};
    const lv::TableOptions by_position{x.contains, x.filter, x.max_rows, x.width};
    CHECK((has_fields<string, std::function<bool(const string&, const lv::Summary&)>, int64_t,
                      optional<int>>(by_name, by_position, x, x.contains, x.filter, x.max_rows,
                                     x.width)));
  }
  {
    const lv::Table::Row x{};
    const lv::Table::Row by_name{.name = x.name, .summary = x.summary, .tied_to = x.tied_to};
    const lv::Table::Row by_position{x.name, x.summary, x.tied_to};
    CHECK((has_fields<string, lv::Summary, string>(by_name, by_position, x, x.name, x.summary,
                                                   x.tied_to)));
  }
  {
    const lv::Table x{};
    const lv::Table by_name{.rows = x.rows,
                            .omitted_rows = x.omitted_rows,
                            .total_elements = x.total_elements,
                            .total_bytes = x.total_bytes,
                            .has_gradients = x.has_gradients,
                            .width = x.width,
                            .options = x.options};
    const lv::Table by_position{x.rows,          x.omitted_rows, x.total_elements, x.total_bytes,
                                x.has_gradients, x.width,        x.options};
    CHECK(
        (has_fields<vector<lv::Table::Row>, int64_t, int64_t, uint64_t, bool, optional<int>,
                    lv::Options>(by_name, by_position, x, x.rows, x.omitted_rows, x.total_elements,
                                 x.total_bytes, x.has_gradients, x.width, x.options)));
  }
  {
    const lv::GraphOptions x{};
    const lv::GraphOptions by_name{.max_nodes = x.max_nodes, .max_depth = x.max_depth};
    const lv::GraphOptions by_position{x.max_nodes, x.max_depth};
    CHECK((has_fields<int64_t, int64_t>(by_name, by_position, x, x.max_nodes, x.max_depth)));
  }
  {
    const lv::Graph::Node x{};
    const lv::Graph::Node by_name{
        .name = x.name, .depth = x.depth, .leaf = x.leaf, .same_as = x.same_as, .is_cut = x.is_cut};
    const lv::Graph::Node by_position{x.name, x.depth, x.leaf, x.same_as, x.is_cut};
    CHECK((has_fields<string, int64_t, optional<lv::Summary>, optional<int64_t>, bool>(
        by_name, by_position, x, x.name, x.depth, x.leaf, x.same_as, x.is_cut)));
  }
  {
    const lv::Graph x{};
    const lv::Graph by_name{
        .root = x.root, .nodes = x.nodes, .omitted_nodes = x.omitted_nodes, .options = x.options};
    const lv::Graph by_position{x.root, x.nodes, x.omitted_nodes, x.options};
    CHECK((has_fields<lv::Summary, vector<lv::Graph::Node>, int64_t, lv::Options>(
        by_name, by_position, x, x.root, x.nodes, x.omitted_nodes, x.options)));
  }
  {
    const lv::PlotOptions x{};
    const lv::PlotOptions by_name{.bins = x.bins,
                                  .width = x.width,
                                  .height = x.height,
                                  .log_counts = x.log_counts,
                                  .skip_zeros = x.skip_zeros,
                                  .center = x.center};
    const lv::PlotOptions by_position{x.bins,       x.width,      x.height,
                                      x.log_counts, x.skip_zeros, x.center};
    CHECK((has_fields<optional<int>, optional<int>, int, bool, bool, lv::PlotOptions::Center>(
        by_name, by_position, x, x.bins, x.width, x.height, x.log_counts, x.skip_zeros, x.center)));
  }
  {
    const lv::Plot x{};
    const lv::Plot by_name{.summary = x.summary,
                           .low = x.low,
                           .high = x.high,
                           .counts = x.counts,
                           .plot_options = x.plot_options,
                           .options = x.options};
    const lv::Plot by_position{x.summary, x.low, x.high, x.counts, x.plot_options, x.options};
    CHECK((has_fields<lv::Summary, lv::Number, lv::Number, Sizes, lv::PlotOptions, lv::Options>(
        by_name, by_position, x, x.summary, x.low, x.high, x.counts, x.plot_options, x.options)));
  }
  {
    const lv::RgbOptions x{};
    const lv::RgbOptions by_name{.preset = x.preset,
                                 .mean = x.mean,
                                 .stddev = x.stddev,
                                 .channels_last = x.channels_last,
                                 .zoom = x.zoom,
                                 .max_images = x.max_images};
    const lv::RgbOptions by_position{x.preset,        x.mean, x.stddev,
                                     x.channels_last, x.zoom, x.max_images};
    CHECK((has_fields<lv::RgbOptions::Preset, vector<double>, vector<double>, bool, int, int64_t>(
        by_name, by_position, x, x.preset, x.mean, x.stddev, x.channels_last, x.zoom,
        x.max_images)));
  }
  {
    const lv::ChansOptions x{};
    const lv::ChansOptions by_name{.range = x.range, .zoom = x.zoom, .max_images = x.max_images};
    const lv::ChansOptions by_position{x.range, x.zoom, x.max_images};
    CHECK((has_fields<Ends, int, int64_t>(by_name, by_position, x, x.range, x.zoom, x.max_images)));
  }
  {
    const lv::Image x{};
    const lv::Image by_name{.canvas = x.canvas,
                            .has_alpha = x.has_alpha,
                            .range = x.range,
                            .note = x.note,
                            .max_columns = x.max_columns,
                            .max_rows = x.max_rows,
                            .true_color = x.true_color,
                            .options = x.options};
    const lv::Image by_position{x.canvas,      x.has_alpha, x.range,      x.note,
                                x.max_columns, x.max_rows,  x.true_color, x.options};
    CHECK((has_fields<decltype(x.canvas), bool, Ends, string, optional<int>, optional<int>,
                      optional<bool>, lv::Options>(by_name, by_position, x, x.canvas, x.has_alpha,
                                                   x.range, x.note, x.max_columns, x.max_rows,
                                                   x.true_color, x.options)));
  }
  {
    const lv::TracedCall::Argument x{};
    const lv::TracedCall::Argument by_name{.name = x.name, .summary = x.summary};
    const lv::TracedCall::Argument by_position{x.name, x.summary};
    CHECK((has_fields<string, lv::Summary>(by_name, by_position, x, x.name, x.summary)));
  }
  {
    const lv::TracedCall x{};
    const lv::TracedCall by_name{.op = x.op,
                                 .backward_node = x.backward_node,
                                 .forward_op = x.forward_op,
                                 .inputs = x.inputs,
                                 .outputs = x.outputs};
    const lv::TracedCall by_position{x.op, x.backward_node, x.forward_op, x.inputs, x.outputs};
    CHECK((has_fields<string, string, string, vector<lv::TracedCall::Argument>,
                      vector<lv::TracedCall::Argument>>(
        by_name, by_position, x, x.op, x.backward_node, x.forward_op, x.inputs, x.outputs)));
  }
  {
    const lv::NanFinding x{};
    const lv::NanFinding by_name{.is_inf = x.is_inf,
                                 .from_outside = x.from_outside,
                                 .call = x.call,
                                 .output = x.output,
                                 .index = x.index,
                                 .inf_source = x.inf_source,
                                 .before = x.before,
                                 .options = x.options};
    const lv::NanFinding by_position{x.is_inf, x.from_outside, x.call,   x.output,
                                     x.index,  x.inf_source,   x.before, x.options};
    CHECK((has_fields<bool, bool, lv::TracedCall, string, optional<Sizes>, optional<lv::TracedCall>,
                      vector<lv::TracedCall>, lv::Options>(
        by_name, by_position, x, x.is_inf, x.from_outside, x.call, x.output, x.index, x.inf_source,
        x.before, x.options)));
  }
  {
    const lv::TraceOptions x{};
    const lv::TraceOptions by_name{
        .inf = x.inf, .exempt = x.exempt, .history = x.history, .on_finding = x.on_finding};
    const lv::TraceOptions by_position{x.inf, x.exempt, x.history, x.on_finding};
    CHECK((has_fields<bool, vector<string>, int, std::function<void(const lv::NanFinding&)>>(
        by_name, by_position, x, x.inf, x.exempt, x.history, x.on_finding)));
  }
  const lv::ShardSummary shards{lv::Summary(), 2, {0}, {1}};
  CHECK((shards.ranks == 2 && shards.nan_ranks[0] == 0 && shards.inf_ranks[0] == 1));
}

}  // namespace released_31543bc::fields
