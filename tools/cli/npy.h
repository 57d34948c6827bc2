// NumPy's .npy format.

#ifndef BRAID_TOOLS_CLI_NPY_H_
#define BRAID_TOOLS_CLI_NPY_H_

#include <string>
#include <string_view>

#include "braid/braid.h"

namespace braid::cli {

// Reads versions 1 to 3, in either byte order and either axis order, into a row-major tensor.
StatusOr<Tensor> ParseNpy(std::string_view bytes);

// Writes a row-major tensor. A type that NumPy lacks is widened to float32, int8 or uint8.
Status SaveNpy(const std::string& path, const Tensor& tensor);

}  // namespace braid::cli

#endif  // BRAID_TOOLS_CLI_NPY_H_
