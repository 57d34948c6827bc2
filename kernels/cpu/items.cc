#include "kernels/cpu/items.h"

#include <utility>
#include <variant>
#include <vector>

#include "kernels/cpu/element.h"
#include "kernels/cpu/launch.h"
#include "kernels/items/recipe.h"

namespace braid::cpu {
namespace {

struct Halves {
  static float Widen(uint16_t bits, bool brain) {
    return brain ? BFloat16{bits}.Widen() : Float16{bits}.Widen();
  }
  static uint16_t Round(double value, bool brain) {
    return brain ? BFloat16::Round(value).bits : Float16::Round(value).bits;
  }
};

template <class Body>
void RunChunk(const Body& body, const items::Loop& loop, const items::Operands& operands,
              const Chunk& chunk, const engine::FaultSink& faults) {
  items::ThreadIo<Halves> io(operands);
  ForEach(loop, chunk.begin, chunk.end, [&](const items::Position& at) { body(io, at); });
  if (io.out_of_range()) faults.Report(engine::Fault::kIndexOutOfRange);
}

}  // namespace

bool HasItemKernel(std::string_view op) { return items::Recipe::Exists(op); }

engine::KernelOr PrepareItems(engine::PrepareContext& context, int threads) {
  BRAID_ASSIGN_OR_RETURN(items::Recipe prepared, items::Recipe::Prepare(context));
  std::vector<Partition> cuts;
  for (const items::Pass& pass : prepared.passes()) {
    cuts.emplace_back(pass.loop.size, pass.item_ns, threads);
  }
  return MakeKernel([recipe = std::move(prepared), partitions = std::move(cuts)](
                        engine::Context& device, const engine::LaunchArgs& args) {
    const items::Operands operands = recipe.Bind(args);
    for (size_t i = 0; i < partitions.size(); ++i) {
      const items::Pass& pass = recipe.passes()[i];
      if (!items::Recipe::HasWork(pass, operands)) continue;
      partitions[i].Run(device, [&](const Chunk& chunk) {
        std::visit(
            [&](const auto& body) { RunChunk(body, pass.loop, operands, chunk, args.faults); },
            pass.body);
      });
    }
  });
}

}  // namespace braid::cpu
