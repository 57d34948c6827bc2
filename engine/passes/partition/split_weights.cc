#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "engine/ops/registry.h"
#include "engine/ops/schema.h"
#include "engine/passes/partition/join_slices.h"
#include "engine/passes/partition/parallel.h"
#include "engine/passes/partition/region.h"
#include "engine/passes/partition/shard.h"
#include "engine/passes/passes.h"

namespace braid::engine {
namespace {

// A product with no partner pays for a collective alone, which smaller weights do not earn.
constexpr int64_t kMinLoneElements = int64_t{1} << 16;

bool IsProduct(const Node& node) {
  return node.op == "MatMul" || node.op == "Conv" || HasTrait(node, Schema::kQuantized);
}

bool IsConvolution(const Node& node) { return HasTrait(node, Schema::kConv); }

// Chooses regions, from the outputs back. Each ends in a product with a weight. Either the product
// is cut where it sums, back to the products that feed it, and the ranks' terms are added up; or
// it is cut by columns, which are gathered.
class Chooser {
 public:
  Chooser(const Graph& graph, int ranks)
      : graph_(graph), ranks_(ranks), finder_(graph), is_weight_(graph.values.size()) {
    for (ValueId id = 0; id < std::ssize(graph.values); ++id) is_weight_[id] = graph.IsConstant(id);
    // Folding leaves alone what would grow too much, such as a cast from float16.
    const auto fixed = [&](ValueId id) { return id == kNoValue || is_weight_[id]; };
    for (const Node& node : graph.nodes) {
      if (!std::ranges::all_of(node.inputs, fixed)) continue;
      for (ValueId id : node.outputs) {
        if (id != kNoValue) is_weight_[id] = true;
      }
    }
    for (int index = static_cast<int>(graph.nodes.size()); index-- > 0;) {
      if (!owners_.contains(index) && WeightOf(graph.nodes[index])) Choose(index);
    }
  }

  const std::vector<ShardedRegion>& regions() const { return regions_; }

  // The position of the region that a node is in.
  std::optional<size_t> Owner(int node) const {
    const auto found = owners_.find(node);
    return found == owners_.end() ? std::nullopt : std::optional(found->second);
  }

  // The same, for a value that no rank will hold whole.
  std::optional<size_t> Holder(ValueId id) const {
    const std::optional<int> producer = finder_.Producer(id);
    if (!producer) return std::nullopt;
    const std::optional<size_t> owner = Owner(*producer);
    return owner && regions_[*owner].passages.rbegin()->first != *producer ? owner : std::nullopt;
  }

  std::vector<Plan::Split> Describe() const {
    struct Fate {
      std::string cut;
      std::string whole;
    };
    std::map<ValueId, Fate> fates;
    for (int index = 0; index < std::ssize(graph_.nodes); ++index) {
      const Node& node = graph_.nodes[index];
      for (int input = 0; input < std::ssize(node.inputs); ++input) {
        const ValueId id = node.inputs[input];
        if (id == kNoValue || !graph_.IsConstant(id)) continue;
        const Tensor& tensor = graph_.facts(id).constant;
        const bool is_weight =
            IsProduct(node) && (input < 2 || !HasTrait(node, Schema::kQuantized));
        if (!is_weight && (tensor.size() < 2 || IsIndex(tensor.dtype()))) continue;
        Fate& fate = fates[id];
        if (std::string how = HowCut(index, input); !how.empty()) {
          fate.cut = std::move(how);
        } else {
          const auto reason = reasons_.find(index);
          fate.whole = absl::StrCat(node.Label(), " ",
                                    reason != reasons_.end() ? reason->second : "reads all of it");
        }
      }
    }
    std::vector<Plan::Split> splits;
    for (const auto& [id, fate] : fates) {
      std::string how = fate.cut;
      if (!fate.whole.empty()) {
        absl::StrAppend(&how, how.empty() ? "" : "; also ", "replicated: ", fate.whole);
      }
      splits.push_back({graph_.values[id].name, std::move(how)});
    }
    return splits;
  }

 private:
  // Which operand of a product is its weight, if just one is.
  std::optional<int> WeightOf(const Node& node) const {
    if (!IsProduct(node) || is_weight_[node.inputs[0]] == is_weight_[node.inputs[1]]) {
      return std::nullopt;
    }
    return is_weight_[node.inputs[0]] ? 0 : 1;
  }

