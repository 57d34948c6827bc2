// Pad in one pass over the result, which is written in order.

#include "kernels/generic/pad.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "kernels/cpu/element.h"
#include "kernels/cpu/generic.h"
#include "kernels/cpu/indexing/families.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/short_copy.h"
#include "kernels/portable/layout.h"

namespace braid::cpu {
namespace {

// The generic kernel takes padding that repeats the input more often than this allows.
constexpr size_t kMostPadRuns = 15;

// Places of the result along an axis that take the input's `from`, `from + step` and so on.
struct PadRun {
  static constexpr int64_t kConstant = -1;

  int64_t begin = 0;
  int64_t end = 0;
  int64_t from = kConstant;
  int64_t step = 0;
};

using PadRuns = absl::InlinedVector<PadRun, 3>;

// The run that starts at `place`. Places count from the first kept element.
PadRun RunFrom(const std::string& mode, int64_t place, int64_t kept) {
  if (place == 0 && kept > 0) return {0, kept, 0, 1};
  const int64_t end = place < 0 ? 0 : INT64_MAX;
  if (mode == "constant") return {place, end};
  if (mode == "edge" || kept == 1) return {place, end, place < 0 ? 0 : kept - 1, 0};
  const int64_t rising = mode == "wrap" ? kept : kept - 1;
  const int64_t period = mode == "wrap" ? kept : 2 * rising;
  const int64_t phase = (place % period + period) % period;
  if (phase < rising) return {place, place + rising - phase, phase, 1};
  return {place, place + period - phase, period - phase, -1};
}

std::optional<PadRuns> FindRuns(const std::string& mode, const generic::PadBox& box, int64_t axis,
                                int64_t extent) {
  const int64_t lead = box.leads[axis];
  PadRuns runs;
  for (int64_t done = 0; done < extent; done = runs.back().end) {
    if (runs.size() == kMostPadRuns) return std::nullopt;
    const PadRun run = RunFrom(mode, done - lead, box.kept[axis]);
    runs.push_back({done, std::min(run.end, extent - lead) + lead,
                    run.from == PadRun::kConstant ? run.from : run.from + box.firsts[axis],
                    run.step});
  }
  return runs;
}

// A cell is all that lies within the innermost padded axis, such as the channels of a pixel.
struct Padding {
  struct Axis {
    PadRuns runs;
    int64_t stride = 0;  // The input's, in bytes.
    int64_t cells = 1;   // In one place along it.
  };

  std::vector<Axis> axes;  // The outermost first.
  int64_t cell_bytes = 0;
};

// Each function writes the cells from `begin` up to `end` of a box of the result that starts at
// `to`. kCellBytes is 0 for any size.
template <int64_t kCellBytes>
class PadWriter {
 public:
  PadWriter(const Padding& plan, const Filler& constant)
      : row_(&plan.axes.back()), cell_bytes_(plan.cell_bytes), constant_(constant) {}

  void Write(const Padding::Axis* axis, const std::byte* from, int64_t begin, int64_t end,
             std::byte* to) const {
    if (axis == row_) return WriteRow(from, begin, end, to);
    const int64_t cells = axis->cells;
    const int64_t first = begin / cells;
    for (const PadRun& run : axis->runs) {
      if (run.from == PadRun::kConstant) {
        Fill(std::max(begin, run.begin * cells), std::min(end, run.end * cells), to);
        continue;
      }
      for (int64_t i = std::max(run.begin, first); i < run.end && i * cells < end; ++i) {
        const std::byte* const source =
            from + (run.from + (i - run.begin) * run.step) * axis->stride;
        const int64_t part_begin = std::max<int64_t>(begin - i * cells, 0);
        const int64_t part_end = std::min(end - i * cells, cells);
        if (axis + 1 == row_) {
          WriteRow(source, part_begin, part_end, to + i * cells * bytes());
        } else {
          Write(axis + 1, source, part_begin, part_end, to + i * cells * bytes());
        }
      }
    }
  }

 private:
  int64_t bytes() const { return kCellBytes > 0 ? kCellBytes : cell_bytes_; }

  [[gnu::always_inline]] void Fill(int64_t begin, int64_t end, std::byte* to) const {
    if (begin < end) constant_.Fill(to + begin * bytes(), (end - begin) * bytes());
  }

