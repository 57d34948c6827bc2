#ifndef BRAID_GRAPH_H_
#define BRAID_GRAPH_H_

#include <concepts>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "braid/status.h"
#include "braid/tensor.h"

namespace braid {

namespace engine {
struct Access;
}  // namespace engine

// One dimension: a number, a symbol such as "batch", or unknown. Inference also reports
// expressions, such as "seq + 1".
class Dimension {
 public:
  Dimension() = default;
  // NOLINTBEGIN(google-explicit-constructor): shapes are written as {"batch", 16, 64}.
  template <std::integral T>
  Dimension(T extent) : extent_(static_cast<int64_t>(extent)) {}
  Dimension(const char* symbol) : symbol_(symbol) {}
  Dimension(std::string symbol) : symbol_(std::move(symbol)) {}
  // NOLINTEND(google-explicit-constructor)

  const std::optional<int64_t>& extent() const { return extent_; }
  // Empty for a number and for an unknown dimension.
  const std::string& symbol() const { return symbol_; }

  bool operator==(const Dimension&) const = default;

 private:
  std::optional<int64_t> extent_;
  std::string symbol_;
};

// What is known of a value before it is computed.
struct ValueInfo {
  std::string name;
  DType dtype = kFloat32;
  std::optional<std::vector<Dimension>> shape;  // Absent when the rank is unknown.

  // The extents, when all of them are numbers.
  std::optional<std::vector<int64_t>> Extents() const;
  // Such as "[batch, 16, ?]", or "[...]" for an unknown rank.
  std::string ShapeText() const;
};

// How a collective combines the ranks' elements. A mean of integers rounds toward zero.
enum class Reduction { kSum, kMean, kMin, kMax };

using Attribute =
    std::variant<int64_t, float, std::string, std::vector<int64_t>, std::vector<float>, Tensor>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

struct NodeInfo {
  std::string name;
  std::string op;
  std::vector<std::string> inputs;  // An omitted optional value has an empty name.
  std::vector<std::string> outputs;
  Attributes attributes;  // Settled: defaults filled in, axes counted from the front.
};

struct Inference {
  std::vector<ValueInfo> values;
  std::vector<NodeInfo> nodes;  // Those of a branch or a loop's body follow the node that has it.
};

// Input shapes by name.
using ShapeMap = std::map<std::string, std::vector<int64_t>, std::less<>>;

// A checked, immutable computation, from GraphBuilder or LoadOnnx. Copies are cheap, and any
// thread may use one.
class Graph {
 public:
  // The inputs that every run must supply.
  std::vector<ValueInfo> inputs() const;
  // Inputs that have a default in the model. See SessionOptions::overrides.
  std::vector<ValueInfo> defaulted_inputs() const;
  std::vector<ValueInfo> outputs() const;

  // The type and shape of every value, given the shapes of any of the inputs.
  StatusOr<Inference> Infer(const ShapeMap& shapes = {}) const;

  // One line per node.
  std::string ToText() const;

 private:
  friend struct engine::Access;
  struct Rep;

  explicit Graph(std::shared_ptr<const Rep> rep) : rep_(std::move(rep)) {}

  std::shared_ptr<const Rep> rep_;
};

}  // namespace braid

#endif  // BRAID_GRAPH_H_
