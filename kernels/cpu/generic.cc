#include "kernels/cpu/generic.h"

#include <algorithm>
#include <utility>
#include <variant>
#include <vector>

#include "kernels/cpu/launch.h"
#include "kernels/cpu/short_copy.h"
#include "kernels/generic/recipe.h"

namespace braid::cpu {
namespace {

// Gives a body that only moves elements a contiguous row in place of each.
class RowIo : public generic::ThreadIo {
 public:
  explicit RowIo(const generic::Operands& operands)
      : generic::ThreadIo(operands),
        operands_(operands),
        size_(operands.of[generic::kResult].size()) {}

  void SetLength(int64_t elements) { bytes_ = elements * size_; }

  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): a row stands for an element.
  std::byte* Bits(int operand, int64_t offset) const {
    return static_cast<std::byte*>(operands_.of[operand].data) + offset * size_;
  }
  void SetBits(int operand, int64_t offset, const std::byte* row) const {
    CopyBytes(row, bytes_, Bits(operand, offset));
  }

 private:
  const generic::Operands& operands_;
  const int64_t size_;
  int64_t bytes_ = 0;
};

// Whether the innermost loop steps through counters 0 and 1 alone, an element at a time.
bool HasRows(const generic::Loop& loop) {
  constexpr int64_t kStrides[generic::kCounters] = {1, 1};
  return std::ranges::equal(loop.axes[0].strides, kStrides);
}

// These three say whether an index was out of range.

template <class Body>
bool RunRows(const Body& body, const generic::Loop& loop, const generic::Operands& operands,
             const Chunk& chunk) {
  RowIo io(operands);
  ForEachRow(loop, chunk.begin, chunk.end, [&](const generic::Position& at, int64_t count) {
    io.SetLength(count);
    body(io, at);
  });
  return io.out_of_range();
}

// Works on copies, which no store to a result can alias, so that they stay in registers.
template <class Body>
[[gnu::flatten]] bool RunUsual(const Body& given, const generic::Loop& loop,
                               const generic::Operands& bound, const Chunk& chunk) {
  const Body body = given;
  const generic::Operands operands = bound;
  const generic::Loop::Axis inner = loop.axes[0];
  generic::TypedIo<typename Body::Usual> io(operands);
  ForEachRow(loop, chunk.begin, chunk.end, [&](generic::Position at, int64_t count) {
    for (; count > 0; --count) {
      body(io, at);
#pragma GCC unroll 8
      for (int i = 0; i < generic::kCounters; ++i) at.of[i] += inner.strides[i];
    }
  });
  return io.out_of_range();
}

template <class Body>
bool RunChunk(const Body& body, const generic::Loop& loop, const generic::Operands& operands,
              const Chunk& chunk) {
  if constexpr (requires { Body::kMovesRows; }) {
    if (HasRows(loop)) return RunRows(body, loop, operands, chunk);
  }
  if constexpr (requires { typename Body::Usual; }) {
    if (Body::Usual::Fit(operands)) return RunUsual(body, loop, operands, chunk);
  }
  generic::ThreadIo io(operands);
  ForEach(loop, chunk.begin, chunk.end, [&](const generic::Position& at) { body(io, at); });
  return io.out_of_range();
}

double ItemNs(const generic::Pass& pass) {
  constexpr double kCopyNs = 0.15;
  const bool moves_rows =
      std::visit([]<class Body>(const Body&) { return requires { Body::kMovesRows; }; }, pass.body);
  if (!moves_rows || !HasRows(pass.loop)) return pass.item_ns;
  return kCopyNs + 2 * pass.item_ns / static_cast<double>(pass.loop.axes[0].extent + 1);
}

}  // namespace

bool HasGenericKernel(std::string_view op) { return generic::Recipe::Exists(op); }

engine::KernelOr PrepareGeneric(engine::PrepareContext& context, int threads) {
  BRAID_ASSIGN_OR_RETURN(generic::Recipe prepared, generic::Recipe::Prepare(context));
  std::vector<Partition> cuts;
  for (const generic::Pass& pass : prepared.passes()) {
    cuts.emplace_back(pass.loop.size, ItemNs(pass), threads);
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
            const auto run_chunk = [&](const auto& body) {
              return RunChunk(body, pass.loop, operands, chunk);
            };
            if (std::visit(run_chunk, pass.body))
              args.faults.Report(engine::Fault::kIndexOutOfRange);
          });
          return absl::OkStatus();
        };
        recipe.ForEachPass(args, run).IgnoreError();
      },
      heap_bytes);
}

}  // namespace braid::cpu
