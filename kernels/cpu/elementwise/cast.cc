#include "kernels/cpu/elementwise/families.h"
#include "kernels/cpu/generic.h"
#include "kernels/generic/recipe.h"

namespace braid::cpu {

engine::KernelOr PrepareCast(engine::PrepareContext& context, int threads) {
  return (generic::CastsStorageType(context) ? PrepareGeneric : PrepareMap)(context, threads);
}

}  // namespace braid::cpu
