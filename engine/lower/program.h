#ifndef BRAID_ENGINE_LOWER_PROGRAM_H_
#define BRAID_ENGINE_LOWER_PROGRAM_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "engine/core/shape.h"
#include "engine/device/device.h"
#include "engine/plan/workload.h"

namespace braid::engine {

// A tensor of the caller's that steps access where it lies, with its own strides, on any device.
// With both an input and an output it is a Cache that grows in place: they start at one element.
struct Layout {
  static constexpr int kNone = -1;

  int input = kNone;
  int output = kNone;
  Shape strides = {};

  bool operator==(const Layout&) const = default;
};
using Layouts = std::vector<Layout>;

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
    std::shared_ptr<const Kernel> kernel;
    std::vector<Operand> inputs = {};
    std::vector<Operand> outputs = {};
    Operand scratch = {};
    std::string label = {};  // Node, operator and shapes, to begin an error with.
    std::string holds = {};  // What was fused into it, for profiles.
    absl::InlinedVector<Shape, 1> output_shapes = {};
  };

  // Where a storage lies, unless it is a temporary.
  struct Home {
    Memory memory = nullptr;  // Of a constant or a state.
    int index = 0;            // Of an input or an output.
    bool has_layout = false;  // A state that has one is a cache, and lies in that output.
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

#endif  // BRAID_ENGINE_LOWER_PROGRAM_H_
