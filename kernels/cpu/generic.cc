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
  const int64_t heap_bytes = prepared.heap_bytes() + cuts.capacity() * sizeof(Partition);
  return MakeKernel(
      [recipe = std::move(prepared), partitions = std::move(cuts)](engine::Context& device,
                                                                   const engine::LaunchArgs& args) {
        const auto run = [&](size_t index, const generic::Operands& operands) {
          // A run that has failed need not finish a long sequence.
          if (operands.round > 0 && args.faults.Any()) return absl::CancelledError();
          const generic::Pass& pass = recipe.passes()[index];
          partitions[index].Run(device, [&](const Chunk& chunk) {
            std::visit(
                [&](const auto& body) { RunChunk(body, pass.loop, operands, chunk, args.faults); },
                pass.body);
          });
          return absl::OkStatus();
        };
        recipe.ForEachPass(args, run).IgnoreError();
      },
      heap_bytes);
}

}  // namespace braid::cpu