  [[gnu::always_inline]] void WriteRow(const std::byte* from, int64_t begin, int64_t end,
                                       std::byte* to) const {
    for (const PadRun run : row_->runs) {
      const int64_t first = std::max(begin, run.begin);
      const int64_t last = std::min(end, run.end);
      if (run.from == PadRun::kConstant || first >= last) {
        Fill(first, last, to);
      } else if (run.step == 1) {
        CopyBytes(from + (run.from + first - run.begin) * bytes(), (last - first) * bytes(),
                  to + first * bytes());
      } else {
        for (int64_t i = first; i < last; ++i) {
          CopyBytes(from + (run.from + (i - run.begin) * run.step) * bytes(), bytes(),
                    to + i * bytes());
        }
      }
    }
  }

  const Padding::Axis* const row_;
  const int64_t cell_bytes_;
  const Filler constant_;
};

}  // namespace

engine::KernelOr PreparePad(engine::PrepareContext& context, int threads) {
  const engine::Node& node = context.node();
  const engine::TensorDesc given = context.input(0);
  const engine::Shape shape = context.output(0).shape;
  if (given.size() == 0 || shape.empty()) return PrepareGeneric(context, threads);
  BRAID_ASSIGN_OR_RETURN(const generic::PadBox box, generic::FindPadBox(context));
  std::vector<PadRuns> runs;
  for (int axis = 0; axis < given.rank(); ++axis) {
    std::optional<PadRuns> found = FindRuns(node.String("mode"), box, axis, shape[axis]);
    if (!found) return PrepareGeneric(context, threads);
    runs.push_back(*std::move(found));
  }
  const engine::Shape order = generic::SettlePad(context);
  const auto is_kept = [&](int64_t axis) {
    return box.kept[axis] == given.shape[axis] && box.kept[axis] == shape[axis];
  };
  size_t row = order.size() - 1;
  while (row > 0 && is_kept(order[row])) --row;
  const engine::Shape dense = engine::TensorDesc::Dense(given.dtype, given.shape, order).strides;
  if (std::any_of(order.begin() + row, order.end(), [&](int64_t axis) {
        return given.shape[axis] > 1 && given.strides[axis] != dense[axis];
      })) {
    BRAID_RETURN_IF_ERROR(context.RequireInputOrder(0, order));
  }

  const int64_t size = DTypeSize(given.dtype);
  Padding plan{.cell_bytes = size};
  int64_t cells = 1;
  for (size_t position = order.size(); position-- > 0;) {
    const int64_t axis = order[position];
    if (position > row) {
      plan.cell_bytes *= shape[axis];
    } else if (position == row || shape[axis] > 1 || !is_kept(axis)) {
      plan.axes.insert(plan.axes.begin(),
                       {runs[axis], context.input(0).strides[axis] * size, cells});
      cells *= shape[axis];
    }
  }
  const bool has_value = node.HasInput(generic::kPadValueInput);
  std::array<std::byte, sizeof(double)> value = {};
  VisitType(given.dtype, [&]<class T>(std::type_identity<T>) {
    T element{};
    Store<T>(generic::PadValue(node), reinterpret_cast<std::byte*>(&element), 0);
    std::memcpy(value.data(), &element, sizeof(element));
  });
  const Partition partition(cells, 0.05 * plan.cell_bytes + 10.0 / shape[order[row]], threads);
  const int64_t heap_bytes = plan.axes.capacity() * sizeof(Padding::Axis);
  return MakeKernel(
      [=, plan = std::move(plan)](engine::Context& device, const engine::LaunchArgs& args) {
        const Filler constant(has_value ? args.input(generic::kPadValueInput) : value.data(), size);
        partition.Run(device, [&](const Chunk& chunk) {
          const auto write = [&](const auto& writer) {
            writer.Write(plan.axes.data(), args.input(0), chunk.begin, chunk.end, args.output(0));
          };
          if (plan.cell_bytes == 4) return write(PadWriter<4>(plan, constant));
          write(PadWriter<0>(plan, constant));
        });
      },
      heap_bytes);
}

}  // namespace braid::cpu
