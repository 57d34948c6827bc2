#include "engine/control/host_ops.h"

#include <algorithm>
#include <limits>
#include <optional>
#include <string>
#include <utility>

#include "engine/control/list_ops.h"
#include "engine/core/host_tensor.h"
#include "engine/core/list_type.h"
#include "engine/graph/bodies.h"
#include "engine/ops/infer.h"
#include "engine/ops/infer_context.h"
#include "engine/passes/partition/unroll.h"

namespace braid::engine {
namespace {

using Tensors = std::vector<Tensor>;

class IfOp final : public HostOp {
 public:
  IfOp(const Node& node, const std::vector<bool>& to_host, SegmentRunner& runner)
      : label_(node.Label()),
        then_(*node.bodies[0], to_host, runner),
        else_(*node.bodies[1], to_host, runner) {}

  std::vector<bool> ReadsOnHost() const override {
    std::vector<bool> reads = {true};
    for (size_t i = 0; i < then_.ReadsOnHost().size(); ++i) {
      reads.push_back(then_.ReadsOnHost()[i] || else_.ReadsOnHost()[i]);
    }
    return reads;
  }

  absl::StatusOr<Tensors> Run(Tensors inputs, const RunContext& run_context) const override {
    const absl::StatusOr<int64_t> truth = OnlyElement(inputs[0], "condition");
    if (!truth.ok()) return Annotate(label_, truth.status());
    absl::StatusOr<Tensors> outputs =
        (*truth != 0 ? then_ : else_).Run(std::span(inputs).subspan(1), run_context);
    return outputs.ok() ? std::move(outputs) : Annotate(label_, outputs.status());
  }

 private:
  const std::string label_;
  const HostProgram then_;
  const HostProgram else_;
};

// A view of its input, so the next segment sees only the extents and not where they start. Its
// steps are all 1.
class SliceOp final : public HostOp {
 public:
  explicit SliceOp(const Node& node) : label_(node.Label()), inputs_(node.inputs.size()) {}

  std::vector<bool> ReadsOnHost() const override {
    std::vector<bool> reads(inputs_, true);
    reads[0] = false;
    return reads;
  }

  absl::StatusOr<Tensors> Run(Tensors inputs, const RunContext& /*run_context*/) const override {
    const absl::StatusOr<Tensor> view = ViewOf(inputs);
    if (!view.ok()) return Annotate(label_, view.status());
    return Tensors{*view};
  }

 private:
  static absl::StatusOr<Tensor> ViewOf(const Tensors& inputs) {
    const std::vector<int64_t> starts = ReadInts(inputs[1]);
    const std::vector<int64_t> ends = ReadInts(inputs[2]);
    const Shape axes = inputs.size() > 3 && inputs[3].has_value()
                           ? ToShape(ReadInts(inputs[3]))
                           : RowMajorOrder(static_cast<int>(starts.size()));
    if (starts.size() != axes.size() || ends.size() != axes.size()) {
      return Invalid("starts, ends and axes differ in length");
    }
    Tensor view = inputs[0];
    for (size_t i = 0; i < axes.size(); ++i) {
      BRAID_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(axes[i], view.shape().size()));
      const auto clamp = [extent = view.shape()[axis]](int64_t bound) {
        return std::clamp<int64_t>(bound < 0 ? bound + extent : bound, 0, extent);
      };
      const int64_t start = clamp(starts[i]);
      BRAID_ASSIGN_OR_RETURN(view,
                             FromPublic(view.Slice(axis, start, std::max(start, clamp(ends[i])))));
    }
    return view;
  }

