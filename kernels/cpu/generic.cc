#include "kernels/cpu/generic.h"

#include <utility>
#include <variant>
#include <vector>

#include "kernels/cpu/launch.h"
#include "kernels/generic/recipe.h"

namespace braid::cpu {
namespace {

template <class Body>
void RunChunk(const Body& body, const generic::Loop& loop, const generic::Operands& operands,
              const Chunk& chunk, const engine::FaultSink& faults) {
  generic::ThreadIo io(operands);
  ForEach(loop, chunk.begin, chunk.end, [&](const generic::Position& at) { body(io, at); });
  if (io.out_of_range()) faults.Report(engine::Fault::kIndexOutOfRange);
}

}  // namespace

bool HasGenericKernel(std::string_view op) { return generic::Recipe::Exists(op); }

engine::KernelOr PrepareGeneric(engine::PrepareContext& context, int threads) {
  BRAID_ASSIGN_OR_RETURN(generic::Recipe prepared, generic::Recipe::Prepare(context));
  std::vector<Partition> cuts;
  for (const generic::Pass& pass : prepared.passes()) {
    cuts.emplace_back(pass.loop.size, pass.item_ns, threads);
  }
  return MakeKernel([recipe = std::move(prepared), partitions = std::move(cuts)](
                        engine::Context& device, const engine::LaunchArgs& args) {
    const generic::Operands operands = recipe.Bind(args);
    for (size_t i = 0; i < partitions.size(); ++i) {
      const generic::Pass& pass = recipe.passes()[i];
      if (!generic::Recipe::HasWork(pass, operands)) continue;
      partitions[i].Run(device, [&](const Chunk& chunk) {
        std::visit(
            [&](const auto& body) { RunChunk(body, pass.loop, operands, chunk, args.faults); },
            pass.body);
      });
    }
  });
}

}  // namespace braid::cpu
