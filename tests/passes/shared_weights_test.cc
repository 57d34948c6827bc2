// Quantized weights reach their matmul without being read or copied.

#include <algorithm>
#include <cstddef>
#include <vector>

#include "engine/core/deferred.h"
#include "engine/core/host_tensor.h"
#include "engine/ops/infer.h"
#include "engine/ops/schema.h"
#include "engine/passes/passes.h"
#include "tests/support/helpers.h"

namespace braid::engine {
namespace {

using test::Must;
using test::Succeeds;

TEST(SharedWeightsTest, MatMulNBitsKeepsTheModelsDeferredTensors) {
  for (const int64_t level : {0, 3, 4}) {
    Graph graph;
    int reads = 0;
    const auto deferred = [&](DType dtype, int64_t count) {
      return DeferTensor(dtype, Shape{count}, [&reads, dtype, count](std::byte* target) {
        ++reads;
        std::fill_n(target, count * DTypeSize(dtype), std::byte{0x21});
        return absl::OkStatus();
      });
    };
    const Tensor weights = deferred(kUInt8, 100 * 3 * 8);
    const Tensor scales = deferred(kFloat32, 100 * 3);
    const ValueId a = graph.AddValue("a", {kFloat32, Dims{2, 48}});
    const ValueId table = graph.AddValue("table");
    const ValueId y = graph.AddValue("y");
    graph.inputs = {a};
    graph.outputs = {{"y", y}};
    const ValueId shape = graph.AddConstant("shape", IntsTensor(Shape{100, 24}));
    graph.nodes.push_back({"tie", "Reshape", {graph.AddConstant("w", weights), shape}, {table}});
    graph.nodes.push_back(
        {"head",
         "com.microsoft.MatMulNBits",
         {a, table, graph.AddConstant("s", scales), graph.AddConstant("z", deferred(kUInt8, 200))},
         {y},
         {{"K", 48}, {"N", 100}, {"block_size", 16}, {"accuracy_level", level}}});

    ASSERT_TRUE(Succeeds(InferGraph(graph)));
    FoldingBudget budget(graph);
    ASSERT_TRUE(
        Must(ExpandComposites(graph, budget, [](const auto&, const auto&) { return false; })));
    const Evaluator refuse = [](const Graph&, const Node& node) { return Invalid(node.Label()); };
    ASSERT_TRUE(Succeeds(FoldConstants(graph, refuse, [](const Node&) { return true; })));
    RemoveDead(graph);

    ASSERT_EQ(graph.nodes.size(), 1);
    const Node& fused = graph.nodes[0];
    ASSERT_EQ(fused.op, "FusedMatMulNBits");
    const auto operand = [&](const char* name) {
      return graph.facts(OperandOf(fused, name)).constant;
    };
    EXPECT_EQ(fused.Int("rounds_a"), level == 4 ? 1 : 0);
    EXPECT_EQ(IdentityOf(operand("b")), IdentityOf(weights));
    EXPECT_EQ(ToShape(operand("b").shape()), (Shape{100, 3, 8}));
    EXPECT_EQ(IdentityOf(operand("scales")), IdentityOf(scales));
    EXPECT_EQ(reads, 0);
    const Tensor zeros = operand("zeros");
    EXPECT_EQ(std::vector(zeros.values<uint8_t>().begin(), zeros.values<uint8_t>().begin() + 6),
              (std::vector<uint8_t>{1, 2, 1, 1, 2, 1}));
  }
}

}  // namespace
}  // namespace braid::engine
