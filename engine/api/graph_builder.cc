#include "braid/graph_builder.h"

#include <algorithm>
#include <iterator>
#include <optional>
#include <ranges>
#include <utility>

#include "engine/api/access.h"
#include "engine/api/inliner.h"
#include "engine/api/promotion.h"
#include "engine/core/collective.h"
#include "engine/core/dtype.h"
#include "engine/core/host_tensor.h"
#include "engine/graph/bodies.h"
#include "engine/ops/communication.h"
#include "engine/ops/custom.h"

namespace braid {

using engine::Invalid;
using engine::kNoValue;
using engine::ValueId;

namespace {

// A number outside the enumeration gets a name that inference refuses.
std::string NameOf(Reduction reduction) {
  const auto index = static_cast<size_t>(reduction);
  return index < engine::kReductionNames.size() ? std::string(engine::kReductionNames[index])
                                                : absl::StrCat(index);
}

}  // namespace

struct GraphBuilder::Rep {
  static constexpr int kMaxOutputs = 1 << 16;

  Value Wrap(ValueId id) const { return {this, id}; }

  ValueId Unwrap(Value value, std::string_view user) {
    if (value.builder_ == this && value.id_ < std::ssize(graph.values)) return value.id_;
    if (value.builder_ != nullptr) error.Update(Invalid(user, ": a value is of another builder"));
    return kNoValue;
  }

  ValueId Require(Value value, std::string_view user) {
    const ValueId id = Unwrap(value, user);
    if (id == kNoValue) error.Update(Invalid(user, ": the value is empty"));
    return id;
  }

  // After a failure the result is a placeholder, which Build never looks at.
  Tensor Own(const Tensor& tensor, std::string_view user) {
    absl::StatusOr<Tensor> copy =
        tensor.has_value() ? engine::CloneTensor(tensor) : Invalid("the tensor has no value");
    error.Update(engine::Annotate(user, copy.status()));
    return copy.ok() ? *std::move(copy) : engine::ScalarTensor(0);
  }

  engine::Dim ToDim(const Dimension& dim) {
    if (dim.extent()) return *dim.extent();
    if (dim.symbol().empty()) return engine::Dim::Unknown(unknowns++);
    return engine::Dim::Symbol(dim.symbol());
  }

  engine::Node NewNode(std::string_view op) {
    return {.name = absl::StrCat(op, "_", nodes_made++),
            .op = std::string(op),
            .custom = operators.Find(op)};
  }

  std::vector<Value> Add(engine::Node node, size_t output_count) {
    std::vector<Value> outputs;
    for (size_t i = 0; i < output_count; ++i) {
      node.outputs.push_back(graph.AddValue(i == 0 ? node.name : absl::StrCat(node.name, ":", i)));
      outputs.push_back(Wrap(node.outputs.back()));
    }
    if (node.bodies.empty()) types.Follow(graph, node);
    graph.nodes.push_back(std::move(node));
    return outputs;
  }

  // For a node with bodies, whose outputs have the types of `results`.
  std::vector<Value> AddControl(engine::Node node, const std::vector<ValueId>& results) {
    std::vector<Value> outputs = Add(std::move(node), std::max<size_t>(results.size(), 1));
    for (size_t i = 0; i < results.size(); ++i)
      types.Set(outputs[i].id_, types.Of(graph, results[i]));
    return outputs;
  }

  Value Promoted(GraphBuilder& builder, std::string_view op, Value a, Value b) {
    const std::optional<DType> first = types.Of(graph, Unwrap(a, op));
    const std::optional<DType> second = types.Of(graph, Unwrap(b, op));
    if (first && second) {
      const DType common = engine::Promote(*first, *second);
      if (first != common) a = builder.Cast(a, common);
      if (second != common) b = builder.Cast(b, common);
    }
    return builder.Op(op, {a, b});
  }

