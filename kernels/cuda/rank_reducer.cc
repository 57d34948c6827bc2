#include <algorithm>
#include <type_traits>
#include <utility>
#include <vector>

#include "kernels/cuda/bodies/ranks.h"
#include "kernels/cuda/families.h"
#include "kernels/cuda/function.h"

namespace braid::cuda {

absl::StatusOr<RankReducer> PrepareRankReducer(const CudaDevice& device) {
  struct ForClass {
    bool (*holds)(Element);
    Function<RankArgs> function = {};
  };
  std::vector<ForClass> classes;
  absl::Status loaded;
  ForEachClass([&]<class Class>(Class /*elements*/) {
    if constexpr (!std::is_same_v<Class, Bools>) {
      Choice<RankArgs> choice;
      choice.Set(ReduceRanks<Class>{});
      classes.push_back({Class::Holds});
      loaded.Update(classes.back().function.Load(device, choice));
    }
  });
  BRAID_RETURN_IF_ERROR(loaded);
  return RankReducer([classes = std::move(classes)](engine::Context& context,
                                                    const RankReduction& job) -> absl::Status {
    const Element element = ElementOf(job.dtype);
    const auto found =
        std::ranges::find_if(classes, [&](const ForClass& each) { return each.holds(element); });
    if (found == classes.end()) return engine::Unsupported("cannot reduce ", DTypeName(job.dtype));
    return found->function.Launch(context, WarpsFor(job.count),
                                  {.y = {job.out, element},
                                   .x = {job.parts, element},
                                   .fold = job.reduction == Reduction::kMax   ? Fold::kMax
                                           : job.reduction == Reduction::kMin ? Fold::kMin
                                                                              : Fold::kSum,
                                   .mean = job.reduction == Reduction::kMean,
                                   .ranks = job.ranks,
                                   .count = job.count});
  });
}

}  // namespace braid::cuda