  // The weights' elements that the region's products share out, and how many products those are.
  std::pair<int64_t, int> Savings(const ShardedRegion& region) const {
    int64_t elements = 0;
    int products = 0;
    for (const auto& [index, passage] : region.passages) {
      const Node& node = graph_.nodes[index];
      const std::optional<int> weight = WeightOf(node);
      if (!weight || !passage.inputs[*weight]) continue;
      const Dim size = Product(DimsOf(graph_, node.inputs[*weight]));
      if (size.is_number()) elements += size.number();
      ++products;
    }
    return {elements, products};
  }

  // A convolution's result can far outweigh its weights, even for one image.
  bool OutweighsResult(const Node& node, int64_t elements) const {
    if (!IsConvolution(node)) return true;
    const Dim image = Product(std::span(DimsOf(graph_, node.outputs[0])).subspan(1));
    return elements >= (image.is_number() ? image.number() : kMinLoneElements);
  }

  std::optional<ShardedRegion> Paired(int index) const {
    const Node& node = graph_.nodes[index];
    const std::optional<Passage> passage = Contraction(graph_, node);
    if (!passage) return std::nullopt;
    // Shares for more ranks come first, even if grouped keys and values must then stay whole.
    for (int least = ranks_; least >= (IsConvolution(node) ? ranks_ : 2); least = (least + 1) / 2) {
      std::optional<ShardedRegion> region = finder_.Grow(index, *passage, 0, least);
      if (!region) continue;
      const auto [elements, products] = Savings(*region);
      if (products > 1 && OutweighsResult(node, elements)) return region;
    }
    return std::nullopt;
  }

  absl::StatusOr<ShardedRegion> Alone(int index) const {
    const Node& node = graph_.nodes[index];
    const std::optional<Dims>& shape = graph_.facts(node.outputs[0]).shape;
    if (!shape || shape->empty()) return Invalid("has no known columns");
    const int last = static_cast<int>(shape->size()) - 1;
    const int axis = IsConvolution(node) ? 1 : std::max(last - (WeightOf(node) == 0 ? 1 : 0), 0);
    const std::optional<Passage> passage =
        Backward(graph_, node, {Sharding{axis, {(*shape)[axis]}}});
    std::optional<ShardedRegion> region =
        passage ? finder_.Grow(index, *passage, 0, ranks_) : std::nullopt;
    if (!region) return Invalid("has no share for each of ", ranks_, " ranks");
    const int64_t elements = Savings(*region).first;
    if (elements < kMinLoneElements || !OutweighsResult(node, elements)) {
      return Invalid("is too small to be worth a collective");
    }
    return *std::move(region);
  }

  void Choose(int index) {
    std::optional<ShardedRegion> paired = Paired(index);
    absl::StatusOr<ShardedRegion> region = paired ? *std::move(paired) : Alone(index);
    if (!region.ok()) {
      reasons_[index] = region.status().message();
      return;
    }
    for (const auto& [member, passage] : region->passages) owners_[member] = regions_.size();
    regions_.push_back(*std::move(region));
  }

  // Empty for an input that is read whole.
  std::string HowCut(int index, int input) const {
    const std::optional<size_t> owner = Owner(index);
    if (!owner) return "";
    const ShardedRegion& region = regions_[*owner];
    const std::optional<Sharding>& cut = region.passages.at(index).inputs[input];
    if (!cut) return "";
    const Node& node = graph_.nodes[index];
    const int64_t rank = std::ssize(DimsOf(graph_, node.inputs[input]));
    std::string way = absl::StrCat("along axis ", cut->axis);
    if (HasTrait(node, Schema::kQuantized) && !IsConvolution(node)) {
      way = region.passages.at(index).outputs[0] ? "by columns" : "by rows";
    } else if (IsConvolution(node) && (node.op == "Conv" || input == 1)) {
      way = cut->axis == 0 ? "by output channels" : "by input channels";
    } else if (node.op == "MatMul" && rank > 1 && cut->axis >= rank - 2) {
      way = cut->axis == rank - 1 ? "by columns" : "by rows";
    }
    const int64_t block = DimsOf(graph_, node.inputs[input])[cut->axis].number() / region.units;
    if (block > 1) absl::StrAppend(&way, ", in ", region.units, " groups of ", block);
    if (region.units < ranks_) absl::StrAppend(&way, ", on ", region.units, " of the ranks");
    const auto& [last, passage] = *region.passages.rbegin();
    return absl::StrCat(way, ": ", passage.outputs[0] ? "gathered" : "summed", " after ",
                        graph_.nodes[last].Label());
  }

