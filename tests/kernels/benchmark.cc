// Times the CPU back end's kernels against oneDNN's primitives, which get the weights' layout of
// their choice. It is the evidence for each place where a kernel of Braid's own is preferred.
//
// Usage: benchmark [FILTER [THREADS]]

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <ctime>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "kernels/cpu/backend.h"
#include "kernels/cpu/onednn/primitive.h"
#include "tests/kernels/samples.h"

namespace braid::conformance {
namespace {

using cpu::onednn::AnyLayout;
using cpu::onednn::Primitive;
using cpu::onednn::StridedLayout;

// A model's weights do not stay in the cache from one run to the next, so launches take turns with
// copies that fill this much memory.
constexpr int64_t kWeightBytes = int64_t{96} << 20;
constexpr int64_t kMostCopies = 64;
constexpr int kRounds = 9;

struct Problem {
  std::string name;
  std::function<Call()> call;
};

Problem MatMul(const Shape& a, const Shape& b, bool constant) {
  return {absl::StrCat("matmul ", engine::ShapeToString(a), constant ? " constant " : " ",
                       engine::ShapeToString(b)),
          [=] { return MatMulCall(a, b, constant); }};
}

Problem Window(int64_t edge, int64_t channels, int64_t filters, int64_t kernel, int64_t stride) {
  return {
      absl::StrCat(filters == 0 ? "pool " : "conv ", kernel, "x", kernel, "/", stride, " on ", edge,
                   "x", edge, "x", channels, filters == 0 ? "" : absl::StrCat(" to ", filters)),
      [=] { return WindowCall({edge, channels, filters, kernel, stride}); }};
}

std::vector<Problem> Problems() {
  return {
      MatMul({16, 384}, {384, 384}, true),
      MatMul({128, 384}, {384, 384}, true),
      MatMul({128, 384}, {384, 1536}, true),
      MatMul({128, 1536}, {1536, 384}, true),
      MatMul({1024, 384}, {384, 1536}, true),
      MatMul({1, 2048}, {2048, 2048}, true),
      MatMul({1, 768}, {768, 3072}, true),
      MatMul({2, 768}, {768, 3072}, true),
      MatMul({4, 768}, {768, 3072}, true),
      MatMul({8, 768}, {768, 3072}, true),
      MatMul({16, 768}, {768, 3072}, true),
      MatMul({512, 512}, {512, 512}, false),
      MatMul({1024, 1024}, {1024, 1024}, false),
      MatMul({1024, 3000}, {3000, 3000}, false),
      MatMul({12, 128, 32}, {12, 32, 128}, false),
      MatMul({12, 128, 128}, {12, 128, 32}, false),
      MatMul({8, 12, 128, 64}, {8, 12, 64, 128}, false),
      MatMul({64, 1, 32, 64}, {1, 16, 64, 32}, false),
      MatMul({32, 256, 64}, {32, 64, 256}, false),
      MatMul({96, 128, 128}, {96, 128, 64}, false),
      MatMul({4096, 3, 3}, {4096, 3, 3}, false),
      MatMul({4096, 4, 4}, {4096, 4, 4}, false),
      MatMul({4096, 8, 8}, {4096, 8, 8}, false),
      MatMul({1024, 13, 13}, {1024, 13, 13}, false),
      MatMul({1024, 16, 16}, {1024, 16, 16}, false),
      MatMul({512, 24, 24}, {512, 24, 24}, false),
      MatMul({8, 4, 1, 64}, {8, 1, 64, 1024}, false),
      Window(56, 64, 256, 1, 1),
      Window(56, 256, 64, 1, 1),
      Window(28, 128, 512, 1, 1),
      Window(28, 512, 128, 1, 1),
      Window(14, 256, 1024, 1, 1),
      Window(14, 1024, 256, 1, 1),
      Window(7, 512, 2048, 1, 1),
      Window(7, 2048, 512, 1, 1),
      Window(56, 256, 512, 1, 2),
      Window(14, 1024, 2048, 1, 2),
      Window(112, 64, 128, 3, 1),
      Window(56, 64, 64, 3, 1),
      Window(56, 16, 64, 3, 1),
      Window(56, 128, 32, 3, 1),
      Window(28, 128, 128, 3, 1),
      Window(28, 512, 512, 3, 1),
      Window(14, 256, 256, 3, 1),
      Window(7, 512, 512, 3, 1),
      Window(56, 128, 128, 3, 2),
      Window(28, 256, 256, 3, 2),
      Window(14, 512, 512, 3, 2),
      Window(28, 32, 96, 5, 1),
      Window(224, 3, 64, 7, 2),
      Window(112, 64, 0, 3, 2),
      Window(14, 512, 0, 3, 1),
  };
}

const int64_t* List(const Call& call, const std::string& attribute) {
  return std::get<std::vector<int64_t>>(call.attributes.at(attribute)).data();
}

// As the operator's definition counts them, whatever an algorithm saves.
double Flops(const Call& call) {
  const auto outputs = static_cast<double>(call.outputs[0].size());
  const Shape& x = call.inputs[0]->array.shape;
  if (call.op == "MatMul") return 2 * outputs * x.back();
  const int64_t edge = *List(call, "kernel_shape");
  return outputs * edge * edge * (call.op == "Conv" ? 2 * x[1] : 1);
}

cpu::onednn::Layout LayoutOf(const Input& input) {
  const Shape& shape = input.array.shape;
  return (input.constant ? AnyLayout(shape) : StridedLayout({kFloat32, shape, input.strides}))
      .value();
}

absl::StatusOr<Primitive> CreatePrimitive(const Call& call, int threads) {
  const auto x = LayoutOf(*call.inputs.front());
  const auto w = LayoutOf(*call.inputs.back());
  const auto y = StridedLayout(call.outputs[0]).value();
  const dnnl_dims_t gaps = {};
  return Primitive::Create(threads, [&](auto* descriptor, auto engine, auto attributes) {
    if (call.op == "MatMul") {
      return dnnl_matmul_primitive_desc_create(descriptor, engine, x.get(), w.get(), nullptr,
                                               y.get(), attributes);
    }
    const int64_t* pads = List(call, "pads");
    if (call.op == "MaxPool") {
      return dnnl_pooling_forward_primitive_desc_create(
          descriptor, engine, dnnl_forward_inference, dnnl_pooling_max, x.get(), y.get(),
          List(call, "strides"), List(call, "kernel_shape"), gaps, pads, pads, attributes);
    }
    return dnnl_convolution_forward_primitive_desc_create(
        descriptor, engine, dnnl_forward_inference, dnnl_convolution_direct, x.get(), w.get(),
        nullptr, y.get(), List(call, "strides"), gaps, pads, pads, attributes);
  });
}

class LibraryKernel final : public engine::Kernel {
 public:
  explicit LibraryKernel(Primitive primitive) : primitive_(std::move(primitive)) {}

