#include "kernels/generic/pad.h"

#include <type_traits>
#include <utility>
#include <vector>

#include "kernels/cpu/copy.h"
#include "kernels/cpu/element.h"
#include "kernels/cpu/indexing/families.h"
#include "kernels/cpu/launch.h"
#include "kernels/generic/bodies/indexing.h"

namespace braid::cpu {
namespace {

struct BoxCopier {
  Copier copier;
  int source = 0;
  int64_t from_bytes = 0;
  int64_t to_bytes = 0;
};

struct PadLauncher {
  void operator()(engine::Context& device, const engine::LaunchArgs& args) const {
    for (const BoxCopier& box : boxes) {
      const std::byte* source = box.source == generic::CopyBox::kValue ? value
                                : box.source == generic::kResult       ? args.output(0)
                                                                       : args.input(box.source);
      box.copier.Run(device, source + box.from_bytes, args.output(0) + box.to_bytes);
    }
  }

  std::vector<BoxCopier> boxes;
  alignas(double) std::byte value[sizeof(double)] = {};
};

}  // namespace

engine::KernelOr PreparePad(engine::PrepareContext& context, int threads) {
  BRAID_ASSIGN_OR_RETURN(const std::vector<generic::PadCopy> copies, generic::PlanPad(context));
  const DType dtype = context.output(0).dtype;
  PadLauncher launcher;
  launcher.boxes.reserve(copies.size());
  for (const generic::PadCopy& copy : copies) {
    launcher.boxes.push_back({Copier(copy.from, copy.to, threads), copy.source,
                              copy.from_offset * DTypeSize(dtype),
                              copy.to_offset * DTypeSize(dtype)});
  }
  VisitType(dtype, [&]<class T>(std::type_identity<T>) {
    Store<T>(generic::PadValue(context.node()), launcher.value, 0);
  });
  return MakeKernel(std::move(launcher), copies.size() * sizeof(BoxCopier));
}

}  // namespace braid::cpu
