// Braid runs a tensor graph on several streams. This is the one header to include.

#ifndef BRAID_BRAID_H_
#define BRAID_BRAID_H_

#include "braid/collectives.h"    // IWYU pragma: export
#include "braid/generator.h"      // IWYU pragma: export
#include "braid/graph.h"          // IWYU pragma: export
#include "braid/graph_builder.h"  // IWYU pragma: export
#include "braid/onnx.h"           // IWYU pragma: export
#include "braid/operator.h"       // IWYU pragma: export
#include "braid/plan.h"           // IWYU pragma: export
#include "braid/profile.h"        // IWYU pragma: export
#include "braid/session.h"        // IWYU pragma: export
#include "braid/status.h"         // IWYU pragma: export
#include "braid/tensor.h"         // IWYU pragma: export
#include "braid/training.h"       // IWYU pragma: export
#include "braid/tune.h"           // IWYU pragma: export
#include "braid/version.h"        // IWYU pragma: export

#endif  // BRAID_BRAID_H_