  const std::string label_;
  const size_t inputs_;
};

// What all the iterations of a loop gave for one output, in host memory.
class Stack {
 public:
  // With `is_block`, the first axis numbers several slices.
  absl::Status Push(const Tensor& slice, bool is_block) {
    const auto own = slice.shape().subspan(is_block ? 1 : 0);
    if (shape_.empty()) {
      shape_ = {0};
      shape_.insert(shape_.end(), own.begin(), own.end());
      dtype_ = slice.dtype();
    }
    if (const auto first = std::span(shape_).subspan(1); !std::ranges::equal(first, own)) {
      return Invalid("a stacked output was ", ShapeToString(first), ", and is now ",
                     ShapeToString(own));
    }
    shape_[0] += is_block ? slice.shape()[0] : 1;
    const std::span<const std::byte> elements = BytesOf(slice);
    bytes_->insert(bytes_->end(), elements.begin(), elements.end());
    return absl::OkStatus();
  }

  // After at least one Push.
  absl::StatusOr<Tensor> Whole() const {
    BRAID_RETURN_IF_ERROR(CheckedBytes(dtype_, shape_).status());
    if (bytes_->empty()) return AllocateTensor(dtype_, shape_);
    return TensorAccess::Adopt(dtype_, shape_, Memory(bytes_, bytes_->data()));
  }

 private:
  DType dtype_ = kFloat32;
  Shape shape_;
  std::shared_ptr<std::vector<std::byte>> bytes_ = std::make_shared<std::vector<std::byte>>();
};

// The node's inputs and the body's correspond: two that control the loop, the carried values, and
// the captures. The body's outputs are a condition, and then the node's.
class LoopOp final : public HostOp {
 public:
  LoopOp(const Node& node, SegmentRunner& runner)
      : label_(node.Label()),
        carried_(OwnInputs(node) - 2),
        graph_(node.bodies[0]),
        runner_(runner),
        body_(*graph_, ResultsOnHost(node), runner) {
    if (const std::optional<Graph> block = UnrollBody(node, kBlock)) {
      block_.emplace(*block, ResultsOnHost(node), runner);
    }
  }

  std::vector<bool> ReadsOnHost() const override {
    std::vector<bool> reads = body_.ReadsOnHost();
    reads[0] = reads[1] = true;
    return reads;
  }

  absl::StatusOr<Tensors> Run(Tensors inputs, const RunContext& run_context) const override {
    absl::StatusOr<Tensors> outputs = Iterate(std::move(inputs), run_context);
    return outputs.ok() ? std::move(outputs) : Annotate(label_, outputs.status());
  }

 private:
  // The iterations of a small body that share one plan, and so one start.
  static constexpr int kBlock = 8;

  static std::vector<bool> ResultsOnHost(const Node& node) {
    std::vector<bool> on_host(1 + node.outputs.size(), true);
    std::fill_n(on_host.begin() + 1, OwnInputs(node) - 2, false);
    return on_host;
  }

