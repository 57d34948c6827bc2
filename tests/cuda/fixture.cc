#include "tests/cuda/fixture.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "engine/device/cuda/cuda_device.h"
#include "kernels/cuda/backend.h"
#include "tests/cuda/target.h"

namespace braid::cuda::test {
namespace {

using engine::Region;
using engine::TensorDesc;

// All bits set is a NaN in every floating-point type.
constexpr std::byte kGarbage{0xFF};

Array Blank(const TensorDesc& desc) {
  const TensorDesc::Span span = desc.ByteSpan();
  return {desc, -span.begin, std::vector(span.end - span.begin, kGarbage)};
}

class Preparation final : public engine::PrepareContext {
 public:
  explicit Preparation(Prepared& prepared) : prepared_(prepared), call_(prepared.call) {
    node_ = {.op = call_.op, .attributes = call_.attributes};
    node_.inputs.resize(call_.inputs.size());
    node_.outputs.resize(call_.outputs.size());
    prepared_.ignored.resize(call_.inputs.size());
  }

  bool allows_in_place() const { return allows_in_place_; }

  const engine::Node& node() const override { return node_; }
  const TensorDesc& input(int index) const override { return call_.inputs.at(index).desc; }
  const TensorDesc& output(int index) const override { return call_.outputs.at(index); }
  Tensor constant(int /*index*/) const override { return {}; }

  absl::Status RequireInputOrder(int index, std::span<const int64_t> order) override {
    Array& given = call_.inputs.at(index);
    if (given.desc.IsDense(order)) return absl::OkStatus();
    Array dense = Blank(TensorDesc::Dense(given.desc.dtype, given.desc.shape, order));
    dense.Assign(given.Values());
    given = std::move(dense);
    ++prepared_.copies;
    return absl::OkStatus();
  }

  absl::Status PackConstant(int /*index*/, std::string_view /*layout*/, int64_t /*bytes*/,
                            const Packer& /*pack*/) override {
    return absl::InternalError("packed an input that is not constant");
  }

  void SetOutputOrder(int index, std::span<const int64_t> order) override {
    call_.outputs.at(index) = TensorDesc::Dense(output(index).dtype, output(index).shape, order);
  }

  void IgnoreInput(int index) override { prepared_.ignored.at(index) = true; }
  void AllowInPlace(int input_index) override { allows_in_place_ |= input_index == 0; }
  void SetScratchBytes(int64_t bytes) override { prepared_.scratch_bytes = bytes; }

 private:
  Prepared& prepared_;
  Call& call_;
  engine::Node node_;
  bool allows_in_place_ = false;
};

// Operands end to end in one block, with garbage around each.
class Image {
 public:
  // Returns where the array's bytes start.
  int64_t Add(const Array& array) {
    const int64_t start = std::ssize(bytes_);
    bytes_.insert(bytes_.end(), array.bytes.begin(), array.bytes.end());
    bytes_.resize((bytes_.size() / kGap + 2) * kGap, kGarbage);
    return start;
  }

  const std::vector<std::byte>& bytes() const { return bytes_; }

 private:
  static constexpr int64_t kGap = engine::kScratchAlignment;

  std::vector<std::byte> bytes_ = std::vector(kGap, kGarbage);
};

Region RegionOf(const Array& array, std::byte* start) {
  const TensorDesc::Span span = array.desc.ByteSpan();
  std::byte* data = start + array.origin;
  return {data, data + span.begin, data + span.end};
}

}  // namespace

TensorDesc Desc(DType dtype, const Shape& shape) { return TensorDesc::RowMajor(dtype, shape); }

void CudaTest::SetUp() {
  const engine::Backend backend = CudaBackend();
  if (const auto devices = backend.list(); !devices.ok()) {
    GTEST_SKIP() << "needs a GPU: " << devices.status().message();
  }
  // Fixed, unless --gtest_random_seed gives another.
  const int seed = GTEST_FLAG_GET(random_seed);
  seed_trace_ =
      std::make_unique<testing::ScopedTrace>(__FILE__, __LINE__, absl::StrCat("seed ", seed));
  random_.seed(seed);
  SeedTarget(seed);
  device_ = Must(backend.open(0, {}));
  context_ = Must(device_->CreateContext(engine::Role::kCompute));
}

void CudaTest::TearDown() {
  if (device_ == nullptr) return;
  context_.reset();
  device_.reset();
  ExpectTargetClean();
}

absl::Status CudaTest::Drain(const std::vector<engine::Context*>& contexts) {
  return device_->Synchronize(contexts);
}

Array CudaTest::Random(DType dtype, const Shape& shape, double low, double high) {
  return Array::Random(dtype, shape, random_, low, high);
}

Array CudaTest::RandomView(DType dtype, const Shape& shape) {
  const int rank = static_cast<int>(shape.size());
  Shape position(rank);  // Of each axis in memory.
  std::iota(position.begin(), position.end(), 0);
  if (Below(2) == 0) std::ranges::shuffle(position, random_);
  Shape steps(rank);
  Shape skipped(rank);
  Shape stored(rank);
  for (int axis = 0; axis < rank; ++axis) {
    constexpr int64_t kSteps[] = {1, 1, 1, 1, 1, 1, 2, -1};
    steps[axis] = shape[axis] == 0 ? 1 : kSteps[Below(std::size(kSteps))];
    skipped[axis] = Below(5) == 0 ? 1 : 0;
    stored[position[axis]] = shape[axis] * std::abs(steps[axis]) + skipped[axis];
  }
  Array view = Random(dtype, stored).Transposed(position);
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t start = steps[axis] < 0 ? shape[axis] - 1 : skipped[axis];
    view = view.Sliced(axis, start, shape[axis], steps[axis]);
  }
  return view;
}