  absl::Status Launch(engine::Context& context, const engine::LaunchArgs& args) const override {
    return primitive_.Execute(&context, {{DNNL_ARG_SRC, args.input(0)},
                                         {DNNL_ARG_WEIGHTS, args.input(1)},
                                         {DNNL_ARG_DST, args.output(0)},
                                         {DNNL_ARG_SCRATCHPAD, args.scratch.data}});
  }

 private:
  const Primitive primitive_;
};

// Only the time matters, so the library's packed weights are zeros.
Preparation PrepareLibrary(const Call& call, int threads) {
  const Primitive primitive = CreatePrimitive(call, threads).value();
  Preparation prepared{.outputs = call.outputs,
                       .scratch_bytes = primitive.bytes(DNNL_ARG_SCRATCHPAD),
                       .kernel = std::make_unique<LibraryKernel>(primitive)};
  for (const std::optional<Input>& input : call.inputs) {
    prepared.inputs.push_back({.desc = {kFloat32, input->array.shape, input->strides}});
    if (!input->constant) continue;
    prepared.inputs.back().packed = {"", std::vector<std::byte>(primitive.bytes(DNNL_ARG_WEIGHTS))};
  }
  return prepared;
}

// One thread is timed by its use of the processor, which other programs disturb less.
double Microseconds(const engine::Device& device) {
  if (device.rates().lanes == 1) return 1e6 * static_cast<double>(std::clock()) / CLOCKS_PER_SEC;
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::duration<double, std::micro>(now).count();
}

class Timer {
 public:
  Timer(engine::Device& device, const Call& call, Preparation prepared, int64_t copies)
      : device_(device),
        prepared_(std::move(prepared)),
        bound_(BoundCall::Bind(device, call, prepared_, {}).value()),
        context_(device.CreateContext(engine::Role::kCompute).value()),
        launches_(copies, bound_->args()) {
    if (call.inputs.size() < 2 || !prepared_.inputs[1].packed) return;
    const std::vector<std::byte>& weights = prepared_.inputs[1].packed->bytes;
    for (engine::LaunchArgs& args : launches_) {
      memory_.push_back(
          device.Allocate(std::ssize(weights), engine::MemoryUse::kPersistent).value());
      std::byte* copy = memory_.back().get();
      args.inputs = inputs_.emplace_back(std::vector{
          args.inputs[0], engine::Region{copy, copy, std::ranges::copy(weights, copy).out}});
    }
  }

