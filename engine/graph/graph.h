#ifndef BRAID_ENGINE_GRAPH_GRAPH_H_
#define BRAID_ENGINE_GRAPH_GRAPH_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "braid/graph.h"
#include "engine/core/dim.h"
#include "engine/core/status.h"

namespace braid::engine {

// An index into Graph::values.
using ValueId = int;
// An omitted optional input or output.
inline constexpr ValueId kNoValue = -1;

// What is known of a value. Inputs and constants start with theirs; inference finds the rest.
struct Facts {
  DType dtype = kFloat32;
  std::optional<Dims> shape = {};  // Absent when the rank is unknown.
  // The elements of a small integer or bool tensor, which is how shape arithmetic is followed.
  std::optional<Dims> elements = {};
  Tensor constant = {};  // Row-major and immutable. Has a value when the contents are known.
  // Of a constant that input shapes determine, and whose elements are not followed: its slot in the
  // ShapeProgram that computes it for each set of shapes.
  std::optional<int> slot = {};

  // All the facts of a row-major tensor that nothing will write again.
  static Facts Of(const Tensor& constant);
};

// The most elements that Facts::elements follows.
inline constexpr int64_t kMaxFollowedElements = 64;

struct Value {
  std::string name;
  Facts facts;
};

struct CustomOperator;
struct Graph;

// Operators follow ONNX's latest opset, whatever opset a model was saved in.
struct Node {
  std::string name;
  std::string op;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  Attributes attributes = {};
  std::string place = {};  // Where the user pinned it. See GraphBuilder::Pin.
  // Of If, Loop and Scan. The node's last `captures` inputs are the outer values that its bodies
  // read, and are also the last inputs of each body.
  std::vector<std::shared_ptr<const Graph>> bodies = {};
  int captures = 0;
  std::shared_ptr<const CustomOperator> custom = nullptr;  // If the operator is the user's.

  bool HasInput(size_t index) const { return index < inputs.size() && inputs[index] != kNoValue; }
  bool HasOutput(size_t index) const {
    return index < outputs.size() && outputs[index] != kNoValue;
  }
  bool Has(std::string_view attribute) const { return attributes.contains(attribute); }

  // An attribute that is present. Inference checks types and fills in defaults.
  int64_t Int(std::string_view attribute) const;
  float Float(std::string_view attribute) const;
  const std::string& String(std::string_view attribute) const;
  const std::vector<int64_t>& Ints(std::string_view attribute) const;
  const Tensor& TensorValue(std::string_view attribute) const;

  // Such as `node "fc1" (MatMul)`, to begin an error with.
  std::string Label() const;
};

// A plain description, which passes copy and edit. A value is a node's output, an input, a state
// or, failing those, a constant.
struct Graph {
  struct Output {
    std::string name;
    ValueId value = kNoValue;
  };
  struct State {
    ValueId value = kNoValue;
    Tensor initial;
    ValueId next = kNoValue;  // What a run assigns to it, if anything.
  };

  std::vector<Value> values;
  std::vector<Node> nodes;  // Producers come before their readers.
  std::vector<ValueId> inputs;
  std::vector<ValueId> defaulted_inputs;  // Constants that a session may turn into inputs.
  // Inputs that only outputs which a session has dropped need. Runs may still supply them.
  std::vector<std::string> ignored_inputs;
  std::vector<State> states;
  std::vector<Output> outputs;
  // Whether input dimensions that share a name may differ in a run, as in a loaded model.
  bool names_are_hints = false;

  ValueId AddValue(std::string name, Facts facts = {});
  ValueId AddConstant(std::string name, const Tensor& tensor);

  const Facts& facts(ValueId id) const { return values[id].facts; }
  bool IsConstant(ValueId id) const { return facts(id).constant.has_value(); }

  // The values that outlive a run: outputs, and what states are assigned.
  std::vector<ValueId> Results() const;
};

// Puts producers before their readers, keeping the given order where it already does. Fails on a
// cycle, on a value with two sources, and on one that is used but has none.
absl::Status SortNodes(Graph& graph);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_GRAPH_GRAPH_H_
