#ifndef BRAID_ENGINE_RUNTIME_PROGRAM_H_
#define BRAID_ENGINE_RUNTIME_PROGRAM_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "engine/core/shape.h"
#include "engine/device/device.h"
#include "engine/plan/workload.h"

namespace braid::engine {

// A graph for one set of input shapes, as prepared kernels and the storages that they touch. It
// says nothing yet of streams, or of where temporaries lie.
struct Program {
  static constexpr int kNoStorage = -1;

  struct Operand {
    int storage = kNoStorage;  // None if it is omitted, ignored or empty.
    int64_t offset = 0;        // Of the first element, in bytes.
    TensorDesc::Span span = {};
  };

  struct Step {
    std::unique_ptr<Kernel> kernel;
    std::vector<Operand> inputs = {};
    std::vector<Operand> outputs = {};
    Operand scratch = {};
    std::string label = {};  // Node, operator and shapes, to begin an error with.
  };

  // Where a storage lies, unless it is a temporary.
  struct Home {
    Memory memory = nullptr;  // Of a constant or a state.
    int index = 0;            // Of an input or an output.
  };

  struct Port {
    std::string name;
    TensorDesc desc;  // Row-major.
  };

  Workload workload;
  std::vector<Step> steps;  // By task.
  std::vector<Home> homes;  // By storage.
  std::vector<Port> inputs;
  std::vector<Port> outputs;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_RUNTIME_PROGRAM_H_
