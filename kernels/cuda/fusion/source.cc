#include "kernels/cuda/fusion/source.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "absl/strings/substitute.h"
#include "kernels/portable/dispatch.h"
#include "kernels/portable/layout.h"

namespace braid::cuda::fusion {
namespace {

using engine::ChainStep;

static_assert(kMaxOperands == 1 + engine::kMaxChainInputs && kMaxAxes == engine::kMaxChainRank);

// The widest load of a thread, and the most copies of a chain's arithmetic that are worth making.
constexpr int64_t kVectorBytes = 16;
constexpr int64_t kMaxWidth = 8;

// The error word is in host memory, which other GPUs and the host may write too.
constexpr char kKernel[] = R"(
namespace braid::cuda::fusion {

extern "C" __global__ void __launch_bounds__($0) $1(const __grid_constant__ Args args) {
  constexpr int kWidth = $2;
  const int64_t threads = int64_t{gridDim.x} * blockDim.x;
  bool fault = false;
  for (int64_t item = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; item < args.items;
       item += threads) {
    const Site site = Locate(args, kWidth, item);
$3    Store(args, site, x$4);
  }
  if (fault) atomicCAS(args.fault_word, 0U, args.fault_code);
}

}
)";

std::string_view TypeName(DType dtype) {
  switch (dtype) {
    case kBool:
      return "bool";
    case kInt8:
      return "signed char";
    case kUInt8:
      return "unsigned char";
    case kInt16:
      return "short";
    case kUInt16:
      return "unsigned short";
    case kInt32:
      return "int";
    case kUInt32:
      return "uint32_t";
    case kInt64:
      return "int64_t";
    case kUInt64:
      return "uint64_t";
    case kFloat16:
      return "Float16";
    case kBFloat16:
      return "BFloat16";
    case kFloat64:
      return "double";
    default:
      break;
  }
  return "float";
}

// An expression for the step's functor. A portable functor's kName is also the name of its type.
absl::StatusOr<std::string> FunctorOf(const ChainStep& step) {
  const auto is = [&](std::string_view op, size_t arity) {
    return step.op == op && step.operands.size() == arity;
  };
  if (is("Cast", 1) || is("Pow", 2) || is("Where", 3)) return absl::StrCat(step.op, "{}");
  if (is("LeakyRelu", 1) || is("Elu", 1)) {
    // As bits, since NVRTC has no spelling for infinity or NaN.
    return absl::StrCat("portable::", step.op, "{{}, BitCast<float>(",
                        std::bit_cast<uint32_t>(step.alpha), "U)}");
  }
  if ((step.operands.size() == 1 && portable::Lists(portable::UnaryFunctors{}, step.op)) ||
      (step.operands.size() == 2 && portable::Lists(portable::BinaryFunctors{}, step.op))) {
    return absl::StrCat("portable::", step.op, "{}");
  }
  return engine::Unsupported("there is no functor for ", step.op, " on ", step.operands.size(),
                             " operands");
}

}  // namespace

absl::StatusOr<Source> Generate(std::span<const DType> inputs, std::span<const ChainStep> steps) {
  int64_t widest = DTypeSize(steps.back().dtype);
  std::string lines;
  int values = 0;
  for (DType dtype : inputs) {
    widest = std::max<int64_t>(widest, DTypeSize(dtype));
    absl::SubstituteAndAppend(&lines, "    const auto x$0 = Load<$1, kWidth>(args, site, $2);\n",
                              values, TypeName(dtype), values + 1);
    ++values;
  }
  for (const ChainStep& step : steps) {
    BRAID_ASSIGN_OR_RETURN(const std::string functor, FunctorOf(step));
    absl::SubstituteAndAppend(&lines, "    const auto x$0 = Apply<$1>($2, fault", values++,
                              TypeName(step.dtype), functor);
    for (int operand : step.operands) absl::StrAppend(&lines, ", x", operand);
    lines += ");\n";
  }
  const int width = static_cast<int>(std::min(kVectorBytes / widest, kMaxWidth));
  return Source{absl::Substitute(kKernel, kThreads, kEntryName, width, lines, values - 1), width};
}

absl::StatusOr<Args> MakeArgs(const engine::TensorDesc& output,
                              std::span<const engine::TensorDesc> inputs, int width) {
  if (inputs.size() >= kMaxOperands || output.rank() > kMaxAxes) {
    return engine::Unsupported("a fused kernel takes at most ", kMaxOperands - 1, " inputs and ",
                               kMaxAxes, " axes");
  }
  // The spare operands are like the output, so they keep no loops from merging.
  std::array<engine::TensorDesc, kMaxOperands> operands;
  operands.fill(output);
  std::ranges::copy(inputs, operands.begin() + 1);
  const portable::Loop<kMaxOperands> loop = portable::MakeLoop<kMaxOperands>(operands);

  Args args = {};
  args.rank = std::max(loop.rank, 1);
  for (int axis = 0; axis < args.rank; ++axis) {
    args.axes[axis].extent = loop.axes[axis].extent;
    std::ranges::copy(loop.axes[axis].strides, args.axes[axis].strides);
  }
  const int64_t row = args.axes[0].extent;
  args.items = loop.size / row * portable::CeilDiv(row, width);
  return args;
}

}  // namespace braid::cuda::fusion
