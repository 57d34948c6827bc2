#include "engine/onnx/functions.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/onnx/limits.h"
#include "onnx/onnx_pb.h"

namespace braid::engine::importer {
namespace {

using onnx::AttributeProto;
using onnx::FunctionProto;
using onnx::NodeProto;
using Nodes = google::protobuf::RepeatedPtrField<NodeProto>;

constexpr size_t kMaxDepth = 64;
// Functions that each call the next twice double in size at every level. So what calls add may
// take this much memory, and this many times the model's size.
constexpr int64_t kAllowedBytes = int64_t{64} << 20;
constexpr int64_t kAllowedGrowth = 16;

std::string Key(std::string_view domain, std::string_view name, std::string_view overload) {
  return absl::StrCat(domain == "ai.onnx" ? "" : domain, "::", name, "::", overload);
}

std::string NameOf(const NodeProto& node) {
  std::string name = node.name();
  for (const std::string& output : node.output()) {
    if (name.empty()) name = output;
  }
  return name;
}

// What the call gives for one of the function's attributes, else its default, else null.
const AttributeProto* FindArgument(const NodeProto& call, const FunctionProto& function,
                                   const std::string& name) {
  for (const auto* list : {&call.attribute(), &function.attribute_proto()}) {
    for (const AttributeProto& attribute : *list) {
      if (attribute.name() == name) return &attribute;
    }
  }
  return nullptr;
}

using Visit = absl::FunctionRef<void(std::string&)>;

// These visit every name of a value, in nested bodies too.
void ForEachName(NodeProto& node, Visit visit);

void ForEachName(onnx::GraphProto& graph, Visit visit) {
  for (auto& input : *graph.mutable_input()) visit(*input.mutable_name());
  for (auto& output : *graph.mutable_output()) visit(*output.mutable_name());
  for (auto& initializer : *graph.mutable_initializer()) visit(*initializer.mutable_name());
  for (NodeProto& node : *graph.mutable_node()) ForEachName(node, visit);
}

void ForEachName(NodeProto& node, Visit visit) {
  std::ranges::for_each(*node.mutable_input(), visit);
  std::ranges::for_each(*node.mutable_output(), visit);
  for (AttributeProto& attribute : *node.mutable_attribute()) {
    if (attribute.has_g()) ForEachName(*attribute.mutable_g(), visit);
  }
}

// The memory that copies may still take. Each is paid for before it is made.
class Allowance {
 public:
  explicit Allowance(int64_t model_bytes) : limit_(kAllowedBytes + kAllowedGrowth * model_bytes) {}

  absl::Status Spend(size_t bytes) {
    spent_ += static_cast<int64_t>(bytes);
    if (spent_ <= limit_) return absl::OkStatus();
    return Unsupported("calls to functions would add more than the limit of ", limit_ >> 20,
                       " MiB to the model");
  }

 private:
  const int64_t limit_;
  int64_t spent_ = 0;
};

absl::Status BindAttributes(const NodeProto& call, const FunctionProto& function, NodeProto& node,
                            Allowance& allowance) {
  google::protobuf::RepeatedPtrField<AttributeProto> written;
  written.Swap(node.mutable_attribute());
  for (AttributeProto& attribute : written) {
    if (attribute.has_g()) {
      for (NodeProto& inner : *attribute.mutable_g()->mutable_node())
        BRAID_RETURN_IF_ERROR(BindAttributes(call, function, inner, allowance));
    }
    const AttributeProto* value = attribute.ref_attr_name().empty()
                                      ? &attribute
                                      : FindArgument(call, function, attribute.ref_attr_name());
    if (value == nullptr) continue;
    if (value != &attribute) BRAID_RETURN_IF_ERROR(allowance.Spend(value->SpaceUsedLong()));
    (*node.add_attribute() = *value).set_name(attribute.name());
  }
  return absl::OkStatus();
}

class Inliner {
 public:
  Inliner(const onnx::ModelProto& model, int64_t model_bytes, onnx::GraphProto& graph)
      : allowance_(model_bytes) {
    for (const FunctionProto& function : model.functions()) {
      functions_[Key(function.domain(), function.name(), function.overload())] = &function;
    }
    ForEachName(graph, [&](const std::string& name) { names_.insert(name); });
  }

  absl::Status Expand(onnx::GraphProto& graph) {
    if (nesting_++ > kMaxNesting) return NestedTooDeeply();
    Nodes nodes;
    for (NodeProto& node : *graph.mutable_node()) {
      BRAID_RETURN_IF_ERROR(Append(std::move(node), nodes));
    }
    graph.mutable_node()->Swap(&nodes);
    --nesting_;
    return absl::OkStatus();
  }

 private:
  struct Size {
    size_t bytes = 0;
    size_t names = 0;
  };

  Size SizeOf(const FunctionProto& function) {
    const auto [entry, added] = sizes_.try_emplace(&function);
    Size& size = entry->second;
    if (!added) return size;
    size = {function.SpaceUsedLong(), static_cast<size_t>(function.input_size())};
    for (NodeProto node : function.node()) {
      ++size.names;
      ForEachName(node, [&](const std::string& /*name*/) { ++size.names; });
    }
    return size;
  }

