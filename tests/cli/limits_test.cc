// Small files that ask for much. The command refuses each within a second of CPU time and 1 GiB.

#include <fstream>

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "onnx/onnx_pb.h"
#include "tests/cli/fixture.h"

namespace braid::fixtures {
namespace {

using ::testing::HasSubstr;

constexpr char kCaps[] = "ulimit -t 1; ulimit -v 1048576; ";

onnx::ModelProto Model(const std::string& graph) {
  onnx::ModelProto model;
  EXPECT_TRUE(model.ParseFromString(ModelBytes(graph)));
  return model;
}

onnx::ModelProto Tiny() { return Model("(float[1] x) => (y) { y = Neg(x) }"); }

onnx::NodeProto Node(const std::string& op, const std::string& input, const std::string& output) {
  onnx::NodeProto node;
  node.set_op_type(op);
  node.add_input(input);
  node.add_output(output);
  return node;
}

// Functions that each call the next twice, and pass an attribute on.
onnx::ModelProto Doubling(int levels, const std::string& name, const std::string& argument) {
  onnx::ModelProto model = Tiny();
  onnx::NodeProto& call = *model.mutable_graph()->mutable_node(0);
  call.set_op_type("F0");
  call.set_name(name);
  onnx::AttributeProto& given = *call.add_attribute();
  given.set_name("a");
  given.set_s(argument);
  for (int level = 0; level < levels; ++level) {
    onnx::FunctionProto& function = *model.add_functions();
    function.set_name("F" + std::to_string(level));
    function.add_input("x");
    function.add_output("y");
    const std::string next = level + 1 < levels ? "F" + std::to_string(level + 1) : "Neg";
    for (onnx::NodeProto node : {Node(next, "x", "t"), Node(next, "t", "y")}) {
      node.add_attribute()->set_name("a");
      node.mutable_attribute(0)->set_ref_attr_name("a");
      *function.add_node() = node;
    }
  }
  return model;
}

void AddExternal(onnx::ModelProto& model, const std::string& name, const std::string& location,
                 int64_t offset, int64_t bytes) {
  onnx::TensorProto& tensor = *model.mutable_graph()->add_initializer();
  tensor.set_name(name);
  tensor.set_data_type(onnx::TensorProto::UINT8);
  tensor.add_dims(bytes);
  tensor.set_data_location(onnx::TensorProto::EXTERNAL);
  for (const auto& [key, value] :
       {std::pair{"location", location}, std::pair{"offset", std::to_string(offset)}}) {
    onnx::StringStringEntryProto& entry = *tensor.add_external_data();
    entry.set_key(key);
    entry.set_value(value);
  }
}

class LimitsTest : public CommandTest {
 protected:
  Outcome Capped(const onnx::ModelProto& model) const {
    Put(folder_ / "m.onnx", model.SerializeAsString());
    return Braid("infer m.onnx", kCaps);
  }

  Outcome Planned(const std::string& graph) const {
    Put(folder_ / "m.onnx", ModelBytes(graph));
    return Braid("plan m.onnx --device cpu --threads 1", kCaps);
  }

