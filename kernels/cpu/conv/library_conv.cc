// Convolution by oneDNN.

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "engine/core/host_tensor.h"
#include "kernels/cpu/conv/conv.h"
#include "kernels/cpu/copy.h"
#include "kernels/cpu/matmul/matmul.h"
#include "kernels/cpu/onednn/primitive.h"

namespace braid::cpu {
namespace {

using engine::Shape;
using engine::TensorDesc;
using onednn::Primitive;

// oneDNN does not tell a primitive's size. This fits what one adds to resident memory: a depthwise
// one lists its taps for each way in which the window can meet the border.
int64_t PrimitiveBytes(const Convolution& conv) {
  constexpr int64_t kMostTaps = 256;
  if (conv.groups == 1 || conv.channels > 1) return 64 << 10;
  int64_t taps = 1;
  for (const WindowAxis& axis : conv.window) taps = std::min(taps * axis.kernel, kMostTaps);
  return (80 << 10) + 32 * taps * taps;
}
constexpr int64_t kReorderBytes = 18 << 10;

struct LibraryConv final : engine::Kernel {
  LibraryConv(Primitive primitive, int64_t bytes)
      : convolve(std::move(primitive)), primitive_bytes(bytes) {}

  int64_t held_bytes() const override {
    return sizeof(*this) + primitive_bytes + (pack ? kReorderBytes : 0);
  }

  absl::Status Launch(engine::Context& context, const engine::LaunchArgs& args) const override {
    const std::byte* weights = args.input(1);
    std::byte* scratchpad = args.scratch.data + scratchpad_offset;
    if (pack) {
      BRAID_RETURN_IF_ERROR(pack->Execute(&context, {{DNNL_ARG_FROM, weights},
                                                     {DNNL_ARG_TO, args.scratch.data},
                                                     {DNNL_ARG_SCRATCHPAD, scratchpad}}));
      weights = args.scratch.data;
    }
    // oneDNN adds to what the result holds.
    if (copy_residual && args.input(kResidualInput) != args.output(0)) {
      copy_residual->Run(context, args.input(kResidualInput), args.output(0));
    }
    BRAID_RETURN_IF_ERROR(convolve.Execute(&context, {{DNNL_ARG_SRC, args.input(0)},
                                                      {DNNL_ARG_WEIGHTS, weights},
                                                      {DNNL_ARG_BIAS, args.input(kBiasInput)},
                                                      {DNNL_ARG_DST, args.output(0)},
                                                      {DNNL_ARG_SCRATCHPAD, scratchpad}}));
    if (pixels) Activate(context, args);
    return absl::OkStatus();
  }

  // oneDNN's own Relu would turn NaN into 0.
  void Activate(engine::Context& context, const engine::LaunchArgs& args) const {
    pixels.value().Run(context, [&](const Chunk& chunk) {
      activation.Apply(args, {args.output<float>(0) + chunk.begin * filters,
                              chunk.end - chunk.begin, filters, 0, filters});
    });
  }