  const Graph& graph_;
  const int ranks_;
  const RegionFinder finder_;
  std::vector<bool> is_weight_;
  std::vector<ShardedRegion> regions_;
  std::map<int, size_t> owners_;
  std::map<int, std::string> reasons_;  // Why a product stays whole.
};

// Writes a region's last node, and the collective that makes its result whole.
absl::Status WriteLast(NodeWriter& writer, ShardWriter& shard, const ShardedRegion& region,
                       Share share) {
  const Graph& graph = writer.graph();
  const auto& [index, passage] = *region.passages.rbegin();
  Node node = graph.nodes[index];
  const ValueId whole = node.outputs[0];
  if (const std::optional<Sharding>& cut = passage.outputs[0]) {
    BRAID_ASSIGN_OR_RETURN(const ValueId columns, shard.Write(node, passage));
    writer.AllGather(node.name, columns, cut->axis, cut->period(), region.units, share.ranks);
  } else {
    // A bias goes into the sum once.
    if (share.rank > 0 && OperandOf(node, "bias") != kNoValue) {
      node.inputs[OperandIndex(node, "bias")] = kNoValue;
    }
    BRAID_ASSIGN_OR_RETURN(ValueId term, shard.Write(node, passage));
    // A float16 term may overflow where the sum would not. See widen_halves.h.
    const bool widens = graph.facts(whole).dtype == kFloat16;
    if (widens) term = writer.Op(node.name, "Cast", {term}, {{"to", int64_t{kFloat32}}});
    if (share.rank >= region.units) {
      const DType dtype = widens ? kFloat32 : graph.facts(whole).dtype;
      BRAID_ASSIGN_OR_RETURN(const ValueId zero, writer.Zeros(node.name, dtype, {}));
      term = writer.Op(node.name, "Expand", {zero, writer.Op(node.name, "Shape", {term})});
    }
    const ValueId sum = writer.Op(node.name, "AllReduce", {term});
    if (widens) writer.Op(node.name, "Cast", {sum}, {{"to", int64_t{kFloat16}}, {"implicit", 1}});
  }
  writer.Replaces(whole);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<Plan::Split>> SplitWeights(Graph& graph, Share share) {
  if (share.ranks == 1) return std::vector<Plan::Split>();
  RemoveDead(graph);
  JoinSlices(graph);
  const Chooser chooser(graph, share.ranks);
  std::vector<Plan::Split> splits = chooser.Describe();
  NodeWriter writer(graph);
  std::vector<ShardWriter> shards;
  shards.reserve(chooser.regions().size());
  for (const ShardedRegion& region : chooser.regions()) {
    // A rank with no share borrows one for the shapes' sake. Once they are numbers, it is dead.
    const Units units = Units::Deal(region.units, share.rank % region.units, share.ranks);
    shards.emplace_back(writer, units, ShardWriter::kCopy, "/share");
  }
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const Node& node = graph.nodes[index];
    const bool reads_shape = SchemaOf(node).kind == Schema::kShapeOnly;
    if (const auto holder = reads_shape ? chooser.Holder(node.inputs[0]) : std::nullopt) {
      shards[*holder].WriteWholeShape(node);
    } else if (const std::optional<size_t> owner = chooser.Owner(index)) {
      const ShardedRegion& region = chooser.regions()[*owner];
      BRAID_RETURN_IF_ERROR(index == region.passages.rbegin()->first
                                ? WriteLast(writer, shards[*owner], region, share)
                                : shards[*owner].Write(node, region.passages.at(index)).status());
    } else {
      writer.Add(node);
    }
  }
  BRAID_RETURN_IF_ERROR(writer.Finish());
  return splits;
}

}  // namespace braid::engine
