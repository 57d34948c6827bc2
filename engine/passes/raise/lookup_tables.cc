#include "engine/passes/raise/lookup_tables.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>
#include <vector>

#include "engine/core/host_tensor.h"
#include "engine/ops/per_tensor.h"
#include "engine/ops/schema.h"
#include "engine/passes/rewrite/match.h"
#include "engine/passes/rewrite/ranges.h"
#include "engine/passes/rewrite/splicer.h"

namespace braid::engine {
namespace {

class TableMaker {
 public:
  explicit TableMaker(Graph& graph)
      : graph_(graph), index_(graph), splicer_(graph), origins_(graph.values.size()) {}

  void Run(const Target& target) {
    splicer_.Run([&](const Node& node) {
      if (node.outputs.size() != 1) return;
      const Origin origin = origins_[node.outputs[0]] = Trace(node);
      // The table is no input yet, but the device's answer does not depend on it.
      Node lookup{node.name, "ByteLookup", {origin.bytes, origin.bytes}, node.outputs};
      if (node.op != "QuantizeLinear" || !origin.is_costly || !target.Supports(graph_, lookup))
        return;
      const ValueId flat = graph_.AddConstant(node.name + "/entries", IntsTensor(Shape{256}));
      lookup.inputs[1] =
          Add({node.name, "Reshape", {Tabulated(node.outputs[0], origin.bytes), flat}, {}});
      splicer_.Keep(std::move(lookup));
    });
  }

 private:
  // Of a value whose elements each depend on nothing but the same element of `bytes`.
  struct Origin {
    ValueId bytes = kNoValue;
    bool is_costly = false;  // An epilogue would not compute it for free.
    int steps = 0;
  };

  // Whether the bytes may be the result of a quantized matmul or convolution, for one reader.
  bool EndsAnEpilogue(ValueId id) const {
    const Node* node = index_.Producer(id);
    if (node == nullptr || !index_.IsPrivate(*node)) return false;
    if (node->op == "QuantizeLinear") node = index_.Producer(node->inputs[0]);
    return node != nullptr && (HasTrait(*node, Schema::kQuantized | Schema::kEpilogue) ||
                               IsAny(*node, {"Add", "Max", "Min"}));
  }

  Origin Trace(const Node& node) const {
    // Tabulated goes through them recursively.
    constexpr int kMostSteps = 64;
    const bool converts = PerTensor::Of(graph_, node).has_value();
    if (!converts &&
        (!HasTrait(node, Schema::kElementwise) || graph_.facts(node.outputs[0]).dtype != kFloat32))
      return {};
    Origin origin{.is_costly = !converts && !IsAny(node, {"Relu", "Max", "Min"})};
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId id = node.inputs[i];
      if (id == kNoValue || (graph_.IsConstant(id) && graph_.facts(id).constant.size() == 1))
        continue;
      Origin own = origins_[id];
      if (own.bytes == kNoValue && node.op == "DequantizeLinear" && i == 0) {
        own = {.bytes = id, .is_costly = !EndsAnEpilogue(id)};
      }
      if (own.bytes == kNoValue || (origin.bytes != kNoValue && origin.bytes != own.bytes))
        return {};
      origin = {own.bytes, origin.is_costly || own.is_costly,
                std::max(origin.steps, own.steps + 1)};
    }
    const bool keeps_shape =
        origin.bytes != kNoValue && graph_.facts(origin.bytes).shape &&
        graph_.facts(origin.bytes).shape == graph_.facts(node.outputs[0]).shape;
    return keeps_shape && origin.steps <= kMostSteps ? origin : Origin();
  }

  ValueId Add(Node node) {
    const ValueId id = graph_.AddValue(node.name + "/table");
    node.outputs = {id};
    splicer_.Keep(std::move(node));
    return id;
  }

  // What `id` is for each of the 256 values of `bytes`, in the order of their bits.
  ValueId Tabulated(ValueId id, ValueId bytes) {
    if (id == kNoValue || (id != bytes && graph_.IsConstant(id))) return id;
    if (const auto known = tables_.find({id, bytes}); known != tables_.end()) return known->second;
    if (id == bytes) {
      std::vector<uint8_t> bits(256);
      std::iota(bits.begin(), bits.end(), uint8_t{0});
      const Tensor all =
          graph_.facts(id).dtype == kUInt8
              ? *Tensor::FromValues({256}, bits)
              : *Tensor::FromValues({256}, std::vector<int8_t>(bits.begin(), bits.end()));
      return tables_[{id, bytes}] = graph_.AddConstant(graph_.values[id].name + "/all", all);
    }
    Node node = *index_.Producer(id);
    for (ValueId& input : node.inputs) input = Tabulated(input, bytes);
    return tables_[{id, bytes}] = Add(std::move(node));
  }

  Graph& graph_;
  const GraphIndex index_;
  Splicer splicer_;
  std::vector<Origin> origins_;  // By value.
  std::map<std::pair<ValueId, ValueId>, ValueId> tables_;
};

}  // namespace

void MakeLookupTables(Graph& graph, const Target& target) { TableMaker(graph).Run(target); }

}  // namespace braid::engine
