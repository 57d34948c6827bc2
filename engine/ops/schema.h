#ifndef BRAID_ENGINE_OPS_SCHEMA_H_
#define BRAID_ENGINE_OPS_SCHEMA_H_

#include <cstdint>
#include <initializer_list>
#include <limits>
#include <optional>
#include <string_view>
#include <vector>

#include "engine/core/shape.h"
#include "engine/core/status.h"
#include "engine/graph/graph.h"

namespace braid::engine {

class InferContext;

struct AttributeSpec {
  enum Presence { kDefaulted, kOptional, kRequired };

  // An integer that must be 0 or 1. Engines disagree on what any other value means.
  static AttributeSpec Switch(std::string_view name, bool on) {
    return {.name = name, .value = int64_t{on}, .is_switch = true};
  }

  std::string_view name;
  Attribute value;  // The default, or else only an example of the type.
  Presence presence = kDefaulted;
  bool is_switch = false;
};

// An output that is part of input 0, seen another way.
struct View {
  TensorDesc desc;
  int64_t offset = 0;  // In elements, from the input's first.
};

// All that the engine knows of an operator, kernels apart.
struct Schema {
  enum Kind {
    kKernel,         // A back end computes it.
    kFused,          // The same, but only rewrites may create it.
    kView,           // Its outputs alias input 0.
    kConcat,         // A copy of each input.
    kShapeOnly,      // It reads no element, so inference finds the result.
    kComposite,      // A rewrite spells it out in other operators.
    kCommunication,  // It involves other ranks. See communication.h.
    kControl,        // It has bodies, which the host runs between segments.
  };
  static constexpr int kAnyNumber = std::numeric_limits<int>::max();

  std::string_view op;
  Kind kind = kKernel;
  int min_inputs = 1;
  int max_inputs = 1;
  int max_outputs = 1;
  std::vector<AttributeSpec> attributes = {};
  // The inputs whose elements settle an output's shape, and must be known to make a plan.
  std::vector<int> shape_inputs = {};
  // Whether it reads only as much of input 0 as it writes.
  bool picks_elements = false;

  // Sets every output's facts, as far as those of the inputs allow, and settles attributes.
  absl::Status (*infer)(InferContext&) = nullptr;

  // These two see a graph whose shapes are all numbers.
  // Arithmetic for each element of output 0. Without it, one operation.
  double (*flops_per_element)(const Graph&, const Node&) = nullptr;
  // For kView. Always has an answer for a row-major input.
  std::optional<View> (*view)(const Graph&, const Node&, int output, const TensorDesc&) = nullptr;
};

// The shape of a value in a graph whose shapes are all numbers.
Shape ConcreteShape(const Graph& graph, ValueId id);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_OPS_SCHEMA_H_