absl::StatusOr<Prepared> CudaTest::Prepare(Call call) {
  Prepared prepared{.call = std::move(call)};
  Preparation preparation(prepared);
  BRAID_ASSIGN_OR_RETURN(prepared.kernel, device_->Prepare(preparation));
  if (prepared.call.in_place &&
      !(preparation.allows_in_place() && preparation.output(0).SameLayout(preparation.input(0)))) {
    return absl::InternalError("the kernel cannot run in place");
  }
  return prepared;
}

absl::StatusOr<Outcome> CudaTest::Launch(const Prepared& prepared) {
  const Call& call = prepared.call;
  Image image;
  std::vector<int64_t> input_starts;
  input_starts.reserve(call.inputs.size());
  for (const Array& input : call.inputs) input_starts.push_back(image.Add(input));
  Outcome outcome;
  std::vector<int64_t> output_starts;
  for (const TensorDesc& desc : call.outputs) {
    const bool overlays = call.in_place && outcome.outputs.empty();
    outcome.outputs.push_back(overlays ? call.inputs[0] : Blank(desc));
    output_starts.push_back(overlays ? input_starts[0] : image.Add(outcome.outputs.back()));
  }
  const Array scratch = Blank(Desc(kUInt8, {prepared.scratch_bytes}));
  const int64_t scratch_start = image.Add(scratch);

  const engine::Memory memory = ToDevice(image.bytes());
  BRAID_ASSIGN_OR_RETURN(const engine::Memory shared,
                         device_->Allocate(sizeof(uint32_t), engine::MemoryUse::kShared));
  auto* word = reinterpret_cast<uint32_t*>(shared.get());
  *word = 0;
  std::vector<Region> inputs(call.inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!prepared.ignored[i]) inputs[i] = RegionOf(call.inputs[i], memory.get() + input_starts[i]);
  }
  std::vector<Region> outputs(call.outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    outputs[i] = RegionOf(outcome.outputs[i], memory.get() + output_starts[i]);
  }
  absl::Status status = context_->Launch(
      *prepared.kernel,
      {inputs, outputs, RegionOf(scratch, memory.get() + scratch_start), {word, kStep}});
  status.Update(Drain({context_.get()}));
  BRAID_RETURN_IF_ERROR(status);
  outcome.error_word = *word;

  const std::vector<std::byte> after = FromDevice(memory.get(), std::ssize(image.bytes()));
  std::vector<std::byte> allowed = image.bytes();
  std::copy_n(&after[scratch_start], prepared.scratch_bytes, &allowed[scratch_start]);
  for (size_t i = 0; i < outputs.size(); ++i) {
    Array& output = outcome.outputs[i];
    std::copy_n(&after[output_starts[i]], output.bytes.size(), output.bytes.begin());
    for (int64_t position : output.Positions()) {
      std::copy_n(&output.bytes[position], DTypeSize(output.desc.dtype),
                  &allowed[output_starts[i] + position]);
    }
  }
  if (after != allowed) return absl::InternalError("the kernel wrote outside its outputs");
  return outcome;
}

Array CudaTest::Compute(Call call) {
  Outcome outcome = Must(Launch(Must(Prepare(std::move(call)))));
  EXPECT_EQ(outcome.error_word, 0U);
  return std::move(outcome.outputs[0]);
}

engine::Memory CudaTest::ToDevice(const std::vector<std::byte>& bytes) {
  engine::Memory memory = Must(device_->Allocate(std::ssize(bytes), engine::MemoryUse::kArena));
  EXPECT_EQ(device_->Write(memory.get(), bytes), absl::OkStatus());
  return memory;
}

std::vector<std::byte> CudaTest::FromDevice(const std::byte* data, int64_t count) {
  std::vector<std::byte> bytes(count);
  EXPECT_EQ(cudaMemcpyAsync(bytes.data(), data, count, cudaMemcpyDefault,
                            CudaContext::Of(*context_).stream()),
            cudaSuccess);
  EXPECT_EQ(Drain({context_.get()}), absl::OkStatus());
  return bytes;
}

}  // namespace braid::cuda::test
