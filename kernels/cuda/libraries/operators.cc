#include "kernels/cuda/libraries/operators.h"

namespace braid::cuda {

Preparer FindLibraryPreparer(std::string_view op) {
  return op == "MatMul" ? PrepareMatMul : nullptr;
}

}  // namespace braid::cuda
