#include "tests/cuda/fixture.h"

#include <algorithm>
#include <utility>

#include "kernels/cuda/backend.h"
#include "tests/cuda/target.h"

namespace braid::cuda::test {
namespace {

int Seed() { return GTEST_FLAG_GET(random_seed); }

}  // namespace

Call UnaryCall(const char* op, const Input& x, Attributes attributes) {
  return {
      op, {x}, std::move(attributes), {engine::TensorDesc::RowMajor(x.array.dtype, x.array.shape)}};
}

CudaTest::CudaTest()
    : random_(Seed()), seed_trace_(__FILE__, __LINE__, absl::StrCat("seed ", Seed())) {}

void CudaTest::SetUp() {
  const engine::Backend backend = CudaBackend();
  if (const auto devices = backend.list(); !devices.ok()) {
    GTEST_SKIP() << "needs a GPU: " << devices.status().message();
  }
  SeedTarget(Seed());
  device_ = Must(backend.open(0, {}));
  launcher_ = Must(conformance::Launcher::Create(*device_));
}

void CudaTest::TearDown() {
  if (device_ == nullptr) return;
  launcher_ = {};
  device_.reset();
  ExpectTargetClean();
}

absl::Status CudaTest::Drain(const std::vector<engine::Context*>& contexts) {
  return device_->Synchronize(contexts);
}

Input CudaTest::Random(const Shape& shape, DType dtype) {
  const Real bound = engine::IsFloat(dtype) ? 1 : 1e6;
  return Input::RowMajor(random_.Independent(dtype, shape, -bound, bound));
}

absl::StatusOr<Array> CudaTest::Compute(const Call& call, conformance::BoundCall::Options options) {
  options.launcher = &launcher_;
  BRAID_ASSIGN_OR_RETURN(const Preparation prepared, Prepare(*device_, call));
  BRAID_ASSIGN_OR_RETURN(const auto bound,
                         conformance::BoundCall::Bind(*device_, call, prepared, options));
  BRAID_RETURN_IF_ERROR(bound->Launch());
  BRAID_RETURN_IF_ERROR(bound->CheckBounds());
  return std::move(bound->Outputs()[0]);
}

engine::Memory CudaTest::Zeros(int64_t bytes) {
  engine::Memory memory = Must(device_->Allocate(bytes, engine::MemoryUse::kArena));
  EXPECT_EQ(device_->Write(memory.get(), std::vector<std::byte>(bytes)), absl::OkStatus());
  return memory;
}

bool CudaTest::Relay(bool wait) {
  constexpr int64_t kCount = 1000;
  constexpr int64_t kBytes = kCount * sizeof(float);
  const Input input = Random({kCount});
  std::vector<float> x(input.array.values.begin(), input.array.values.end());
  std::vector<float> y(kCount);
  const Preparation upload = Must(Prepare(*device_, UnaryCall("Upload", input)));
  const Preparation negate = Must(Prepare(*device_, UnaryCall("Neg", input)));
  const Preparation download = Must(Prepare(*device_, UnaryCall("Download", input)));
  const engine::Memory given = Zeros(kBytes);
  const engine::Memory negated = Zeros(kBytes);
  const auto copier = Must(device_->CreateContext(engine::Role::kCopy));
  const auto uploaded = Must(device_->CreateEvent(false));
  const auto computed = Must(device_->CreateEvent(false));

  const auto launch = [&](engine::Context& on, const Preparation& step, void* from, void* to) {
    const engine::Region inputs[] = {RegionAt(static_cast<std::byte*>(from), kBytes)};
    const engine::Region outputs[] = {RegionAt(static_cast<std::byte*>(to), kBytes)};
    return on.Launch(*step.kernel, {inputs, outputs});
  };
  absl::Status status = launch(*copier, upload, x.data(), given.get());
  status.Update(copier->Record(*uploaded));
  if (wait) status.Update(context().Wait(*uploaded));
  status.Update(launch(context(), negate, given.get(), negated.get()));
  status.Update(context().Record(*computed));
  status.Update(copier->Wait(*computed));
  status.Update(launch(*copier, download, negated.get(), y.data()));
  status.Update(Drain({copier.get(), &context()}));
  EXPECT_EQ(status, absl::OkStatus());
  return std::ranges::equal(x, y, [](float before, float after) { return after == -before; });
}

}  // namespace braid::cuda::test
