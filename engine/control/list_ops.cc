// A list holds handles, so its items stay where they were computed and only a concatenation copies
// them.

#include "engine/control/list_ops.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <utility>
#include <vector>

#include "engine/control/host_ops.h"
#include "engine/core/host_tensor.h"
#include "engine/core/list_type.h"
#include "engine/ops/infer_context.h"
#include "engine/ops/list_edits.h"

namespace braid::engine {
namespace {

using TensorList = SharedList<Tensor>;

// Empty items take no room that a memory limit would count.
constexpr int64_t kMostListItems = int64_t{1} << 24;

absl::Status CheckListLength(int64_t length) {
  if (length <= kMostListItems) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("a sequence of ", length, " items is above the limit of ", kMostListItems));
}

absl::StatusOr<Tensor> HandleOf(absl::StatusOr<TensorList> list, bool is_optional = false) {
  BRAID_RETURN_IF_ERROR(list.status());
  BRAID_RETURN_IF_ERROR(CheckListLength(list->length()));
  const auto held = std::make_shared<TensorList>(*std::move(list));
  return TensorAccess::Adopt(is_optional ? OptionalOf(kUInt8) : SequenceOf(kUInt8), {},
                             {held, reinterpret_cast<std::byte*>(held.get())});
}

const TensorList& ListIn(const Tensor& handle) { return *static_cast<TensorList*>(handle.data()); }

// For a host tensor that has one position on that axis.
absl::StatusOr<Tensor> WithoutAxis(const Tensor& tensor, int axis) {
  std::vector<int64_t> shape(tensor.shape().begin(), tensor.shape().end());
  std::vector<int64_t> strides(tensor.strides().begin(), tensor.strides().end());
  shape.erase(shape.begin() + axis);
  strides.erase(strides.begin() + axis);
  BRAID_ASSIGN_OR_RETURN(const Tensor view,
                         FromPublic(Tensor::Borrow(tensor.dtype(), shape, tensor.data(), strides)));
  return view.KeepingAlive(std::make_shared<Tensor>(tensor));
}

// `given` lists the sizes, or is that of all but the last part.
absl::StatusOr<std::vector<int64_t>> SizesOfParts(int64_t extent, const Tensor& given) {
  std::vector<int64_t> sizes = given.has_value() ? ReadInts(given) : std::vector<int64_t>{1};
  if (given.shape().empty()) {
    const int64_t size = sizes[0];
    if (size < 1) return Invalid("the size of a part is ", size, ", but must be at least 1");
    const int64_t count = extent / size + (extent % size > 0 ? 1 : 0);
    BRAID_RETURN_IF_ERROR(CheckListLength(count));
    sizes.assign(count, size);
    if (count > 0) sizes.back() = extent - size * (count - 1);
    return sizes;
  }
  int64_t rest = extent;
  for (int64_t size : sizes) rest = size < 0 || size > rest ? -1 : rest - size;
  if (rest == 0 && given.shape().size() == 1) return sizes;
  return Invalid("cannot split an extent of ", extent, " into ", ShapeToString(sizes));
}

absl::StatusOr<TensorList> SplitIntoViews(const Node& node, const Tensor& x, const Tensor& given) {
  BRAID_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(node.Int("axis"), x.shape().size()));
  BRAID_ASSIGN_OR_RETURN(const std::vector<int64_t> sizes, SizesOfParts(x.shape()[axis], given));
  const bool drops_axis =
      given.shape().empty() && DropsSplitAxis(node, given.has_value() ? ReadInts(given)[0] : 1);
  std::vector<Tensor> parts;
  parts.reserve(sizes.size());
  int64_t begin = 0;
  for (int64_t size : sizes) {
    absl::StatusOr<Tensor> part = FromPublic(x.Slice(axis, begin, begin + size));
    if (part.ok() && drops_axis) part = WithoutAxis(*part, axis);
    BRAID_RETURN_IF_ERROR(part.status());
    parts.push_back(*std::move(part));
    begin += size;
  }
  return TensorList(std::move(parts));
}

// The shape of a concatenation. As in Concat, a part with nothing along the axis may have any other
// extents, or the shape [0].
absl::StatusOr<Shape> ShapeOfJoined(std::span<const Tensor> parts, int axis, size_t rank,
                                    bool stacks) {
  std::optional<Shape> others;  // With 0 on the axis.
  const Tensor* first = nullptr;
  int64_t total = 0;
  for (const Tensor& part : parts) {
    Shape shape = ToShape(part.shape());
    if (!stacks && rank > 1 && shape == Shape{0}) continue;
    const bool has_rank = shape.size() + (stacks ? 1 : 0) == rank;
    if (has_rank && stacks) shape.insert(shape.begin() + axis, 1);
    const int64_t extent = has_rank ? std::exchange(shape[axis], 0) : 0;
    if (has_rank && (!others || (total == 0 && extent > 0))) {
      others = shape;
      first = &part;
    }
    if (!has_rank || (extent > 0 && shape != *others)) {
      return Invalid("cannot join an item of ", ShapeToString(part.shape()), " along axis ", axis,
                     first != nullptr ? " to one of " + ShapeToString(first->shape()) : "");
    }
    total = std::min(total + extent, kMaxTensorBytes + 1);
  }
  others.value()[axis] = total;
  return *others;
}

