#include "tests/conformance/call.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <stdexcept>
#include <utility>

#include "engine/core/host_tensor.h"
#include "tests/conformance/operand.h"

namespace braid::conformance {
namespace {

using engine::ShapeToString;
using engine::TensorDesc;

TensorDesc Bytes(int64_t count) { return TensorDesc::RowMajor(kUInt8, {count}); }

bool RepeatsAlong(const Array& array, int axis) {
  bool repeats = true;
  ForEachIndex(array.shape, [&](const Shape& index) {
    if (!repeats) return;
    Shape first = index;
    first[axis] = 0;
    repeats = array[first] == array[index];
  });
  return repeats;
}

class FakeContext final : public engine::PrepareContext {
 public:
  FakeContext(const Call& call, Preparation& prepared, Random* vary)
      : call_(call),
        prepared_(prepared),
        vary_(vary),
        node_{"tested", call.op, {}, {}, call.attributes} {
    engine::ValueId next = 0;
    for (const std::optional<Input>& input : call.inputs) {
      node_.inputs.push_back(input ? next++ : engine::kNoValue);
      prepared.inputs.emplace_back();
      if (input)
        prepared.inputs.back().desc = {input->array.dtype, input->array.shape, input->strides};
    }
    for (size_t i = 0; i < call.outputs.size(); ++i) node_.outputs.push_back(next++);
    prepared.outputs = call.outputs;
  }

  const engine::Node& node() const override { return node_; }
  const TensorDesc& input(int index) const override { return prepared_.inputs.at(index).desc; }
  const TensorDesc& output(int index) const override { return prepared_.outputs.at(index); }

  Tensor constant(int index) const override {
    const Input& input = call_.inputs.at(index).value();
    if (!input.constant) return {};
    Tensor tensor = engine::AllocateTensor(input.array.dtype, input.array.shape).value();
    auto* element = static_cast<std::byte*>(tensor.data());
    for (Real value : input.array.values) {
      Encode(input.array.dtype, value, element);
      element += DTypeSize(input.array.dtype);
    }
    return tensor;
  }

  absl::Status RequireInputOrder(int index, std::span<const int64_t> order) override {
    Preparation::InputUse& use = prepared_.inputs.at(index);
    if (use.desc.IsDense(order)) return absl::OkStatus();
    use.desc = TensorDesc::Dense(use.desc.dtype, use.desc.shape, order);
    use.copied = true;
    return absl::OkStatus();
  }

  absl::Status PackConstant(int index, std::string_view layout, int64_t bytes,
                            const Packer& pack) override {
    if (!call_.inputs.at(index).value().constant) return engine::Invalid("packs a variable");
    BRAID_ASSIGN_OR_RETURN(const engine::HostMemory memory, engine::AllocateHost(bytes));
    std::memset(memory.get(), 0xff, bytes);
    BRAID_RETURN_IF_ERROR(pack(memory.get()));
    prepared_.inputs[index].packed = {std::string(layout), {memory.get(), memory.get() + bytes}};
    return absl::OkStatus();
  }

  void IgnoreInput(int index) override { prepared_.inputs.at(index).ignored = true; }
  void AllowInPlace(int index) override { prepared_.inputs.at(index).in_place = true; }
  void SetScratchBytes(int64_t bytes) override { prepared_.scratch_bytes = bytes; }

  void SetOutputOrder(int index, std::span<const int64_t> order) override {
    TensorDesc& desc = prepared_.outputs.at(index);
    desc = TensorDesc::Dense(desc.dtype, desc.shape, order);
  }

  void AllowGapsInOutput() override {
    prepared_.choices += " gaps";
    if (vary_ == nullptr) return;
    TensorDesc& desc = prepared_.outputs.at(0);
    Shape order = engine::RowMajorOrder(desc.rank());
    std::ranges::stable_sort(order, std::greater(), [&](int64_t axis) {
      return std::pair(desc.strides[axis], desc.shape[axis]);
    });
    Shape whole = desc.shape;
    for (int64_t& extent : whole) extent += extent > 1 && vary_->OneIn(2) ? vary_->Int(1, 3) : 0;
    desc.strides = TensorDesc::Dense(desc.dtype, whole, order).strides;
    prepared_.choices += ShapeToString(desc.strides);
  }

