#ifndef BRAID_GRAPH_BUILDER_H_
#define BRAID_GRAPH_BUILDER_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "braid/graph.h"
#include "braid/operator.h"
#include "braid/status.h"
#include "braid/tensor.h"

namespace braid {

// A value of the graph under construction. A default one stands for an omitted optional input.
class Value {
 public:
  Value() = default;

 private:
  friend class GraphBuilder;

  Value(const void* builder, int id) : builder_(builder), id_(id) {}

  const void* builder_ = nullptr;
  int id_ = -1;
};

// Builds a graph, on one thread. No method but Build fails: that reports the first error.
// Operators mean what they mean in ONNX's latest opset, and broadcast as in NumPy.
class GraphBuilder {
 public:
  GraphBuilder();
  GraphBuilder(GraphBuilder&&) noexcept;
  GraphBuilder& operator=(GraphBuilder&&) noexcept;
  ~GraphBuilder();

  // Dimensions that share a symbol must be equal in every run.
  Value Input(std::string name, DType dtype, const std::vector<Dimension>& shape);
  void Output(std::string name, Value value);

  // Copies the elements, so the tensor may change or go away afterwards.
  Value Constant(const Tensor& tensor);
  // A floating-point constant that Differentiate and Trainer know by its name.
  Value Weight(std::string name, const Tensor& initial);
  Value Scalar(float value);
  Value Ints(const std::vector<int64_t>& values);

  // A value that a session keeps between runs, starting from a copy of `initial`. A run sees what
  // the last successful run assigned; runs of a graph that assigns state take turns.
  Value State(std::string name, const Tensor& initial);
  void Assign(Value state, Value next);

  // Any supported operator, by its ONNX name.
  Value Op(std::string_view op, const std::vector<Value>& inputs, Attributes attributes = {});
  std::vector<Value> MultiOutputOp(std::string_view op, const std::vector<Value>& inputs,
                                   int output_count, Attributes attributes = {});

  // Adds a whole graph, such as a loaded model, and gives its outputs by name. An input that is not
  // given is this builder's of that name, which is added if need be. The names of its weights and
  // other values gain `prefix`. Calls of one graph with one prefix share its weights.
  std::map<std::string, Value> Call(const Graph& graph,
                                    const std::map<std::string, Value>& inputs = {},
                                    const std::string& prefix = "");

  // Lets Op and MultiOutputOp name an operator of the caller's.
  void Register(Operator op);

  // A body is a function that is called once, now, and adds nodes to this builder. They may read
  // any earlier value, but their own cannot be used outside.
  using Branch = std::function<std::vector<Value>()>;
  // What one of the branches returns. Only that one runs.
  std::vector<Value> If(Value condition, const Branch& then_branch, const Branch& else_branch);

  struct Iteration {
    std::vector<Value> carried = {};  // For the next iteration. Their shapes may change.
    std::vector<Value> stacked = {};  // All iterations' are joined along a new first axis.
    Value go_on = {};                 // One bool. If it is omitted, only `max_trips` ends the loop.
  };
  using LoopBody = std::function<Iteration(Value index, const std::vector<Value>& carried)>;
  // The last carried values, and then the stacked ones. `max_trips` is one int64, and `start` is
  // one bool that says whether to run at all. Either may be omitted.
  std::vector<Value> Loop(Value max_trips, Value start, const std::vector<Value>& initial,
                          const LoopBody& body);

  // Operands of different types are converted to one, by the table in docs/reference/api.md. Op
  // converts nothing.
  Value Add(Value a, Value b);
  Value Sub(Value a, Value b);
  Value Mul(Value a, Value b);
  Value Div(Value a, Value b);
  Value Pow(Value a, Value b);
  Value Min(Value a, Value b);
  Value Max(Value a, Value b);
  Value MatMul(Value a, Value b);

  Value Relu(Value x);
  Value Gelu(Value x);
  Value Sigmoid(Value x);
  Value Tanh(Value x);
  Value Cast(Value x, DType to);
  Value Softmax(Value x, int64_t axis = -1);
  // Normalizes the last axis.
  Value LayerNorm(Value x, Value scale, Value bias, float epsilon = 1e-5F);
  // Zeroes a share `ratio` of the elements, and scales up the rest. Each run drops others. With
  // a seed that is not 0, every session makes the same sequence of runs.
  Value Dropout(Value x, float ratio, int64_t seed = 0);
  // An extent of 0 copies the input's; one extent may be -1, for whatever is left.
  Value Reshape(Value x, const std::vector<int64_t>& shape);
  Value Transpose(Value x, std::vector<int64_t> permutation);
  Value Concat(const std::vector<Value>& parts, int64_t axis);
  Value Gather(Value table, Value indices, int64_t axis = 0);

  // Every rank of a session runs the whole graph, and these combine the ranks' values.
  Value AllReduce(Value x, Reduction reduction = Reduction::kSum);
  // The ranks' values, concatenated in the order of their ranks.
  Value AllGather(Value x, int64_t axis = 0);
  // AllReduce, of which rank r keeps the r-th of equal parts along the axis.
  Value ReduceScatter(Value x, Reduction reduction = Reduction::kSum, int64_t axis = 0);
  Value Broadcast(Value x, int root = 0);
  // Along the axis, part j of rank i becomes part i of rank j.
  Value AllToAll(Value x, int64_t axis = 0);
  // The rank's number, as an int64 scalar.
  Value Rank();

  // Rank `from` sends its `x`. The result is a message, which one Recv must take.
  Value Send(Value x, int from, int to);
  // The value that was sent, which only the receiver holds.
  Value Recv(Value message);

  // Runs the node that computes `value` only at one of the session's devices, such as "cuda:1", or
  // only on one rank, such as "rank:1". Nodes that are not pinned follow their inputs, and a value
  // is copied to wherever it is needed. Returns `value`.
  Value Pin(Value value, std::string place);

  // Infers and checks the graph as it stands. The builder can go on afterwards.
  StatusOr<Graph> Build() const;

 private:
  struct Rep;

  std::unique_ptr<Rep> rep_;
};

}  // namespace braid

#endif  // BRAID_GRAPH_BUILDER_H_
