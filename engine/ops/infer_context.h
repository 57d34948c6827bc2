#ifndef BRAID_ENGINE_OPS_INFER_CONTEXT_H_
#define BRAID_ENGINE_OPS_INFER_CONTEXT_H_

#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "engine/core/status.h"
#include "engine/graph/graph.h"

namespace braid::engine {

using MaybeDims = std::optional<Dims>;

// Which faults in the bodies of control flow fail the inference. Any other fails the run that meets
// it. kEveryBody lets pass only impossible shapes in a body that need not run.
enum class Rigor { kWhatMustRun, kLoopsToo, kEveryBody, kEveryFault };

// What one pass of inference has learned about variables.
class Constraints {
 public:
  explicit Constraints(Rigor rigor = Rigor::kWhatMustRun) : rigor_(rigor) {}

  Rigor rigor() const { return rigor_; }
  int loop_depth() const { return loop_depth_; }

  // What a body learns holds only inside it, so it has constraints of its own. Resume must follow.
  Constraints ForBody(Rigor rigor, bool repeats) const;
  void Resume(const Constraints& body) { last_id_ = body.last_id_; }

  // A dimension that equals no other. Its id is negative, unlike those of the graph's inputs.
  Dim Fresh() { return Dim::Unknown(--last_id_); }

  // Notes that `a` and `b` are equal and returns the more telling one, or nothing if they differ.
  std::optional<Dim> Unify(const Dim& a, const Dim& b);
  MaybeDims UnifyShapes(const Dims& a, const Dims& b);

  bool empty() const { return solved_.empty(); }
  Dim Resolve(const Dim& dim) const;
  // Resolves the facts' dimensions, and says whether that changed any.
  bool Apply(Facts& facts) const;

 private:
  Rigor rigor_;
  int loop_depth_ = 0;
  int64_t last_id_ = 0;
  std::unordered_map<std::string, Dim> solved_;
};

// One node, as its operator's inference sees it. Errors need not name the node.
class InferContext {
 public:
  enum TypeClass { kFloats, kNumbers, kIntegers, kIndices, kBools, kAnyType };

  InferContext(Graph& graph, Node& node, Constraints& constraints)
      : graph_(graph), node_(node), constraints_(constraints) {}

  const Node& node() const { return node_; }
  int input_count() const { return static_cast<int>(node_.inputs.size()); }
  bool has_input(int index) const { return node_.HasInput(index); }
  const std::string& input_name(int index) const { return graph_.values[node_.inputs[index]].name; }
  const Facts& input(int index) const { return graph_.facts(node_.inputs[index]); }
  DType dtype(int index) const { return input(index).dtype; }
  const MaybeDims& shape(int index) const { return input(index).shape; }
  std::string ShapeText(int index) const;

  // These pass over omitted inputs.
  absl::Status RequireType(int index, TypeClass type_class) const;
  // Inputs `first` to `last` have one type, of that class.
  absl::Status RequireSameType(int first, int last, TypeClass type_class) const;
  absl::Status RequireOneElement(int index) const;
  absl::Status RequireShape(int index, const Dims& wanted);
  absl::Status RequireBroadcast(int index, const Dims& whole) const;
  // The input's extents, or fresh ones where its rank is unknown.
  absl::StatusOr<Dims> Ranked(int index, size_t rank);

  // The attribute is one of these strings.
  absl::Status RequireChoice(std::string_view attribute,
                             std::initializer_list<std::string_view> choices) const;
  // An attribute that counts something, so is present, positive and fits 32 bits.
  absl::StatusOr<int64_t> Count(std::string_view attribute) const;
  // An attribute that names an element type.
  absl::StatusOr<DType> Type(std::string_view attribute) const;
  // The value of an input that is one integer, of at least `least`. Fresh if it is unknown.
  absl::StatusOr<Dim> ReadCount(int index, int64_t least);

  // The shape that `op` gives with this node's attributes, on floats of these shapes.
  absl::StatusOr<MaybeDims> ShapeAs(std::string_view op, std::initializer_list<MaybeDims> inputs);

  // The elements of an input that lists integers, such as a shape, or nothing if even their count
  // is unknown. An element that is not known is absent.
  using List = std::vector<std::optional<Dim>>;
  absl::StatusOr<std::optional<List>> ReadList(int index) const;
  // The same, if every element is a number.
  absl::StatusOr<std::optional<Shape>> ReadNumbers(int index) const;

  // Counts the attribute "axis" from the front, and returns it.
  absl::StatusOr<int> SettleAxis(size_t rank);
  void Settle(std::string_view attribute, Attribute value);

  Dim Fresh() { return constraints_.Fresh(); }
  Dims FreshDims(size_t rank);
  std::optional<Dim> Unify(const Dim& a, const Dim& b) { return constraints_.Unify(a, b); }
  MaybeDims UnifyShapes(const Dims& a, const Dims& b) { return constraints_.UnifyShapes(a, b); }

  // An inferred copy of one of the node's bodies, whose inputs before the captures have these
  // facts.
  absl::StatusOr<Graph> InferBody(int index, std::span<const Facts> formals, Rigor rigor);
  void SetBody(int index, Graph body);
  Rigor rigor() const { return constraints_.rigor(); }

  // Does nothing for an omitted output.
  void SetOutput(int index, DType dtype, MaybeDims shape, MaybeDims elements = std::nullopt);

 private:
  std::string InputText(int index) const;

  Graph& graph_;
  Node& node_;
  Constraints& constraints_;
};

// One pass over a graph's nodes.
absl::Status InferNodes(Graph& graph, Constraints& constraints,
                        const std::function<absl::Status(const Node&)>& after_node = nullptr);

// An axis counted from the front.
absl::StatusOr<int> NormalizeAxis(int64_t axis, size_t rank);
// Which axes a list names. None may come twice.
absl::StatusOr<std::vector<bool>> AxisMask(std::span<const int64_t> axes, size_t rank);

// One of `parts` equal parts of an extent.
absl::StatusOr<Dim> EqualPart(const Dim& extent, int64_t parts, std::string_view parts_name);

// By NumPy's rules.
absl::StatusOr<Dims> BroadcastShapes(const Dims& a, const Dims& b);
// Whether `part` may broadcast to `whole` without widening it.
bool MayBroadcastTo(const Dims& part, const Dims& whole);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_OPS_INFER_CONTEXT_H_
