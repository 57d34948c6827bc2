#ifndef BRAID_TOOLS_CLI_COMPARE_H_
#define BRAID_TOOLS_CLI_COMPARE_H_

#include "braid/braid.h"
#include "tools/cli/options.h"

namespace braid::cli {

// Fails unless two row-major tensors agree in type, shape and every element, and then says where
// they differ most. Integers and bools must be equal. A NaN or an infinity matches only its like.
Status Compare(const Tensor& actual, const Tensor& expected, const Tolerance& tolerance);

}  // namespace braid::cli

#endif  // BRAID_TOOLS_CLI_COMPARE_H_
