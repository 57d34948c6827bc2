// What a gradient rule sees of its node. Each family of rules has a file in this folder.

#ifndef BRAID_ENGINE_TRAINING_GRADIENTS_BACKWARD_H_
#define BRAID_ENGINE_TRAINING_GRADIENTS_BACKWARD_H_

#include <string_view>
#include <unordered_map>
#include <vector>

#include "engine/passes/decompose/gradients.h"
#include "engine/passes/decompose/term.h"

namespace braid::engine {

// The type in which a value's gradient is computed and summed.
inline DType WideType(DType dtype) {
  return IsFloat(dtype) && dtype != kFloat64 ? kFloat32 : dtype;
}

// A backward pass under way. The vectors go by the values of the forward graph.
struct Tape {
  std::vector<bool> varies;  // With what is differentiated by.
  std::vector<ValueId> gradients;
  std::unordered_map<ValueId, Node> transposes;  // Forward and backward, by their results.
};

// The ranks of the node's floating-point operands are known. Terms are in their wide types.
class Backward {
 public:
  Backward(const Graph& graph, Tape& tape, Decomposer& out)
      : graph_(graph), tape_(tape), out_(out) {}

  const Node& node() const { return out_.node(); }
  Decomposer& decomposer() const { return out_; }

  Term x(int input = 0) const { return Term(out_, input).Wide(); }
  Term y(int output = 0) const;
  // The gradient of an output, which is zero if none has reached it.
  Term g(int output = 0) const;
  bool HasGradient(int output) const;

  Dims dims(int input = 0) const { return out_.facts(input).shape.value(); }
  Dims result_dims() const { return out_.output_facts().shape.value(); }
  int64_t rank(int input = 0) const { return std::ssize(dims(input)); }

  bool Wants(int input) const { return node().HasInput(input) && tape_.varies[out_.input(input)]; }
  // Adds to the gradient of an input that is wanted. The term has that input's shape.
  void Give(int input, const Term& gradient);
  // The same for a term of the result's shape, to which the input was broadcast.
  void GiveBroadcast(int input, const Term& gradient);

  // Another output of the node that this rule wrote for `first`, of the same type.
  Term FurtherOutput(const Term& first, int output) const {
    return {out_, out_.AddOutput(first.id(), output), first.dtype()};
  }

  // The node that made a value, if it is a Transpose.
  const Node* TransposeOf(ValueId id) const;

 private:
  const Graph& graph_;
  Tape& tape_;
  Decomposer& out_;
};

// Zeros of the term's shape and wide type.
Term ZerosLike(const Term& term);
// Pads axis `first` and those after it with zeros. `pads` is in the order of ONNX's Pad.
Term PadFrom(const Term& term, int64_t first, const std::vector<int64_t>& pads);
// Adds each element of `gradient` to the element of a list of `size` that `positions` names, or to
// none where that is -1.
Term AddAtPositions(const Term& gradient, const Term& positions, const Term& size);

struct GradientRule {
  std::string_view op;
  // Called only if some input is wanted. Errors need not name the node.
  absl::Status (*apply)(Backward&) = nullptr;
};

std::vector<GradientRule> ElementwiseRules();
std::vector<GradientRule> MovementRules();
std::vector<GradientRule> ProductRules();
std::vector<GradientRule> ReductionRules();

}  // namespace braid::engine

#endif  // BRAID_ENGINE_TRAINING_GRADIENTS_BACKWARD_H_