  absl::Status Round() {
    const double start = Microseconds(device_);
    for (const engine::LaunchArgs& args : launches_) {
      BRAID_RETURN_IF_ERROR(context_->Launch(*prepared_.kernel, args));
    }
    engine::Context* const contexts[] = {context_.get()};
    BRAID_RETURN_IF_ERROR(device_.Synchronize(contexts));
    microseconds_.push_back((Microseconds(device_) - start) /
                            static_cast<double>(launches_.size()));
    return absl::OkStatus();
  }

  double Median() {
    std::ranges::sort(microseconds_);
    return microseconds_[microseconds_.size() / 2];
  }

 private:
  engine::Device& device_;
  const Preparation prepared_;
  const std::unique_ptr<BoundCall> bound_;
  const std::unique_ptr<engine::Context> context_;
  std::vector<engine::LaunchArgs> launches_;
  std::vector<engine::Memory> memory_;
  std::vector<std::vector<engine::Region>> inputs_;
  std::vector<double> microseconds_;
};

absl::Status Compare(const std::string& filter, int threads) {
  BRAID_ASSIGN_OR_RETURN(const auto device, cpu::CpuBackend().open(0, {.threads = threads}));
  std::printf("%s; %d threads\n%-48s %9s %8s %10s %8s %6s\n", engine::DescribeCpu().c_str(),
              threads, "", "Braid, us", "GFLOP/s", "oneDNN, us", "GFLOP/s", "ratio");
  for (const Problem& problem : Problems()) {
    if (!absl::StrContains(problem.name, filter)) continue;
    const Call call = problem.call();
    const int64_t bytes = std::ssize(call.inputs.back()->array.values) * int64_t{sizeof(float)};
    const int64_t copies = std::clamp<int64_t>(kWeightBytes / bytes, 1, kMostCopies);
    BRAID_ASSIGN_OR_RETURN(Preparation prepared, Prepare(*device, call));
    Timer ours(*device, call, std::move(prepared), copies);
    Timer theirs(*device, call, PrepareLibrary(call, threads), copies);
    for (int round = 0; round < kRounds; ++round) {
      BRAID_RETURN_IF_ERROR(ours.Round());
      BRAID_RETURN_IF_ERROR(theirs.Round());
    }
    const double a = ours.Median();
    const double b = theirs.Median();
    std::printf("%-48s %9.1f %8.0f %10.1f %8.0f %6.2f\n", problem.name.c_str(), a,
                Flops(call) / a / 1000, b, Flops(call) / b / 1000, a / b);
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace braid::conformance

int main(int argc, char** argv) {
  int threads = braid::engine::UsableCores();
  if (argc > 3 || (argc == 3 && (!absl::SimpleAtoi(argv[2], &threads) || threads < 1))) {
    std::fputs("Usage: benchmark [FILTER [THREADS]]\n", stderr);
    return 2;
  }
  const absl::Status status = braid::conformance::Compare(argc > 1 ? argv[1] : "", threads);
  if (!status.ok()) std::fprintf(stderr, "%s\n", status.ToString().c_str());
  return status.ok() ? 0 : 1;
}