  int64_t Choose(const engine::Knob& knob) override {
    int64_t value = knob.preferred;
    if (vary_ != nullptr) {
      value = vary_->Pick(Shape{knob.least, knob.most, vary_->Int(knob.least, knob.most)});
    }
    absl::StrAppend(&prepared_.choices, " ", knob.name, "=", value);
    return value;
  }

 private:
  const Call& call_;
  Preparation& prepared_;
  Random* vary_;
  engine::Node node_;
};

}  // namespace

Input Input::Ordered(Array array, const Shape& order) {
  Shape strides = TensorDesc::Dense(array.dtype, array.shape, order).strides;
  return {std::move(array), std::move(strides)};
}

Input Input::RowMajor(Array array) {
  const Shape order = engine::RowMajorOrder(static_cast<int>(array.shape.size()));
  return Ordered(std::move(array), order);
}

Input Input::ChannelsLast(Array array) {
  const Shape order = engine::ChannelsLastOrder(static_cast<int>(array.shape.size()));
  return Ordered(std::move(array), order);
}

Input Input::Constant(Array array) {
  Input input = RowMajor(std::move(array));
  input.constant = true;
  return input;
}

Input Input::Anyhow(Array array, Random& random) {
  const int rank = static_cast<int>(array.shape.size());
  if (random.OneIn(3)) return RowMajor(std::move(array));
  if (random.OneIn(3)) return Ordered(std::move(array), random.Permutation(rank));
  Shape strides = ScatteredStrides(array.shape, random);
  for (int axis = 0; axis < rank; ++axis) {
    if (array.shape[axis] > 1 && RepeatsAlong(array, axis)) strides[axis] = 0;
  }
  return {std::move(array), std::move(strides)};
}

Shape ScatteredStrides(const Shape& shape, Random& random) {
  const int rank = static_cast<int>(shape.size());
  const Shape order = random.OneIn(2) ? engine::RowMajorOrder(rank) : random.Permutation(rank);
  Shape strides(rank);
  int64_t stride = 1;
  for (int position = rank; position-- > 0;) {
    const int64_t axis = order[position];
    if (random.OneIn(4)) stride += random.Int(1, 3);
    strides[axis] = random.OneIn(6) ? -stride : stride;
    if (shape[axis] == 1) strides[axis] = random.Int(-9, 9);
    stride *= std::max<int64_t>(shape[axis], 1);
  }
  return strides;
}

std::string Call::Describe() const {
  std::string text = op;
  for (const std::optional<Input>& input : inputs) {
    if (!input) {
      text += " (omitted)";
      continue;
    }
    absl::StrAppend(&text, " (", DTypeName(input->array.dtype), " ",
                    ShapeToString(input->array.shape), " by ", ShapeToString(input->strides),
                    input->constant ? ", constant)" : ")");
  }
  for (const auto& [name, value] : attributes) {
    absl::StrAppend(&text, " ", name, "=");
    if (const auto* number = std::get_if<int64_t>(&value)) absl::StrAppend(&text, *number);
    if (const auto* number = std::get_if<float>(&value)) absl::StrAppend(&text, *number);
    if (const auto* word = std::get_if<std::string>(&value)) text += *word;
    if (const auto* list = std::get_if<std::vector<int64_t>>(&value)) text += ShapeToString(*list);
  }
  return text;
}

absl::StatusOr<Preparation> Prepare(engine::Device& device, const Call& call, Random* vary) {
  Preparation prepared;
  FakeContext context(call, prepared, vary);
  BRAID_ASSIGN_OR_RETURN(prepared.kernel, device.Prepare(context));
  return prepared;
}

absl::StatusOr<Launcher> Launcher::Create(engine::Device& device) {
  Launcher launcher;
  BRAID_ASSIGN_OR_RETURN(launcher.context, device.CreateContext(engine::Role::kCompute));
  BRAID_ASSIGN_OR_RETURN(launcher.error_words,
                         device.Allocate(2 * sizeof(uint32_t), engine::MemoryUse::kShared));
  return launcher;
}

BoundCall::BoundCall(engine::Device& device, const engine::Kernel& kernel)
    : device_(device), kernel_(kernel) {}

BoundCall::~BoundCall() = default;

absl::StatusOr<std::unique_ptr<BoundCall>> BoundCall::Bind(engine::Device& device, const Call& call,
                                                           const Preparation& prepared,
                                                           const Options& options) {
  std::unique_ptr<BoundCall> bound(new BoundCall(device, *prepared.kernel));
  BRAID_ASSIGN_OR_RETURN(
      bound->launcher_, options.launcher != nullptr ? *options.launcher : Launcher::Create(device));
  for (const TensorDesc& desc : prepared.outputs) {
    BRAID_ASSIGN_OR_RETURN(Operand output, Operand::Allocate(device, desc, options.misalignment));
    bound->outputs_.push_back(output.region());
    bound->written_.push_back(std::move(output));
  }
  bound->inputs_.resize(call.inputs.size());
  for (int i = 0; i < std::ssize(call.inputs); ++i) {
    const Preparation::InputUse& use = prepared.inputs[i];
    if (!call.inputs[i] || use.ignored) continue;
    if (i == options.in_place_input) {
      bound->written_[0].Write(call.inputs[i]->array);
      bound->inputs_[i] = bound->outputs_[0];
      continue;
    }
    BRAID_ASSIGN_OR_RETURN(Operand input,
                           use.packed
                               ? Operand::Allocate(device, Bytes(std::ssize(use.packed->bytes)), 0)
                               : Operand::Allocate(device, use.desc, options.misalignment));
    if (use.packed) {
      input.Write(use.packed->bytes);
    } else {
      input.Write(call.inputs[i]->array);
    }
    bound->inputs_[i] = input.region();
    bound->snapshots_.push_back(input.Snapshot());
    bound->read_.push_back(std::move(input));
  }
  bound->args_ = {.inputs = bound->inputs_, .outputs = bound->outputs_};
  if (prepared.scratch_bytes > 0) {
    BRAID_ASSIGN_OR_RETURN(Operand scratch,
                           Operand::Allocate(device, Bytes(prepared.scratch_bytes), 0));
    bound->args_.scratch = scratch.region();
    bound->written_.push_back(std::move(scratch));
  }
  for (const auto* operands : {&bound->read_, &bound->written_}) {
    for (const Operand& operand : *operands) BRAID_RETURN_IF_ERROR(operand.Upload(device));
  }
  auto* const words = new (bound->launcher_.error_words.get()) uint32_t[2]{};
  bound->args_.faults = {.word = words, .gpu_word = words + 1};
  return bound;
}

absl::Status BoundCall::Launch() {
  absl::Status status = launcher_.context->Launch(kernel_, args_);
  engine::Context* const contexts[] = {launcher_.context.get()};
  status.Update(device_.Synchronize(contexts));
  return status;
}

absl::Status BoundCall::CheckBounds() const {
  if (!device_.shares_host_memory() && *args_.faults.word != 0) {
    return absl::InternalError("wrote to the host's error word");
  }
  for (const auto* operands : {&read_, &written_}) {
    for (const Operand& operand : *operands) {
      BRAID_RETURN_IF_ERROR(operand.Download(device_, *launcher_.context));
    }
  }
  for (size_t i = 0; i < read_.size(); ++i) {
    if (read_[i].Snapshot() != snapshots_[i]) return absl::InternalError("wrote to an input");
  }
  for (size_t i = 0; i < written_.size(); ++i) {
    if (written_[i].PoisonIsIntact()) continue;
    return absl::InternalError(i < outputs_.size() ? "wrote outside an output"
                                                   : "wrote outside its scratch");
  }
  return absl::OkStatus();
}

std::vector<Array> BoundCall::Outputs() const {
  std::vector<Array> arrays;
  arrays.reserve(outputs_.size());
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const absl::Status status = written_[i].Download(device_, *launcher_.context);
    if (!status.ok()) throw std::runtime_error(status.ToString());
    arrays.push_back(written_[i].Read());
  }
  return arrays;
}

std::optional<engine::Fault> BoundCall::fault() const {
  if (!args_.faults.Any()) return std::nullopt;
  return static_cast<engine::Fault>(args_.faults.First());
}

}  // namespace braid::conformance
