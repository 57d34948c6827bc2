#ifndef BRAID_KERNELS_GENERIC_RECURRENT_H_
#define BRAID_KERNELS_GENERIC_RECURRENT_H_

#include "engine/device/kernel.h"
#include "kernels/generic/bodies/recurrent.h"

namespace braid::generic {

// The settings of an RNN, GRU or LSTM node. Also makes its inputs row-major.
absl::StatusOr<RecurrentLayer> ReadRecurrentLayer(engine::PrepareContext& context);

}  // namespace braid::generic

#endif  // BRAID_KERNELS_GENERIC_RECURRENT_H_