  absl::Status Append(NodeProto node, Nodes& nodes) {
    const auto found = functions_.find(Key(node.domain(), node.op_type(), node.overload()));
    if (found == functions_.end()) {
      for (AttributeProto& attribute : *node.mutable_attribute()) {
        if (attribute.has_g()) BRAID_RETURN_IF_ERROR(Expand(*attribute.mutable_g()));
      }
      if (++nodes_ > kMaxNodes) return TooManyNodes();
      nodes.Add(std::move(node));
      return absl::OkStatus();
    }
    const FunctionProto& function = *found->second;
    const auto problem = [&](std::string_view what) {
      return absl::StrCat("node \"", NameOf(node), "\": function ", function.name(), " ", what);
    };
    if (std::ranges::count(calls_, &function) > 0) return Invalid(problem("calls itself"));
    if (node.input_size() > function.input_size() || node.output_size() > function.output_size()) {
      return Invalid(problem("has fewer inputs or outputs than the call"));
    }
    if (calls_.size() == kMaxDepth) {
      return Unsupported(problem(absl::StrCat("is called more than ", kMaxDepth, " deep")));
    }
    // Each of the copy's names gets the call's before it, or becomes one of the call's own.
    const auto [bytes, names] = SizeOf(function);
    size_t longest = NameOf(node).size();
    for (const auto* list : {&node.input(), &node.output()}) {
      for (const std::string& name : *list) longest = std::max(longest, name.size());
    }
    BRAID_RETURN_IF_ERROR(allowance_.Spend(bytes + names * longest));
    calls_.push_back(&function);
    BRAID_RETURN_IF_ERROR(AppendBody(node, function, nodes));
    calls_.pop_back();
    return absl::OkStatus();
  }

  absl::Status AppendBody(const NodeProto& call, const FunctionProto& function, Nodes& nodes) {
    const std::string prefix = NameOf(call) + "/";
    std::unordered_map<std::string, std::string> renamed = {{"", ""}};
    for (int i = 0; i < function.input_size(); ++i) {
      renamed.try_emplace(function.input(i), i < call.input_size() ? call.input(i) : "");
    }
    const auto rename = [&](std::string& name) {
      const auto [entry, added] = renamed.try_emplace(name);
      if (added) entry->second = NewName(prefix + name);
      name = entry->second;
    };
    for (int i = 0; i < call.output_size(); ++i) {
      if (call.output(i).empty()) continue;
      const auto [entry, added] = renamed.try_emplace(function.output(i), call.output(i));
      if (added) continue;
      // The function returns one of its inputs, or one value twice.
      NodeProto& copy = *nodes.Add();
      copy.set_op_type("Identity");
      copy.add_input(entry->second);
      copy.add_output(call.output(i));
    }
    for (NodeProto node : function.node()) {
      node.set_name(prefix + NameOf(node));
      Privatize(node, prefix, renamed);
      ForEachName(node, rename);
      BRAID_RETURN_IF_ERROR(BindAttributes(call, function, node, allowance_));
      BRAID_RETURN_IF_ERROR(Append(std::move(node), nodes));
    }
    return absl::OkStatus();
  }

  // Gives the values that a node's bodies define names that nothing else has, and which `renamed`
  // keeps. So none can hide a value that the call passes in.
  void Privatize(NodeProto& node, const std::string& prefix,
                 std::unordered_map<std::string, std::string>& renamed) {
    for (AttributeProto& attribute : *node.mutable_attribute()) {
      if (!attribute.has_g()) continue;
      onnx::GraphProto& body = *attribute.mutable_g();
      for (NodeProto& inner : *body.mutable_node()) Privatize(inner, prefix, renamed);
      std::unordered_map<std::string, std::string> own;
      const auto define = [&](const std::string& name) {
        if (name.empty() || own.contains(name)) return;
        const std::string& unique = own[name] = NewName(prefix + name);
        renamed[unique] = unique;
      };
      for (const auto& input : body.input()) define(input.name());
      for (const auto& initializer : body.initializer()) define(initializer.name());
      for (const NodeProto& inner : body.node()) std::ranges::for_each(inner.output(), define);
      ForEachName(body, [&](std::string& name) {
        if (const auto found = own.find(name); found != own.end()) name = found->second;
      });
    }
  }

  std::string NewName(const std::string& wanted) {
    std::string name = wanted;
    while (!names_.insert(name).second) name = absl::StrCat(wanted, "_", ++clashes_);
    return name;
  }

  std::unordered_map<std::string, const FunctionProto*> functions_;
  std::unordered_set<std::string> names_;
  std::vector<const FunctionProto*> calls_;  // Those in progress.
  int nesting_ = 0;
  int64_t clashes_ = 0;
  int64_t nodes_ = 0;
  Allowance allowance_;
  std::unordered_map<const FunctionProto*, Size> sizes_;
};

}  // namespace

absl::Status InlineFunctions(const onnx::ModelProto& model, int64_t model_bytes,
                             onnx::GraphProto& graph) {
  if (model.functions().empty()) return absl::OkStatus();
  return Inliner(model, model_bytes, graph).Expand(graph);
}

}  // namespace braid::engine::importer