  void ExpectRefusal(const onnx::ModelProto& model, std::string_view cause) const {
    const Outcome outcome = Capped(model);
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.err, HasSubstr(cause));
  }
};

TEST_F(LimitsTest, Rank) {
  std::string shape = "1";
  for (int axis = 1; axis < 32; ++axis) shape += ",1";
  const auto with = [](const std::string& extents) {
    return Model("(float[" + extents + "] x) => (y) { y = Neg(x) }");
  };
  EXPECT_EQ(Capped(with(shape)).status, 0);
  ExpectRefusal(with(shape + ",1"), "limit of 32");
}

TEST_F(LimitsTest, Nodes) {
  onnx::ModelProto model = Tiny();
  for (int node = 0; node < 1 << 20; ++node) model.mutable_graph()->add_node();
  ExpectRefusal(model, "limit of 1048576 nodes");
}

TEST_F(LimitsTest, EmptyMessagesOfAnyKind) {
  const auto repeated = [](const std::string& field) {
    std::string fields;
    for (int i = 0; i < 3'000'000; ++i) fields += field;
    return fields;
  };
  onnx::ModelProto attributes = Tiny();
  attributes.mutable_graph()->mutable_node(0)->mutable_unknown_fields()->AddLengthDelimited(
      onnx::NodeProto::kAttributeFieldNumber, repeated({"\x52\0", 2}));
  ExpectRefusal(attributes, "so many small fields");
  Put(folder_ / "m.onnx", Tiny().SerializeAsString() + repeated({"\xca\x01\0", 3}));
  EXPECT_THAT(Braid("infer m.onnx", kCaps).err, HasSubstr("so many small fields"));
}

TEST_F(LimitsTest, ADimensionWithAHugeNameHasNone) {
  const auto report = [&](size_t length) {
    return Capped(Model("(float[" + std::string(length, 'n') + "] x) => (y) { y = Neg(x) }")).out;
  };
  EXPECT_THAT(report(256), HasSubstr(std::string(256, 'n')));
  EXPECT_THAT(report(257), HasSubstr("[?"));
}

TEST_F(LimitsTest, Nesting) {
  const auto nested = [](int depth) {
    std::string node = "y0 = Neg(x)";
    for (int level = 1; level <= depth; ++level) {
      const std::string n = std::to_string(level);
      node = absl::StrCat("y", n, " = If(c) <then_branch = t () => (float[1] y", level - 1, ") { ",
                          node, " }, else_branch = e () => (z", n, ") { z", n, " = Abs(x) }>");
    }
    return ModelBytes(absl::StrCat("(float[1] x, bool c) => (y", depth, ") { ", node, " }"));
  };
  Put(folder_ / "deep.onnx", nested(30));
  EXPECT_THAT(Output("infer deep.onnx"), HasSubstr("y30"));
  Put(folder_ / "deep.onnx", nested(31));
  EXPECT_THAT(Braid("infer deep.onnx", kCaps).err, HasSubstr("nested more than 30 deep"));
}

TEST_F(LimitsTest, NestedLoops) {
  const auto nested = [](int depth) {
    std::string node = "y0 = Neg(x0)";
    for (int level = 1; level <= depth; ++level) {
      node = absl::Substitute(
          "y$0 = Loop(n, , x$0) <body = b (int64 i$0, bool c$0, float[1] x$1) => (c$0, y$1) { $2 "
          "}>",
          level, level - 1, node);
    }
    return Model(absl::Substitute("(float[1] x$0, int64 n) => (y$0) { $1 }", depth, node));
  };
  const Outcome deepest = Capped(nested(8));
  EXPECT_EQ(deepest.status, 0) << deepest.err;
  ExpectRefusal(nested(9), "loops are nested more than 8 deep");
}

TEST_F(LimitsTest, AnInputThatSettlesAShape) {
  Save("s.npy", *Tensor::FromValues<int64_t>({8193}, std::vector<int64_t>(8193, 2)));
  const auto run = [&](const std::string& nodes) {
    Put(folder_ / "m.onnx", ModelBytes("(int64[n] s) => (y) { " + nodes + " }"));
    return Braid("run m.onnx --device cpu --threads 1 --input s=s.npy", kCaps);
  };
  EXPECT_THAT(run("y = ConstantOfShape(s)").err, HasSubstr("at most 65536 bytes"));
  EXPECT_EQ(run("m = ReduceMax(s) y = ConstantOfShape(m)").out, "y  float32  [2]  0, 0\n");
}

TEST_F(LimitsTest, TensorBytes) {
  ExpectRefusal(Model("() => (y) <int64[2] s = {4194304, 4194304}> { y = ConstantOfShape(s) }"),
                "limit of 16 TiB");
  onnx::ModelProto claims = Model("() => (y) <float[1] w = {1}> { y = Neg(w) }");
  claims.mutable_graph()->mutable_initializer(0)->set_dims(0, int64_t{1} << 32);
  ExpectRefusal(claims, "needs 4294967296 elements, but the data has 1");
}

TEST_F(LimitsTest, FunctionsThatDouble) {
  const std::string large(1 << 20, 'a');
  ExpectRefusal(Doubling(60, "call", ""), "calls to functions would add more than");
  ExpectRefusal(Doubling(12, large, ""), "calls to functions would add more than");
  ExpectRefusal(Doubling(12, "call", large), "calls to functions would add more than");
}

TEST_F(LimitsTest, CallDepth) {
  ExpectRefusal(Doubling(65, "call", ""), "is called more than 64 deep");
}

TEST_F(LimitsTest, CopiesOfOneExternalFile) {
  fs::resize_file(Put(folder_ / "w.bin", ""), 8 << 20);
  onnx::ModelProto model = Tiny();
  std::string location = "w.bin";
  for (int copy = 0; copy < 500; ++copy) {
    AddExternal(model, "w" + std::to_string(copy), location.insert(0, "./"), 0, 8 << 20);
  }
  ExpectRefusal(model, "limit of 4 times its size");
}

// Folding all would take 16 GiB. What is left becomes steps.
TEST_F(LimitsTest, Folding) {
  std::string nodes = "v0 = ConstantOfShape(s)";
  for (int i = 1; i <= 500; ++i) absl::StrAppend(&nodes, " v", i, " = Cos(v", i - 1, ")");
  Put(folder_ / "m.onnx", ModelBytes("() => (v500) <int64[1] s = {8388608}> { " + nodes + " }"));
  const Outcome outcome = Braid("plan m.onnx --device cpu --threads 1", "ulimit -v 1048576; ");
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, HasSubstr("v500"));
}

