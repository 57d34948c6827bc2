#ifndef BRAID_ENGINE_PASSES_SHAPES_SHAPE_PROGRAM_H_
#define BRAID_ENGINE_PASSES_SHAPES_SHAPE_PROGRAM_H_

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "engine/passes/passes.h"
#include "engine/passes/rewrite/folding_budget.h"
#include "engine/passes/shapes/fact_classes.h"
#include "engine/passes/shapes/guards.h"
#include "engine/passes/shapes/symbols.h"

namespace braid::engine {

// What a plan depends on, for one input.
struct InputShape {
  Shape shape;
  Tensor elements = {};  // Only if they settle a shape.
};

// By the names of the graph's inputs.
ShapeMap NameShapes(const Graph& graph, std::span<const InputShape> inputs);

// Gives graphs symbolic shapes, and records how to evaluate those for other input shapes.
//
// Each open extent of an input is a symbol, and so is each extent that inference cannot express.
// Nodes that are alike in operator, attributes and symbolic inputs share one instruction. That runs
// the operator's own inference on numbers, binds the symbols that the node introduces, and checks
// that the others give its results. So nothing that inference assumed of symbols goes unchecked.
//
// One thread at a time may call it.
class ShapeProgram {
 public:
  // `inputs` are the shapes at hand until Run. They must suit the inputs that `model` declares, and
  // every node of `source`. That is the inferred graph that the model was made from, or an empty
  // one: rewrites drop nodes, and with them what those assumed. `evaluate` must outlive the result.
  static absl::StatusOr<std::unique_ptr<ShapeProgram>> Create(const Graph& model,
                                                              const Graph& source,
                                                              std::span<const InputShape> inputs,
                                                              const Evaluator& evaluate);
  ShapeProgram(const ShapeProgram&) = delete;

  Guards& guards() { return guards_; }
  const Dims& input_shape(size_t input) const { return inputs_[input].result.facts.shape.value(); }
  // Makes a number of an input's extent, in the graphs that are inferred from now on.
  void PinExtent(size_t input, size_t axis);
  // The same for every open extent of every input. False if there is none.
  bool PinInputs();

  // These take a sorted graph with the model's inputs, and fail as inference on numbers would. They
  // drop the nodes whose results shapes determine, so those are constants for each set of shapes.
  absl::Status Infer(Graph& graph);
  // Also computes the nodes on such constants that are cheap, or that `is_needed` picks.
  absl::Status Fold(Graph& graph, const std::function<bool(const Node&)>& is_needed,
                    FoldingBudget& budget);

  // Gives the rewritten graph numbers for the shapes at hand. From then on only Update may change
  // it.
  absl::Status Attach(Graph& graph);

  // Moves to other shapes. False if they break a guard or do not suit a node.
  bool Run(std::span<const InputShape> inputs);
  // After Run has succeeded: updates the attached graph, and marks the values that this changes.
  void Update(Graph& graph, std::vector<char>& changed);

  // An estimate of the memory that this holds.
  int64_t bytes() const;

 private:
  static constexpr FactClasses::Id kNoClass = -1;

  // An input of the model, or an output of an instruction.
  struct Result {
    Facts facts;
    FactClasses::Id of_class = kNoClass;             // None if only a run can find the shape.
    std::vector<std::pair<size_t, int>> binds = {};  // Axes, each with the index of its symbol.
  };

  struct Input {
    std::string name;
    Result result;
  };

  enum class Folding : char { kNever, kIfCheap, kAlways };

  struct Instruction {
    Graph alone;  // The node, and numbers for its values: those of `inputs` and then of `outputs`.
    Node node;    // As inference on symbols left it.
    std::vector<FactClasses::Id> inputs = {};
    std::vector<Result> outputs = {};
    bool folds = false;
    bool settled_on_symbols = false;  // Whether that changed the attributes.
    bool settles_on_numbers = false;
    int64_t executed = 0;  // The epoch in which it last succeeded, unless it has failed since.
  };

  // What Run reads of an instruction to pass over it. These lie together, because a run of a large
  // model leaves none of this in the processor's caches.
  struct Watch {
    Instruction* instruction = nullptr;
    size_t end = 0;                   // Of its classes, in `watched_`.
    bool binds = false;               // Whether it gives a symbol its value.
    bool holds_unless_empty = false;  // Its shapes alone then show that it agrees.
    int64_t agreed = 0;               // The epoch in which its results last did.
  };

  struct Pass;

  ShapeProgram(const Graph& model, std::span<const InputShape> inputs, const Evaluator& evaluate);

  absl::Status Trace(Graph& graph, Pass& pass);
  absl::Status VisitInPlace(Graph& graph, Node& node, Pass& pass);
  absl::Status Visit(Graph& graph, Node& node, Pass& pass);
  absl::Status CheckStillConstant(const Node& node, const Facts& before, const Facts& now);
  FactClasses::Id ClassOfInput(const Graph& graph, const Node& node, int index, Folding folding,
                               Pass& pass);
  absl::StatusOr<Instruction*> Add(const Graph& graph, const Node& node,
                                   std::vector<FactClasses::Id> inputs, Folding folding,
                                   Pass& pass);
  Result Reconcile(Facts symbolic, const Facts& numbers, bool is_folded);
  absl::Status Execute(Instruction& instruction, FoldingBudget& budget);
  bool Bind(const Result& result, std::span<const int64_t> shape, const Tensor& constant);
  bool Check(Instruction& instruction, FoldingBudget& budget);
  void AddWatch(Instruction& instruction, bool holds_unless_empty);
  bool Agrees(const Result& result, const Facts& numbers);

  const Evaluator& evaluate_;
  const FoldingBudget budget_;  // Of each Run.
  Symbols symbols_;
  Guards guards_{symbols_};
  FactClasses classes_{symbols_};
  std::vector<Input> inputs_;
  std::deque<Instruction> instructions_;
  std::unordered_map<std::string, Instruction*> by_key_;
  std::vector<Watch> watches_;
  std::vector<FactClasses::Id> watched_;

  // Of the attached graph.
  std::vector<std::vector<ValueId>> members_;                   // By class.
  std::vector<std::pair<size_t, const Instruction*>> settled_;  // Nodes, by index.
  int64_t updated_ = 0;                                         // An epoch.
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_SHAPES_SHAPE_PROGRAM_H_
