// Weights that stay in the model's file until they are needed.

#include "engine/core/deferred.h"

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <string>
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