TEST_F(LimitsTest, FoldingThatAShapeNeeds) {
  const auto with = [](int64_t count) {
    return absl::StrCat("(float[1] x) => (y) <int64[1] s = {", count,
                        "}> { c = ConstantOfShape<value = int64[1] {1}>(s) m = ReduceMax(c)"
                        " y = Reshape(x, m) }");
  };
  EXPECT_EQ(Planned(with(10'000'000)).status, 0);
  EXPECT_THAT(Planned(with(1 << 29)).err, HasSubstr("passes the limit on constant folding"));
}

TEST_F(LimitsTest, FoldingThatWouldTakeHoursIsLeftToRuns) {
  for (const char* side : {"1000", "1990"}) {
    const Outcome outcome = Planned(absl::StrCat(
        "() => (y) <int64[4] s = {1, 1, 2000, 2000}> { c = ConstantOfShape(s) y = MaxPool"
        "<kernel_shape = [",
        side, ", 1000], pads = [0, 0, 0, 0]>(c) }"));
    EXPECT_THAT(outcome.out, HasSubstr("MaxPool")) << outcome.err;
  }
}

TEST_F(LimitsTest, ResizeNeedsNoTableInThePlan) {
  const Outcome outcome = Planned(absl::StrCat("(float[2] x) => (y) <int64[1] s = {", 1 << 29,
                                               "}> { y = Resize<mode = \"linear\">(x, , , s) }"));
  EXPECT_EQ(outcome.status, 0) << outcome.err;
}

TEST_F(LimitsTest, Tables) {
  // Each node lists which tap every phase takes: 8 MiB.
  const auto upsamplers = [](int count) {
    std::string outputs;
    std::string nodes;
    for (int i = 0; i < count; ++i) {
      absl::StrAppend(&outputs, i > 0 ? ", y" : "y", i);
      absl::StrAppend(&nodes, " y", i, " = ConvTranspose<strides = [1024]>(x, w)");
    }
    return absl::StrCat("(float[1, 1, 2] x, float[1, 1, 1048576] w) => (", outputs, ") {", nodes,
                        "}");
  };
  EXPECT_EQ(Planned(upsamplers(1)).status, 0);
  EXPECT_THAT(Planned(upsamplers(500)).err, HasSubstr("tables of the model's operators"));
}

TEST_F(LimitsTest, ExternalDataThatIsAGitLfsPointer) {
  Put(folder_ / "w.bin", "version https://git-lfs.github.com/spec/v1\n");
  onnx::ModelProto model = Tiny();
  AddExternal(model, "w", "w.bin", 0, 8);
  ExpectRefusal(model, "a Git LFS pointer");
}

TEST_F(LimitsTest, OverTwoGibibytesOfExternalDataLoad) {
  constexpr int64_t kBytes = (int64_t{1} << 31) + 4096;
  constexpr int64_t kOffset = int64_t{1} << 32;
  const fs::path data = Put(folder_ / "w.bin", "");
  std::fstream(data).seekp(kOffset + kBytes - 1).put(42);
  onnx::ModelProto model = Model("(int64[2] i) => (y) { y = Gather(w, i) }");
  AddExternal(model, "w", "w.bin", kOffset, kBytes);
  Put(folder_ / "m.onnx", model.SerializeAsString());
  Save("i.npy", *Tensor::FromValues<int64_t>({2}, {0, kBytes - 1}));
  EXPECT_EQ(Output("run m.onnx --device cpu --input i=i.npy"), "y  uint8  [2]  0, 42\n");
  fs::remove(data);
}

}  // namespace
}  // namespace braid::fixtures
