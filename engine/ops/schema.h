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
class ShardingAxes;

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
    kComposite,      // It is decomposed into other operators unless the device takes it whole.
    kCommunication,  // It involves other ranks. See communication.h.
    kControl,        // It has bodies, which the host runs between segments.
  };
  // What passes ask in place of the operator's name.
  enum Trait : uint32_t {
    // Each element comes from the same element of its broadcast inputs, by a functor of kernels/.
    kElementwise = 1U << 0,
    kCommutative = 1U << 1,  // Its two inputs may change places.
    kEpilogue = 1U << 2,     // An activation that a fused matmul can end with.
    kMatMul = 1U << 3,       // It multiplies input 0 by input 1 as MatMul does.
    kConv = 1U << 4,         // It convolves input 0 with input 1 as Conv does.
    kAttention = 1U << 5,    // Inputs 0 to 2 are queries, keys and values. Scores are float32.
    kInternal = 1U << 6,     // ONNX lacks it, and only the engine may create it.
    // Output 1, which is optional, is output 0 summed over all axes but the last.
    kSumsColumns = 1U << 7,

    // For the rewrites that choose between 16 and 32 bits.
    kMoves = 1U << 8,          // It copies elements and computes none. So does a view.
    kSelects = 1U << 9,        // Rounding before it and after it are the same.
    kJumps = 1U << 10,         // The last digit of an input can change its result by much.
    kSafeIn16Bits = 1U << 11,  // Moderate inputs give a moderate result, and lose no digits.
    kNormalizes = 1U << 12,    // Its result is moderate whatever its inputs are.
    kAverages = 1U << 13,      // It takes a mean of input 0, whose own range may be wide.
    kMagnifies = 1U << 14,     // Its result may leave float16's range for moderate inputs.
    kKeepsTypes = 1U << 15,    // Its element types are part of its meaning.
    kCounts = 1U << 16,        // Its result holds counts, which need all their digits.
    kKeepsRange = 1U << 17,    // Its result is as wide as its inputs, though it is not safe.

    kExtends = 1U << 18,    // Its result is input 0 with more along `axis`, as a KV cache's is.
    kQuantized = 1U << 19,  // A matmul or a convolution whose weights are integers.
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

  uint32_t traits = 0;
  // The names of the inputs, in order, if a pass asks for one by name.
  std::vector<std::string_view> operands = {};
  // Lists the axes along which the operator keeps elements apart. It sees known ranks.
  void (*sharding)(ShardingAxes&) = nullptr;
  // The operator, perhaps this one, that does the same and then adds the operands "bias" and
  // "residual" and applies the attribute "activation".
  std::string_view with_epilogue = {};

  // Whether it has any of these traits.
  bool Is(uint32_t any) const { return (traits & any) != 0; }
};

// Whether the node's schema has any of these traits.
bool HasTrait(const Node& node, uint32_t any);
// Whether the operator gives the same elements, in the same order, another shape.
bool OnlyReshapes(const Node& node);
// The index of the input that the schema gives this name, or -1.
int OperandIndex(const Node& node, std::string_view name);
// That input, or kNoValue if the operator has none such or the node omits it.
ValueId OperandOf(const Node& node, std::string_view name);

// The shape of a value in a graph whose shapes are all numbers.
Shape ConcreteShape(const Graph& graph, ValueId id);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_OPS_SCHEMA_H_