  absl::StatusOr<Tensors> Iterate(Tensors values, const RunContext& run_context) const {
    int64_t limit = std::numeric_limits<int64_t>::max();
    int64_t go_on = 1;
    if (values[0].has_value()) {
      BRAID_ASSIGN_OR_RETURN(limit, OnlyElement(values[0], "trip count"));
    }
    if (values[1].has_value()) {
      BRAID_ASSIGN_OR_RETURN(go_on, OnlyElement(values[1], "condition"));
    }
    BRAID_ASSIGN_OR_RETURN(values[1], FromPublic(Tensor::FromValues<bool>({}, {true})));
    if (limit <= 0 || go_on == 0) return WithoutIterations(std::move(values), run_context);
    for (size_t i = 2 + carried_; i < values.size(); ++i) {
      if (!body_.ReadsOnHost()[i] && !IsList(values[i].dtype()))
        BRAID_RETURN_IF_ERROR(runner_.BringToDevice(values[i], run_context));
    }
    std::vector<Stack> stacks(graph_->outputs.size() - 1 - carried_);
    int64_t stacked_bytes = 0;
    bool takes_blocks = block_.has_value();
    for (int64_t index = 0; index < limit && go_on != 0; index += takes_blocks ? kBlock : 1) {
      // A body may have no segment to notice this.
      BRAID_RETURN_IF_ERROR(CheckNotEnded(run_context.options));
      BRAID_ASSIGN_OR_RETURN(values[0], FromPublic(Tensor::FromValues<int64_t>({}, {index})));
      const absl::Status status = [&]() -> absl::Status {
        takes_blocks = takes_blocks && limit - index >= kBlock;
        absl::StatusOr<Tensors> tried;
        if (takes_blocks) tried = block_->Run(values, run_context);
        // Single iterations then tell which of them fails.
        takes_blocks = tried.ok();
        BRAID_ASSIGN_OR_RETURN(const Tensors results,
                               takes_blocks ? std::move(tried) : body_.Run(values, run_context));
        std::ranges::copy(std::span(results).subspan(1, carried_), values.begin() + 2);
        for (size_t i = 0; i < stacks.size(); ++i) {
          const Tensor& slice = results[1 + carried_ + i];
          stacked_bytes += slice.bytes();
          BRAID_RETURN_IF_ERROR(runner_.pool().CheckRoom(stacked_bytes));
          BRAID_RETURN_IF_ERROR(stacks[i].Push(slice, takes_blocks));
        }
        BRAID_ASSIGN_OR_RETURN(go_on, OnlyElement(results[0], "body's condition"));
        return absl::OkStatus();
      }();
      if (!status.ok()) return Annotate(absl::StrCat("iteration ", index), status);
    }
    Tensors outputs(values.begin() + 2, values.begin() + 2 + carried_);
    for (const Stack& stack : stacks) {
      BRAID_ASSIGN_OR_RETURN(outputs.emplace_back(), stack.Whole());
    }
    return outputs;
  }

  // An empty stack has the shape that a first iteration would have given, as far as that is known.
  absl::StatusOr<Tensors> WithoutIterations(Tensors values, const RunContext& run_context) const {
    Tensors outputs(values.begin() + 2, values.begin() + 2 + carried_);
    if (graph_->outputs.size() == 1 + outputs.size()) return outputs;
    Graph first = *graph_;
    for (size_t i = 2; i < values.size(); ++i) {
      Facts& facts = first.values[first.inputs[i]].facts;
      if (facts.constant.has_value() || IsList(facts.dtype)) continue;
      facts = {facts.dtype, ToDims(values[i].shape())};
      if (!IsIndex(facts.dtype) || values[i].size() > kMaxFollowedElements) continue;
      BRAID_RETURN_IF_ERROR(runner_.BringToHost(values[i], run_context));
      facts = Facts::Of(values[i]);
    }
    const Graph& body = InferGraph(first).ok() ? first : *graph_;
    for (size_t i = 1 + carried_; i < body.outputs.size(); ++i) {
      const Facts& slice = body.facts(body.outputs[i].value);
      Shape shape = {0};
      for (const Dim& dim : slice.shape.value_or(Dims()))
        shape.push_back(dim.is_number() ? dim.number() : 0);
      BRAID_ASSIGN_OR_RETURN(outputs.emplace_back(), AllocateTensor(slice.dtype, shape));
    }
    return outputs;
  }

  const std::string label_;
  const int carried_;
  const std::shared_ptr<const Graph> graph_;
  SegmentRunner& runner_;
  const HostProgram body_;
  std::optional<HostProgram> block_;
};

}  // namespace

absl::StatusOr<int64_t> OnlyElement(const Tensor& tensor, std::string_view role) {
  if (tensor.size() == 1) return ReadInts(tensor)[0];
  return Invalid("the ", role, " must have one element, but has shape ",
                 ShapeToString(tensor.shape()));
}

std::unique_ptr<HostOp> MakeHostOp(const Node& node, const std::vector<bool>& to_host,
                                   SegmentRunner& runner) {
  if (node.op == "Slice") return std::make_unique<SliceOp>(node);
  if (node.op == "If") return std::make_unique<IfOp>(node, to_host, runner);
  if (node.op == "Loop") return std::make_unique<LoopOp>(node, runner);
  return MakeListOp(node, runner);
}

}  // namespace braid::engine
