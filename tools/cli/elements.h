// The elements of row-major tensors, whatever their type.

#ifndef BRAID_TOOLS_CLI_ELEMENTS_H_
#define BRAID_TOOLS_CLI_ELEMENTS_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "braid/braid.h"

namespace braid::cli {

// The floats for storage included.
bool IsFloat(DType dtype);

// Exact, except for integers beyond 2^53.
double ElementAt(const Tensor& tensor, int64_t index);
// With enough digits to tell any two float32 values, or any two integers, apart.
std::string ElementText(const Tensor& tensor, int64_t index);

// Floats spread evenly over [-scale, scale]; integers and bools are 0 or 1. The same arguments give
// the same elements on every machine.
StatusOr<Tensor> RandomTensor(DType dtype, std::vector<int64_t> shape, std::string_view seed,
                              double scale = 1);

// The same numbers in another type. Floats may round to a narrower float. Fails, and names the
// element, if one would overflow or if any other would change.
StatusOr<Tensor> Convert(const Tensor& tensor, DType dtype);

struct Summary {
  // Of the elements that are not NaN, and NaN if there are none.
  double min = 0;
  double max = 0;
  double mean = 0;
  int64_t nans = 0;
};
Summary Summarize(const Tensor& tensor);

}  // namespace braid::cli

#endif  // BRAID_TOOLS_CLI_ELEMENTS_H_