class ListOp final : public HostOp {
 public:
  ListOp(Node node, SegmentRunner& runner) : node_(std::move(node)), runner_(runner) {}

  // Positions and sizes. Only a host tensor can be seen without one of its axes.
  std::vector<bool> ReadsOnHost() const override {
    std::vector<bool> reads(node_.inputs.size());
    if (node_.op != "SequenceConstruct" && node_.HasInput(PositionInput())) reads.back() = true;
    if (node_.op == "SplitToSequence") reads[0] = node_.Int("keepdims") == 0;
    return reads;
  }

  absl::StatusOr<std::vector<Tensor>> Run(std::vector<Tensor> inputs,
                                          const RunContext& run_context) const override {
    const absl::StatusOr<Tensor> output = Compute(std::move(inputs), run_context);
    if (!output.ok()) return Annotate(node_.Label(), output.status());
    return std::vector{*output};
  }

 private:
  int PositionInput() const { return node_.op == "SequenceInsert" ? 2 : 1; }

  absl::StatusOr<Tensor> Compute(std::vector<Tensor> inputs, const RunContext& run_context) const {
    const std::string& op = node_.op;
    if (op == "SequenceEmpty" || op == "SequenceConstruct" || op == "Optional") {
      return HandleOf(node_.HasInput(0) ? TensorList(std::move(inputs)) : TensorList(),
                      op == "Optional");
    }
    inputs.resize(3);
    if (op == "SplitToSequence") return HandleOf(SplitIntoViews(node_, inputs[0], inputs[1]));
    if (op == "OptionalHasElement") {
      const bool is_none = IsOptional(inputs[0].dtype()) && ListIn(inputs[0]).length() == 0;
      return FromPublic(Tensor::FromValues<bool>({}, {node_.HasInput(0) && !is_none}));
    }
    if (op == "OptionalGetElement" && !IsOptional(inputs[0].dtype())) return inputs[0];
    const TensorList& list = ListIn(inputs[0]);
    if (op == "SequenceLength") return FromPublic(Tensor::FromValues<int64_t>({}, {list.length()}));
    if (op == "OptionalGetElement") {
      return list.length() > 0 ? list.At(0) : Invalid("the optional value is empty");
    }
    if (op == "ConcatFromSequence") return Join(list.items(), run_context);
    std::optional<int64_t> position;
    if (const Tensor& given = inputs[PositionInput()]; given.has_value()) {
      BRAID_ASSIGN_OR_RETURN(position, OnlyElement(given, "position"));
    }
    if (op == "SequenceAt") return list.At(position.value());
    return HandleOf(op == "SequenceErase" ? list.Without(position)
                                          : list.With(inputs[1], position));
  }

  // In host memory, as a Loop's stacked outputs are.
  absl::StatusOr<Tensor> Join(std::span<const Tensor> parts, const RunContext& run_context) const {
    if (parts.empty()) return Invalid("the sequence is empty");
    const bool stacks = node_.Int("new_axis") != 0;
    size_t rank = 0;
    for (const Tensor& part : parts) rank = std::max(rank, part.shape().size() + (stacks ? 1 : 0));
    BRAID_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(node_.Int("axis"), rank));
    BRAID_ASSIGN_OR_RETURN(const Shape shape, ShapeOfJoined(parts, axis, rank, stacks));
    BRAID_ASSIGN_OR_RETURN(const int64_t bytes, CheckedBytes(parts[0].dtype(), shape));
    BRAID_RETURN_IF_ERROR(runner_.pool().CheckRoom(bytes));
    BRAID_ASSIGN_OR_RETURN(Tensor whole, AllocateTensor(parts[0].dtype(), shape));
    const int64_t rows = ElementCount(std::span(shape).first(axis));
    auto* column = static_cast<std::byte*>(whole.data());
    for (Tensor part : parts) {
      if (part.size() == 0) continue;
      BRAID_RETURN_IF_ERROR(runner_.BringToHost(part, run_context));
      const auto* from = static_cast<const std::byte*>(part.data());
      const int64_t width = part.bytes() / rows;
      for (int64_t row = 0; row < rows; ++row) {
        std::memcpy(column + row * (bytes / rows), from + row * width, width);
      }
      column += width;
    }
    return whole;
  }

  const Node node_;
  SegmentRunner& runner_;
};

}  // namespace

std::unique_ptr<HostOp> MakeListOp(const Node& node, SegmentRunner& runner) {
  return std::make_unique<ListOp>(node, runner);
}

}  // namespace braid::engine
