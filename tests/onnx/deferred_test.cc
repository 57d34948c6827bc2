// Weights that stay in the model's file until they are needed.

#include "engine/core/deferred.h"

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <functional>
#include <latch>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "braid/braid.h"
#include "gtest/gtest.h"
#include "onnx/onnx_pb.h"
#include "tests/onnx/fixtures.h"

namespace braid::fixtures {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kSide = 128;

// Its weights are all `weight`. It packs them, scales them for a Conv, and reads them as they are.
std::string Model(float weight) {
  onnx::ModelProto model;
  EXPECT_TRUE(model.ParseFromString(ModelBytes(R"((float[1, 128, 1, 1] x) => (y)
      <float[1] w = {0}, float[1] f = {0}, float two = {2}> {
    c = Conv(x, f)
    s = Mul(c, two)
    r = Flatten(s)
    p = MatMul(r, w)
    y = Add(p, w)
  })")));
  const std::vector<float> elements(kSide * kSide, weight);
  for (int index : {0, 1}) {
    onnx::TensorProto& tensor = *model.mutable_graph()->mutable_initializer(index);
    tensor.clear_float_data();
    tensor.clear_dims();
    for (int axis = 0; axis < 2 + 2 * index; ++axis) tensor.add_dims(axis < 2 ? kSide : 1);
    tensor.set_raw_data(reinterpret_cast<const char*>(elements.data()),
                        elements.size() * sizeof(float));
  }
  return model.SerializeAsString();
}

StatusOr<float> FirstResult(const Session& session) {
  BRAID_ASSIGN_OR_RETURN(const Tensor x,
                         Tensor::FromValues({1, kSide, 1, 1}, std::vector<float>(kSide, 1)));
  BRAID_ASSIGN_OR_RETURN(const TensorMap outputs, session.Run({{"x", x}}));
  return outputs["y"].values<float>()[0];
}

class DeferredFileTest : public testing::Test {
 protected:
  static constexpr float kResult = 2 * kSide * 3 * kSide * 3 + 3;

  Graph LoadOld() const {
    fs::last_write_time(path_, fs::last_write_time(path_) - std::chrono::hours(1));
    return *LoadOnnx(path_);
  }

  const std::string path_ = Put(NewFolder() / "model.onnx", Model(3));
};

TEST_F(DeferredFileTest, MayBeReplacedOrRemoved) {
  const Graph graph = LoadOld();
  fs::rename(Put(path_ + ".new", Model(5)), path_);
  EXPECT_EQ(*FirstResult(*Session::Create(graph)), kResult);
  fs::remove(path_);
  EXPECT_EQ(*FirstResult(*Session::Create(graph)), kResult);
}

TEST_F(DeferredFileTest, WritingIntoItFailsOnlyWhatStillNeedsIt) {
  for (const std::string& contents : {Model(5), std::string()}) {
    Put(path_, Model(3));
    const Graph graph = LoadOld();
    const Session has_run = *Session::Create(graph);
    EXPECT_EQ(*FirstResult(has_run), kResult);
    const Session has_not = *Session::Create(graph);
    Put(path_, contents);
    EXPECT_EQ(*FirstResult(has_run), kResult);
    EXPECT_TRUE(Fails(FirstResult(has_not), StatusCode::kFailedPrecondition,
                      "model.onnx: the file has changed"));
    EXPECT_TRUE(Fails(Session::Create(graph), StatusCode::kFailedPrecondition, "has changed"));
  }
}

TEST_F(DeferredFileTest, OnlyItsContentsCount) {
  const Graph graph = LoadOld();
  const fs::file_time_type stamp = fs::last_write_time(path_);
  fs::last_write_time(path_, fs::file_time_type::clock::now());
  EXPECT_EQ(*FirstResult(*Session::Create(graph)), kResult);
  Put(path_, Model(3));
  EXPECT_EQ(*FirstResult(*Session::Create(graph)), kResult);
  Put(path_, Model(5));
  fs::last_write_time(path_, stamp);
  EXPECT_TRUE(Fails(Session::Create(graph), StatusCode::kFailedPrecondition, "has changed"));
}

TEST_F(DeferredFileTest, MayBeSavedOverItself) {
  const Graph graph = LoadOld();
  ASSERT_TRUE(SaveOnnx(graph, path_).ok());
  EXPECT_EQ(*FirstResult(*Session::Create(graph)), kResult);
  EXPECT_EQ(*FirstResult(*Session::Create(*LoadOnnx(path_))), kResult);
}

TEST_F(DeferredFileTest, WeightsAreThoseThatWereLoadedOrHaveNoValue) {
  const Graph early = LoadOld();
  const Graph late = LoadOld();
  const TensorMap taken = Weights(early);
  Put(path_, Model(5));
  EXPECT_EQ(Elements<float>(taken["w"]), std::vector<float>(kSide * kSide, 3));
  EXPECT_FALSE(Weights(late)["w"].has_value());
  EXPECT_EQ(Elements<float>(Weights(late)["two"]), std::vector<float>{2});
}

// Every way in which a weight can reach a result, from the model's file or from another.
TEST(LostWeightsTest, FailWhateverNeedsThem) {
  const Tensor x = *Tensor::FromValues<float>({}, {1});
  const auto run = [&](const Graph& graph) -> Status {
    BRAID_ASSIGN_OR_RETURN(const Session session, Session::Create(graph, {.devices = "cpu"}));
    return session.Run({{"x", x}}).status();
  };
  const std::function<Status(const Graph&)> save = [](const Graph& graph) {
    return SaveOnnx(graph, NewFolder() / "copy.onnx");
  };
  const std::function<Status(const Graph&)> differentiate = [&](const Graph& graph) -> Status {
    BRAID_ASSIGN_OR_RETURN(const Graph both, Differentiate(graph, "loss"));
    return run(both);
  };
  const std::function<Status(const Graph&)> train = [](const Graph& graph) {
    return Trainer::Create(graph, {.weights = {"w"}, .session = {.devices = "cpu"}}).status();
  };
  const std::string loss = "p = Mul(w, x) loss = ReduceSum(p)";
  const std::vector<std::pair<std::string, std::function<Status(const Graph&)>>> cases = {
      {loss, run},
      {loss, save},
      {loss, differentiate},
      {loss, train},
      {"loss = Identity(w)", run},
      {"s = ReduceSum(w) loss = Add(s, x)", run},
      {"c = Cast<to = 9>(x) loss = If<then_branch = a() => (i) { i = Identity(w) }, "
       "else_branch = b() => (e) { e = Neg(w) }>(c)",
       run},
      {"c = Cast<to = 9>(x) n = Cast<to = 7>(x) "
       "loss = Loop<body = a(i, go, v) => (more, u) { more = Identity(go) u = Neg(v) }>(n, c, w)",
       run},
  };
  const auto elements = [](float value) {
    const std::vector<float> all(kSide * kSide, value);
    return std::string(reinterpret_cast<const char*>(all.data()), all.size() * sizeof(float));
  };
  for (const auto& [nodes, use] : cases) {
    for (const bool is_external : {false, true}) {
      SCOPED_TRACE(nodes);
      const fs::path folder = NewFolder();
      const auto write = [&](float value) {
        onnx::ModelProto model;
        EXPECT_TRUE(model.ParseFromString(
            ModelBytes("(float x) => (loss) <float[1] w = {0}> {" + nodes + "}")));
        onnx::TensorProto& w = *model.mutable_graph()->mutable_initializer(0);
        w.clear_float_data();
        w.set_dims(0, kSide * kSide);
        if (is_external) {
          w.set_data_location(onnx::TensorProto::EXTERNAL);
          w.add_external_data()->set_key("location");
          w.mutable_external_data(0)->set_value("w.bin");
          Put(folder / "w.bin", elements(value));
        } else {
          w.set_raw_data(elements(value));
        }
        Put(folder / "model.onnx", model.SerializeAsString());
        for (const fs::path& path : fs::directory_iterator(folder)) {
          fs::last_write_time(path, fs::file_time_type::clock::from_sys(
                                        std::chrono::sys_days(std::chrono::year(2020) / 1 / 1)));
        }
      };
      write(3);
      EXPECT_EQ(use(*LoadOnnx(folder / "model.onnx")).message(), "");
      const Graph graph = *LoadOnnx(folder / "model.onnx");
      write(5);
      EXPECT_TRUE(Fails(use(graph), StatusCode::kFailedPrecondition, "has changed"));
    }
  }
}

// An operator's inference runs within LoadOnnx, so it can stand in for another process.
TEST_F(DeferredFileTest, AChangeDuringTheLoadFailsIt) {
  Put(path_, ModelBytes("(float[2] x) => (y) { y = com.example.Cut(x) }"));
  Operator cut{.name = "com.example.Cut"};
  cut.infer = [&](const std::vector<ValueInfo>& inputs, const Attributes&) {
    fs::resize_file(path_, 0);
    return inputs;
  };
  cut.cpu = [](const std::vector<ValueInfo>&, const Attributes&) { return PreparedKernel(); };
  EXPECT_TRUE(Fails(LoadOnnx(path_, {cut}), StatusCode::kFailedPrecondition, "changed while"));
}

TEST_F(DeferredFileTest, TruncatingItDuringLoadsNeverCrashes) {
  onnx::ModelProto model;
  ASSERT_TRUE(model.ParseFromString(Model(3)));
  // Pages that the parser reads one after another.
  for (int i = 0; i < 2000; ++i) model.add_metadata_props()->set_value(std::string(1000, 'a'));
  const std::string contents = model.SerializeAsString();
  for (int round = 0; round < 50; ++round) {
    Put(path_, contents);
    std::latch start(2);
    std::jthread cutter([&] {
      start.arrive_and_wait();
      for (int i = 0; i < 20 * round; ++i) EXPECT_TRUE(fs::exists(path_));
      fs::resize_file(path_, 100);
    });
    start.arrive_and_wait();
    const StatusOr<Graph> graph = LoadOnnx(path_);
    cutter.join();
    if (graph.ok()) {
      EXPECT_EQ(*FirstResult(*Session::Create(*graph)), kResult);
    } else {
      EXPECT_NE(graph.status().message().find("model.onnx"), std::string::npos);
    }
  }
}

TEST_F(DeferredFileTest, OneThatWasJustWrittenIsReadAtOnce) {
  fs::last_write_time(path_, fs::last_write_time(path_) + std::chrono::hours(1));
  const Graph graph = *LoadOnnx(path_);
  Put(path_, Model(5));
  EXPECT_EQ(*FirstResult(*Session::Create(graph)), kResult);
}

TEST(DeferredTest, ElementsLastAsLongAsTheyAreNeeded) {
  int fills = 0;
  const Tensor tensor =
      engine::DeferTensor(kUInt8, std::vector<int64_t>{4}, [&](std::byte* target) {
        ++fills;
        std::fill_n(target, 4, std::byte{7});
        return absl::OkStatus();
      });
  const auto read = [&] {
    EXPECT_EQ(Elements<uint8_t>(tensor), std::vector<uint8_t>(4, 7));
    return absl::OkStatus();
  };
  EXPECT_NE(engine::IdentityOf(tensor), nullptr);
  EXPECT_EQ(fills, 0);
  {
    const auto held = engine::HoldElements(tensor);
    EXPECT_TRUE(engine::WithElements(tensor, read).ok());
    EXPECT_EQ(fills, 1);
  }
  EXPECT_TRUE(engine::WithElements(tensor, read).ok());
  EXPECT_EQ(fills, 2);
  const Tensor tail = *tensor.Slice(0, 3, 4);
  EXPECT_EQ(tail.data(), tensor.values<uint8_t>().data() + 3);
  EXPECT_TRUE(engine::WithElements(tensor, read).ok());
  EXPECT_EQ(fills, 3);
}

TEST(DeferredTest, AFailureIsRemembered) {
  const Tensor tensor = engine::DeferTensor(kUInt8, std::vector<int64_t>{4},
                                            [](std::byte*) { return absl::DataLossError("gone"); });
  EXPECT_TRUE(engine::CheckElements(tensor).ok());
  EXPECT_EQ(Elements<uint8_t>(tensor), std::vector<uint8_t>(4, 0));
  EXPECT_EQ(engine::CheckElements(tensor), absl::DataLossError("gone"));
  EXPECT_FALSE(engine::HoldElements(tensor).ok());
}

}  // namespace
}  // namespace braid::fixtures
