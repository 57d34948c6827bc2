// The names under which a tuning file keeps choices. They are the same in every process.

#ifndef BRAID_ENGINE_COMPILE_CHOICES_KEYS_H_
#define BRAID_ENGINE_COMPILE_CHOICES_KEYS_H_

#include <span>
#include <string>

#include "braid/session.h"
#include "engine/compile/choices/choices.h"
#include "engine/device/device.h"
#include "engine/plan/workload.h"

namespace braid::engine {

// A checksum of the operators and the sizes of the weights, so retraining keeps it.
std::string ModelKey(const Graph& source);

// The operator, its shapes and its attributes. Strides are left out, since other kernels' knobs may
// change them.
std::string KernelKey(const PrepareContext& kernel);

// A checksum of the arithmetic, which no knob changes.
std::string WorkloadKey(const Workload& workload);

Subject SubjectOf(const Graph& source, const SessionOptions& options, const Device& device,
                  std::span<const Backend> backends);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_COMPILE_CHOICES_KEYS_H_