  // For an input of a graph that is called.
  ValueId InputLike(engine::Value input) {
    for (const ValueId id : graph.inputs) {
      if (graph.values[id].name == input.name) return id;
    }
    for (engine::Dim& dim :
         input.facts.shape ? std::span(*input.facts.shape) : std::span<engine::Dim>()) {
      if (dim.HasUnknown()) dim = engine::Dim::Unknown(unknowns++);
    }
    return graph.inputs.emplace_back(graph.AddValue(std::move(input.name), std::move(input.facts)));
  }

  // For each value of `callee`, what stands for it if it is an input.
  std::vector<ValueId> Arguments(const engine::Graph& callee, std::map<std::string, Value> given) {
    std::vector<ValueId> ids(callee.values.size(), kNoValue);
    for (const ValueId id : callee.inputs) {
      const engine::Value& input = callee.values[id];
      const std::string label = absl::StrCat("Call: input \"", input.name, "\"");
      const auto argument = given.extract(input.name);
      graph.names_are_hints |= argument.empty() && callee.names_are_hints;
      ids[id] = argument.empty() ? InputLike(input) : Require(argument.mapped(), label);
      if (const std::optional<DType> type = types.Of(graph, ids[id]);
          type && type != input.facts.dtype) {
        error.Update(Invalid(label, " is ", DTypeName(input.facts.dtype), ", but is given ",
                             DTypeName(*type)));
      }
    }
    if (!given.empty()) {
      error.Update(Invalid("Call: the graph needs no input \"", given.begin()->first, "\""));
    }
    return ids;
  }

  // Returns the position of the body's first node.
  size_t OpenBody() {
    ++open_bodies;
    return graph.nodes.size();
  }

  // Moves the nodes from `first` on into a body of `owner`.
  engine::Draft TakeBody(size_t first, const std::vector<Value>& results,
                         const engine::Node& owner) {
    --open_bodies;
    engine::Draft draft;
    std::ranges::move(std::span(graph.nodes).subspan(first), std::back_inserter(draft.nodes));
    graph.nodes.resize(first);
    for (Value result : results) draft.outputs.push_back(Require(result, owner.Label()));
    return draft;
  }

  void Attach(std::vector<engine::Draft> drafts, engine::Node& node) {
    error.Update(
        engine::Annotate(node.Label(), engine::AttachBodies(graph, std::move(drafts), node)));
  }

