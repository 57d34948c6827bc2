// Runs the kernels' own bodies on the host, in place of what nvcc makes of them.

#include "kernels/cuda/entry.h"

#include <algorithm>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "kernels/cuda/bodies/all.h"
#include "tests/cuda/model/fibers.h"
#include "tests/cuda/model/machine.h"

namespace braid::cuda {
namespace {

// The pointers that a launch may follow.
using Pointers = std::vector<const void*>;

template <int N>
Pointers PointersOf(const MapArgs<N>& args) {
  Pointers pointers = {args.division_by_zero.word};
  for (const Operand& operand : args.operands) pointers.push_back(operand.data);
  return pointers;
}

Pointers PointersOf(const SoftmaxArgs& args) { return {args.y.data, args.x.data}; }

Pointers PointersOf(const LayerNormArgs& args) {
  if (args.columns.size == 0) return {args.mean, args.inverse_deviation};
  return {args.y.data,    args.x.data, args.scale.data,
          args.bias.data, args.mean,   args.inverse_deviation};
}

Pointers PointersOf(const AttentionArgs& args) {
  return {args.y.data,
          args.q.data,
          args.k.data,
          args.v.data,
          args.rules.mask.data,
          args.rules.keep,
          args.records,
          args.rules.limits.offsets,
          args.rules.limits.lengths,
          args.unmasked,
          args.magnitudes};
}

Pointers PointersOf(const MaskSurveyArgs& args) {
  return {args.rules.mask.data, args.rules.keep, args.unmasked};
}

Pointers PointersOf(const MagnitudeArgs& args) {
  return {args.operands[0].data, args.operands[1].data, args.operands[2].data, args.parts};
}

Pointers PointersOf(const MaskedSoftmaxArgs& args) {
  return {args.products,   args.weights.data,         args.rules.mask.data,
          args.rules.keep, args.rules.limits.offsets, args.rules.limits.lengths};
}

Pointers PointersOf(const ReduceArgs& args) {
  return {args.y.data, args.reduced.size > 0 ? args.x.data : nullptr};
}

Pointers PointersOf(const ByteLookupArgs& args) { return {args.y, args.x, args.table}; }

Pointers PointersOf(const WeightsArgs& args) {
  return {args.y, args.codes, args.levels, args.scales, args.zeros};
}

Pointers PointersOf(const RankArgs& args) { return {args.y.data, args.x.data}; }

Pointers PointersOf(const GatherArgs& args) {
  return {args.y.data, args.indices.data, args.out_of_range.word,
          args.choices > 0 ? args.table.data : nullptr};
}

Pointers PointersOf(const PoolArgs& args) {
  const bool empty =
      std::ranges::any_of(args.axes, [](const PoolAxis& axis) { return axis.window.input == 0; });
  return {args.y.data, empty ? nullptr : args.x.data};
}

Pointers PointersOf(const PointerArrayArgs& args) { return {static_cast<void*>(args.arrays)}; }

Pointers PointersOf(const DirectProductArgs& args) {
  return {args.a.data, args.b.data, args.c.data};
}

Pointers PointersOf(const ConversionArgs& args) {
  return {args.y.data, args.x.data, args.quantization.scale, args.quantization.zero.data};
}

Pointers PointersOf(const ValueRangeArgs& args) {
  return {args.x, args.ranges, args.scale, args.zero};
}

Pointers PointersOf(const QuantizedProductArgs& args) {
  const QuantizedEpilogue& epilogue = args.epilogue;
  Pointers pointers = {args.a.values.data,
                       args.weights,
                       args.column_sums,
                       args.b_zero.values.data,
                       args.signed_rows,
                       args.products,
                       args.facts,
                       epilogue.y.data,
                       epilogue.b_scale.values.data,
                       epilogue.bias.values.data,
                       epilogue.residual.data};
  for (const Quantization& pair :
       {args.a.whole, epilogue.of_y, epilogue.of_sum, epilogue.of_residual}) {
    pointers.insert(pointers.end(), {pair.scale, pair.zero.data});
  }
  return pointers;
}

Pointers PointersOf(const NBitsArgs& args) {
  return {args.y.data, args.a.data, args.b, args.scales.data, args.zeros};
}

Pointers PointersOf(const PagedArgs& args) {
  return {args.cache.data, args.vectors, args.values, args.positions,
          args.rows,       args.tables,  args.y};
}

Pointers PointersOf(const PagedStagingArgs& args) {
  Pointers pointers = PointersOf(args.paged);
  pointers.insert(pointers.end(),
                  {args.staged.data, args.counts.queries, args.counts.keys, args.tables});
  return pointers;
}

Pointers PointersOf(const EqualCountsArgs& args) { return {args.counts.queries, args.counts.keys}; }

Pointers PointersOf(const SdpaRowsArgs& args) {
  return {args.q.data,
          args.k.data,
          args.v.data,
          args.staged_y.data,
          args.y.data,
          args.bias,
          args.summaries,
          args.rules.mask.data,
          args.rules.keep,
          args.rules.limits.offsets,
          args.rules.limits.lengths};
}

Pointers PointersOf(const SampleArgs& args) {
  return {args.logits, args.settings, args.seen, args.weights, args.tokens};
}

bool AllReachable(std::span<const void* const> pointers, int device) {
  model::Machine& machine = model::Machine::Get();
  for (const void* pointer : pointers) {
    if (!machine.Require(pointer == nullptr || machine.Reaches(device, pointer, 1),
                         "a kernel was given memory that its device cannot reach")) {
      return false;
    }
  }
  return true;
}

// One of these for each Args, not each body, which keeps this file quick to compile.
template <class Thread, class Args>
std::function<void()> Defer(const Args& args, const void* body, size_t body_bytes, int64_t warps,
                            int shared_bytes, int device,
                            void (*run)(const void*, const Thread&, const Args&)) {
  const auto* first = static_cast<const std::byte*>(body);
  return [=, state = std::vector(first, first + body_bytes)] {
    model::Machine& machine = model::Machine::Get();
    if (!machine.Require(warps % kBlockWarps == 0, "a body's blocks are not whole") ||
        !AllReachable(PointersOf(args), device)) {
      return;
    }
    const model::Grid grid{.blocks = warps / kBlockWarps, .shared_bytes = shared_bytes};
    const auto run_thread = [&](const Thread& thread) { run(state.data(), thread, args); };
    if constexpr (std::is_same_v<Thread, model::FiberThread>) {
      const absl::Status status = model::RunOnFibers(grid, machine.random, run_thread);
      machine.Require(status.ok(), status.message());
    } else {
      model::RunPlainly(grid, machine.random, run_thread);
    }
  };
}

template <class Body>
concept Cooperates = Body::kCooperates;

template <class Body>
using ThreadOf = std::conditional_t<Cooperates<Body>, model::FiberThread, model::PlainThread>;

template <class Body>
void RunThread(const void* body, const ThreadOf<Body>& thread, const typename Body::Args& args) {
  (*static_cast<const Body*>(body))(thread, args);
}

template <class Body>
std::function<void()> Launch(void** parameters, int64_t warps, int device) {
  return Defer(*static_cast<const typename Body::Args*>(parameters[0]), parameters[1], sizeof(Body),
               warps, kSharedBytesOf<Body>, device, RunThread<Body>);
}

template <class Body>
constexpr model::Entry kEntry = Launch<Body>;

}  // namespace

const void* FindEntry(const std::type_info& body) {
  const void* entry = nullptr;
  auto find = [&]<class Body>(Body /*candidate*/) {
    if (typeid(Body) == body) entry = static_cast<const void*>(&kEntry<Body>);
  };
  ForEachBody(find);
  return entry;
}

}  // namespace braid::cuda