  Primitive convolve;
  int64_t primitive_bytes;
  std::optional<Primitive> pack;  // Puts weights that are not constant at the start of scratch.
  std::optional<Copier> copy_residual;
  Activation activation;
  std::optional<Partition> pixels;  // Of the result, if there is an activation.
  int64_t filters = 0;
  int64_t scratchpad_offset = 0;
};

// oneDNN gives groups an axis of their own.
Shape WeightsShape(const Convolution& conv) {
  Shape shape = {conv.filters, conv.channels};
  if (conv.groups > 1) shape.insert(shape.begin(), conv.groups);
  for (const WindowAxis& axis : conv.window) shape.push_back(axis.kernel);
  return shape;
}

absl::StatusOr<Primitive> CreateConv(const engine::PrepareContext& context, int threads,
                                     const Convolution& conv) {
  const auto channels_last = [](const TensorDesc& desc) {
    return onednn::StridedLayout(
        TensorDesc::Dense(kFloat32, desc.shape, engine::ChannelsLastOrder(desc.rank())));
  };
  BRAID_ASSIGN_OR_RETURN(const onednn::Layout x, channels_last(context.input(0)));
  BRAID_ASSIGN_OR_RETURN(const onednn::Layout y, channels_last(context.output(0)));
  BRAID_ASSIGN_OR_RETURN(const onednn::Layout w, onednn::AnyLayout(WeightsShape(conv)));
  onednn::Layout bias;
  if (context.node().HasInput(kBiasInput)) {
    const auto row = TensorDesc::RowMajor(kFloat32, {conv.groups * conv.filters});
    BRAID_ASSIGN_OR_RETURN(bias, onednn::StridedLayout(row));
  }
  dnnl_dims_t strides = {};
  dnnl_dims_t gaps = {};
  dnnl_dims_t before = {};
  dnnl_dims_t after = {};
  for (size_t i = 0; i < conv.window.size(); ++i) {
    strides[i] = conv.window[i].stride;
    gaps[i] = conv.window[i].dilation - 1;
    before[i] = conv.window[i].pad_before;
    after[i] = conv.window[i].pad_after;
  }
  const auto describe = [&](auto* descriptor, auto engine, auto attributes) {
    return dnnl_convolution_forward_primitive_desc_create(
        descriptor, engine, dnnl_forward_inference, dnnl_convolution_direct, x.get(), w.get(),
        bias.get(), y.get(), strides, gaps, before, after, attributes);
  };
  return Primitive::Create(threads, describe, context.node().HasInput(kResidualInput),
                           conv.operand_type);
}

}  // namespace

engine::KernelOr PrepareLibraryConv(engine::PrepareContext& context, int threads,
                                    const Convolution& conv) {
  BRAID_RETURN_IF_ERROR(
      context.RequireInputOrder(0, engine::ChannelsLastOrder(context.input(0).rank())));
  BRAID_ASSIGN_OR_RETURN(const Primitive convolve, CreateConv(context, threads, conv));
  BRAID_ASSIGN_OR_RETURN(const onednn::Layout row_major,
                         onednn::StridedLayout(TensorDesc::RowMajor(kFloat32, WeightsShape(conv))));
  const auto create_packer = [=] {
    return Primitive::Reorder(threads, row_major.get(), convolve.layout(DNNL_ARG_WEIGHTS));
  };
  const int64_t packed_bytes = convolve.bytes(DNNL_ARG_WEIGHTS);

  auto kernel = std::make_unique<LibraryConv>(convolve, PrimitiveBytes(conv));
  int64_t scratchpad_bytes = convolve.bytes(DNNL_ARG_SCRATCHPAD);
  if (const Tensor weights = context.constant(1); weights.has_value()) {
    const auto packer = [=](std::byte* packed) -> absl::Status {
      BRAID_ASSIGN_OR_RETURN(const Primitive pack, create_packer());
      BRAID_ASSIGN_OR_RETURN(const engine::HostMemory scratchpad,
                             engine::AllocateHost(pack.bytes(DNNL_ARG_SCRATCHPAD)));
      return pack.Execute(nullptr, {{DNNL_ARG_FROM, weights.data()},
                                    {DNNL_ARG_TO, packed},
                                    {DNNL_ARG_SCRATCHPAD, scratchpad.get()}});
    };
    BRAID_ASSIGN_OR_RETURN(const std::string layout, convolve.LayoutName(DNNL_ARG_WEIGHTS));
    BRAID_RETURN_IF_ERROR(context.PackConstant(1, layout, packed_bytes, packer));
  } else {
    BRAID_RETURN_IF_ERROR(context.RequireRowMajor(1));
    BRAID_ASSIGN_OR_RETURN(kernel->pack, create_packer());
    kernel->scratchpad_offset = portable::RoundUp(packed_bytes, engine::kScratchAlignment);
    scratchpad_bytes = std::max(scratchpad_bytes, kernel->pack->bytes(DNNL_ARG_SCRATCHPAD));
  }
  if (context.node().HasInput(kResidualInput)) {
    kernel->copy_residual.emplace(context.output(0), context.output(0), threads);
  }
  if (!conv.activation.empty()) {
    kernel->activation = conv.activation;
    kernel->filters = conv.groups * conv.filters;
    kernel->pixels.emplace(context.output(0).size() / kernel->filters,
                           kernel->filters * (0.1 + conv.activation.element_ns()), threads);
  }
  context.SetScratchBytes(kernel->scratchpad_offset + scratchpad_bytes);
  return kernel;
}

}  // namespace braid::cpu