  engine::Graph graph;
  engine::WeightList weights = {.origins = {.has_file = false}};
  engine::TypeTracker types;
  engine::Inliner inliner;
  engine::CustomOperators operators;
  absl::Status error;
  int64_t unknowns = 0;
  int64_t nodes_made = 0;
  int open_bodies = 0;
};

GraphBuilder::GraphBuilder() : rep_(std::make_unique<Rep>()) {}
GraphBuilder::GraphBuilder(GraphBuilder&&) noexcept = default;
GraphBuilder& GraphBuilder::operator=(GraphBuilder&&) noexcept = default;
GraphBuilder::~GraphBuilder() = default;

Value GraphBuilder::Input(std::string name, DType dtype, const std::vector<Dimension>& shape) {
  engine::Dims dims;
  for (const Dimension& dim : shape) dims.push_back(rep_->ToDim(dim));
  rep_->graph.inputs.push_back(rep_->graph.AddValue(std::move(name), {dtype, std::move(dims)}));
  return rep_->Wrap(rep_->graph.inputs.back());
}

void GraphBuilder::Output(std::string name, Value value) {
  const ValueId id = rep_->Require(value, absl::StrCat("output \"", name, "\""));
  rep_->graph.outputs.push_back({std::move(name), id});
}

Value GraphBuilder::Constant(const Tensor& tensor) {
  const std::string name = absl::StrCat("constant_", rep_->graph.values.size());
  return rep_->Wrap(rep_->graph.AddConstant(name, rep_->Own(tensor, name)));
}

Value GraphBuilder::Weight(std::string name, const Tensor& initial) {
  const std::string label = absl::StrCat("weight \"", name, "\"");
  const Tensor owned = rep_->Own(initial, label);
  if (!engine::IsFloat(owned.dtype())) {
    rep_->error.Update(
        Invalid(label, " is ", DTypeName(owned.dtype()), ", but must be floating-point"));
  }
  rep_->weights.origins.declared.insert(name);
  rep_->weights.ids.push_back(rep_->graph.AddConstant(std::move(name), owned));
  return rep_->Wrap(rep_->weights.ids.back());
}

Value GraphBuilder::Scalar(float value) { return Constant(engine::ScalarTensor(value)); }

Value GraphBuilder::Ints(const std::vector<int64_t>& values) {
  return Constant(engine::IntsTensor(values));
}

Value GraphBuilder::State(std::string name, const Tensor& initial) {
  const Tensor owned = rep_->Own(initial, absl::StrCat("state \"", name, "\""));
  const ValueId id =
      rep_->graph.AddValue(std::move(name), {owned.dtype(), engine::ToDims(owned.shape())});
  rep_->graph.states.push_back({id, owned});
  return rep_->Wrap(id);
}

void GraphBuilder::Assign(Value state, Value next) {
  auto& states = rep_->graph.states;
  const ValueId id = rep_->Require(state, "Assign");
  const auto found = std::ranges::find(states, id, &engine::Graph::State::value);
  if (rep_->open_bodies > 0) {
    rep_->error.Update(
        Invalid("Assign: a body cannot assign state; assign what the If or Loop returns"));
  } else if (found == states.end()) {
    rep_->error.Update(Invalid("Assign: the target is not a state"));
  } else if (found->next != kNoValue) {
    rep_->error.Update(Invalid("state \"", rep_->graph.values[id].name, "\" is assigned twice"));
  } else {
    found->next = rep_->Require(next, "Assign");
  }
}

std::vector<Value> GraphBuilder::MultiOutputOp(std::string_view op,
                                               const std::vector<Value>& inputs, int output_count,
                                               Attributes attributes) {
  engine::Node node = rep_->NewNode(op);
  if (output_count < 1 || output_count > Rep::kMaxOutputs) {
    rep_->error.Update(Invalid(node.Label(), ": cannot have ", output_count, " outputs"));
    output_count = 1;
  }
  for (Value input : inputs) node.inputs.push_back(rep_->Unwrap(input, node.Label()));
  for (auto& [name, attribute] : attributes) {
    if (auto* tensor = std::get_if<Tensor>(&attribute)) *tensor = rep_->Own(*tensor, node.Label());
  }
  node.attributes = std::move(attributes);
  return rep_->Add(std::move(node), output_count);
}

std::map<std::string, Value> GraphBuilder::Call(const Graph& graph,
                                                const std::map<std::string, Value>& inputs,
                                                const std::string& prefix) {
  const engine::Graph& callee = engine::Access::Source(graph);
  if (rep_->open_bodies > 0 && !callee.states.empty()) {
    rep_->error.Update(Invalid("Call: a body cannot call a graph that has state"));
  }
  std::vector<ValueId> ids = rep_->Arguments(callee, inputs);
  const auto first_new = static_cast<ValueId>(rep_->graph.values.size());
  rep_->inliner.Inline(callee, prefix, ids, rep_->graph);
  const auto& [weights, origins] = engine::Access::WeightsOf(graph);
  for (const ValueId id : weights) {
    if (ids[id] >= first_new) rep_->weights.ids.push_back(ids[id]);
  }
  rep_->weights.origins.has_file |= origins.has_file;
  for (const std::string& name : origins.declared)
    rep_->weights.origins.declared.insert(prefix + name);
  std::map<std::string, Value> outputs;
  for (size_t i = 0; const ValueInfo& output : graph.outputs()) {
    const ValueId id = ids[callee.outputs[i++].value];
    rep_->types.Set(id, output.dtype);
    outputs[output.name] = rep_->Wrap(id);
  }
  return outputs;
}

void GraphBuilder::Register(Operator op) { rep_->error.Update(rep_->operators.Add(std::move(op))); }

std::vector<Value> GraphBuilder::If(Value condition, const Branch& then_branch,
                                    const Branch& else_branch) {
  engine::Node node = rep_->NewNode("If");
  node.inputs = {rep_->Require(condition, node.Label())};
  std::vector<engine::Draft> drafts;
  for (const Branch* branch : {&then_branch, &else_branch}) {
    const size_t first = rep_->OpenBody();
    drafts.push_back(rep_->TakeBody(first, *branch ? (*branch)() : std::vector<Value>(), node));
  }
  const std::vector<ValueId> results =
      drafts[drafts[0].outputs.size() < drafts[1].outputs.size() ? 1 : 0].outputs;
  rep_->Attach(std::move(drafts), node);
  return rep_->AddControl(std::move(node), results);
}

std::vector<Value> GraphBuilder::Loop(Value max_trips, Value start,
                                      const std::vector<Value>& initial, const LoopBody& body) {
  engine::Node node = rep_->NewNode("Loop");
  node.inputs = {rep_->Unwrap(max_trips, node.Label()), rep_->Unwrap(start, node.Label())};
  const auto formal = [&](const auto& role, std::optional<DType> dtype) {
    const ValueId id = rep_->graph.AddValue(absl::StrCat(node.name, "/", role));
    rep_->types.Set(id, dtype);
    return id;
  };
  std::vector<ValueId> formals = {formal("index", kInt64), formal("condition", kBool)};
  std::vector<Value> carried;
  for (Value value : initial) {
    node.inputs.push_back(rep_->Require(value, node.Label()));
    formals.push_back(formal(absl::StrCat("carried_", carried.size()),
                             rep_->types.Of(rep_->graph, node.inputs.back())));
    carried.push_back(rep_->Wrap(formals.back()));
  }
  const size_t first = rep_->OpenBody();
  const Iteration next = body ? body(rep_->Wrap(formals[0]), carried) : Iteration();
  if (next.carried.size() != initial.size()) {
    rep_->error.Update(Invalid(node.Label(), ": the body carries ", next.carried.size(),
                               " values, but is given ", initial.size()));
  }
  const bool may_stop = next.go_on.builder_ != nullptr;
  std::vector<Value> results = {may_stop ? next.go_on : rep_->Wrap(formals[1])};
  results.insert(results.end(), next.carried.begin(), next.carried.end());
  results.insert(results.end(), next.stacked.begin(), next.stacked.end());
  std::vector<engine::Draft> drafts = {rep_->TakeBody(first, results, node)};
  drafts[0].inputs = std::move(formals);
  std::vector<ValueId> typed(drafts[0].inputs.begin() + 2, drafts[0].inputs.end());
  typed.insert(typed.end(), drafts[0].outputs.end() - std::ssize(next.stacked),
               drafts[0].outputs.end());
  rep_->Attach(std::move(drafts), node);
  return rep_->AddControl(std::move(node), typed);
}

Value GraphBuilder::Op(std::string_view op, const std::vector<Value>& inputs,
                       Attributes attributes) {
  return MultiOutputOp(op, inputs, 1, std::move(attributes))[0];
}

Value GraphBuilder::Add(Value a, Value b) { return rep_->Promoted(*this, "Add", a, b); }
Value GraphBuilder::Sub(Value a, Value b) { return rep_->Promoted(*this, "Sub", a, b); }
Value GraphBuilder::Mul(Value a, Value b) { return rep_->Promoted(*this, "Mul", a, b); }
Value GraphBuilder::Div(Value a, Value b) { return rep_->Promoted(*this, "Div", a, b); }
Value GraphBuilder::Pow(Value a, Value b) { return rep_->Promoted(*this, "Pow", a, b); }
Value GraphBuilder::Min(Value a, Value b) { return rep_->Promoted(*this, "Min", a, b); }
Value GraphBuilder::Max(Value a, Value b) { return rep_->Promoted(*this, "Max", a, b); }
Value GraphBuilder::MatMul(Value a, Value b) { return rep_->Promoted(*this, "MatMul", a, b); }
Value GraphBuilder::Relu(Value x) { return Op("Relu", {x}); }
Value GraphBuilder::Gelu(Value x) { return Op("Gelu", {x}); }
Value GraphBuilder::Sigmoid(Value x) { return Op("Sigmoid", {x}); }
Value GraphBuilder::Tanh(Value x) { return Op("Tanh", {x}); }
Value GraphBuilder::Cast(Value x, DType to) { return Op("Cast", {x}, {{"to", int64_t{to}}}); }
Value GraphBuilder::Softmax(Value x, int64_t axis) { return Op("Softmax", {x}, {{"axis", axis}}); }

Value GraphBuilder::LayerNorm(Value x, Value scale, Value bias, float epsilon) {
  return Op("LayerNormalization", {x, scale, bias}, {{"epsilon", epsilon}});
}

Value GraphBuilder::Dropout(Value x, float ratio, int64_t seed) {
  const Value training = Constant(Tensor::FromValues<bool>({}, {true}).value());
  return Op("Dropout", {x, Scalar(ratio), training},
            seed != 0 ? Attributes{{"seed", seed}} : Attributes());
}

Value GraphBuilder::Reshape(Value x, const std::vector<int64_t>& shape) {
  return Op("Reshape", {x, Ints(shape)});
}

Value GraphBuilder::Transpose(Value x, std::vector<int64_t> permutation) {
  return Op("Transpose", {x}, {{"perm", std::move(permutation)}});
}

Value GraphBuilder::Concat(const std::vector<Value>& parts, int64_t axis) {
  return Op("Concat", parts, {{"axis", axis}});
}

Value GraphBuilder::Gather(Value table, Value indices, int64_t axis) {
  return Op("Gather", {table, indices}, {{"axis", axis}});
}

Value GraphBuilder::AllReduce(Value x, Reduction reduction) {
  return Op("AllReduce", {x}, {{"reduction", NameOf(reduction)}});
}

Value GraphBuilder::AllGather(Value x, int64_t axis) {
  return Op("AllGather", {x}, {{"axis", axis}});
}

Value GraphBuilder::ReduceScatter(Value x, Reduction reduction, int64_t axis) {
  return Op("ReduceScatter", {x}, {{"reduction", NameOf(reduction)}, {"axis", axis}});
}

Value GraphBuilder::Broadcast(Value x, int root) {
  return Op("Broadcast", {x}, {{"root", int64_t{root}}});
}
Value GraphBuilder::AllToAll(Value x, int64_t axis) {
  return Op("AllToAll", {x}, {{"axis", axis}});
}
Value GraphBuilder::Rank() { return Op(engine::kRankOp, {}); }

Value GraphBuilder::Send(Value x, int from, int to) {
  return Op("Send", {x}, {{"from", int64_t{from}}, {"to", int64_t{to}}});
}

Value GraphBuilder::Recv(Value message) { return Op("Recv", {message}); }

Value GraphBuilder::Pin(Value value, std::string place) {
  const ValueId id = rep_->Require(value, "Pin");
  if (id == kNoValue) return value;
  auto newest_first = std::views::reverse(rep_->graph.nodes);
  const auto node = std::ranges::find_if(newest_first, [&](const engine::Node& each) {
    return std::ranges::count(each.outputs, id) > 0;
  });
  if (node == newest_first.end()) {
    rep_->error.Update(Invalid("Pin: no node computes \"", rep_->graph.values[id].name,
                               "\", which every rank has"));
  } else if (place.empty()) {
    rep_->error.Update(Invalid("Pin: the place of ", node->Label(), " is empty"));
  } else {
    node->place = std::move(place);
  }
  return value;
}

StatusOr<Graph> GraphBuilder::Build() const {
  if (!rep_->error.ok()) return engine::ToPublic(rep_->error);
  return engine::ToPublic(engine::CatchOutOfMemory(
      [&] { return engine::Access::MakeGraph(rep_->graph, rep_->weights); }));
}

}  // namespace braid
