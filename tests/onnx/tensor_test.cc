// Tensors in each way that ONNX stores them: typed fields, raw bytes and external files.

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "braid/braid.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "onnx/onnx_pb.h"
#include "tests/onnx/first_output.h"
#include "tests/onnx/fixtures.h"

namespace braid::fixtures {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;

template <class T>
std::string Raw(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

std::string Raw(const Tensor& tensor) {
  return {static_cast<const char*>(tensor.data()), static_cast<size_t>(tensor.bytes())};
}

StatusOr<Tensor> Load(std::string_view bytes) {
  return LoadOnnxTensor(Put(NewFolder() / "tensor.pb", bytes));
}

StatusOr<Tensor> LoadRaw(int type, const std::vector<int64_t>& shape, const std::string& raw) {
  onnx::TensorProto proto;
  proto.set_data_type(type);
  for (int64_t extent : shape) proto.add_dims(extent);
  proto.set_raw_data(raw);
  return Load(proto.SerializeAsString());
}

TEST(TensorTest, TypedFieldsAndRawBytesAgree) {
  const std::tuple<const char*, DType, std::string> cases[] = {
      {"float[2] {1.5, -2}", kFloat32, Raw<float>({1.5, -2})},
      {"double[2] {1.5, -2}", kFloat64, Raw<double>({1.5, -2})},
      {"float16[2] {15360, 49152}", kFloat16, Raw<uint16_t>({15360, 49152})},
      {"bfloat16[2] {16256, 49152}", kBFloat16, Raw<uint16_t>({16256, 49152})},
      {"int8[2] {-128, 127}", kInt8, Raw<int8_t>({-128, 127})},
      {"int16[2] {-300, 300}", kInt16, Raw<int16_t>({-300, 300})},
      {"int32[2] {-70000, 1}", kInt32, Raw<int32_t>({-70000, 1})},
      {"int64[2] {-5000000000, 1}", kInt64, Raw<int64_t>({-5000000000, 1})},
      {"uint8[2] {255, 1}", kUInt8, Raw<uint8_t>({255, 1})},
      {"uint16[2] {65535, 1}", kUInt16, Raw<uint16_t>({65535, 1})},
      {"uint32[2] {4000000000, 1}", kUInt32, Raw<uint32_t>({4000000000, 1})},
      {"uint64[2] {5000000000, 1}", kUInt64, Raw<uint64_t>({5000000000, 1})},
      {"bool[2] {1, 0}", kBool, Raw<uint8_t>({1, 0})},
  };
  for (const auto& [text, dtype, raw] : cases) {
    for (const StatusOr<Tensor>& tensor : {Load(TensorBytes(text)), LoadRaw(dtype, {2}, raw)}) {
      ASSERT_TRUE(tensor.ok()) << text << ": " << tensor.status();
      EXPECT_EQ(tensor->dtype(), dtype) << text;
      EXPECT_EQ(Raw(*tensor), raw) << text;
    }
  }
}

TEST(TensorTest, ScalarsEmptyTensorsAndLooseBools) {
  EXPECT_THAT(Elements<float>(*LoadRaw(kFloat32, {}, Raw<float>({3}))), ElementsAre(3));
  EXPECT_THAT(Extents(*LoadRaw(kFloat32, {2, 0}, "")), ElementsAre(2, 0));
  EXPECT_EQ(Raw(*LoadRaw(kBool, {2}, Raw<uint8_t>({7, 0}))), Raw<uint8_t>({1, 0}));
}

TEST(TensorTest, TheDataIsMeasuredBeforeAnythingIsAllocated) {
  EXPECT_TRUE(IsInvalid(LoadRaw(kFloat32, {int64_t{1} << 40}, "abcd"),
                        "needs 4398046511104 bytes, but the data has 4"));
  EXPECT_TRUE(IsInvalid(Load(TensorBytes("float[1000000000000] {1}")), "but the data has 1"));
  EXPECT_TRUE(Fails(LoadRaw(kFloat32, {int64_t{1} << 62, 4}, ""), StatusCode::kResourceExhausted,
                    "above the limit"));
}

TEST(TensorTest, MalformedTensorsNameTheCause) {
  EXPECT_TRUE(IsInvalid(LoadRaw(kFloat32, {-1}, "abcd"), "negative extent"));
  EXPECT_TRUE(IsInvalid(LoadRaw(kFloat32, std::vector<int64_t>(33, 1), "abcd"), "rank 33"));
  EXPECT_TRUE(IsInvalid(LoadRaw(999, {1}, "abcd"), "999 is not an element type"));
  EXPECT_TRUE(IsUnsupported(LoadRaw(onnx::TensorProto::COMPLEX64, {}, "abcdefgh"), "complex64"));
  EXPECT_TRUE(IsInvalid(Load(TensorBytes("float[2] {1, 2}").substr(0, 8)), "truncated"));
  EXPECT_TRUE(IsInvalid(Load("\x93NUMPY"), "not an ONNX tensor but a NumPy array"));
}

// A model whose output is two floats of external data.
std::string External(const std::string& location, std::map<std::string, std::string> keys = {}) {
  onnx::ModelProto model;
  EXPECT_TRUE(model.ParseFromString(ModelBytes("() => (w) <float[2] w = {0, 0}> {}")));
  onnx::TensorProto& weights = *model.mutable_graph()->mutable_initializer(0);
  weights.clear_float_data();
  weights.set_data_location(onnx::TensorProto::EXTERNAL);
  keys["location"] = location;
  for (const auto& [key, value] : keys) {
    auto& entry = *weights.add_external_data();
    entry.set_key(key);
    entry.set_value(value);
  }
  return model.SerializeAsString();
}

// The model's folder has data in it, and so does the folder above.
class ExternalDataTest : public testing::Test {
 protected:
  ExternalDataTest() {
    Put(folder_ / "data/w.bin", Raw<float>({1, 2, 3, 4}));
    Put(root_ / "outside.bin", Raw<float>({8, 9}));
  }

  StatusOr<Graph> LoadModel(const std::string& bytes) const {
    return LoadOnnx(Put(folder_ / "model.onnx", bytes));
  }

  const fs::path root_ = NewFolder();
  const fs::path folder_ = root_ / "model";
};

TEST_F(ExternalDataTest, ReadsARange) {
  EXPECT_THAT(Elements<float>(FirstOutput(LoadModel(External("data/w.bin")))), ElementsAre(1, 2));
  const std::string model = External("data/w.bin", {{"offset", "8"}, {"length", "8"}});
  EXPECT_THAT(Elements<float>(FirstOutput(LoadModel(model))), ElementsAre(3, 4));
}

TEST_F(ExternalDataTest, AModelInMemoryNeedsAFolder) {
  const std::string model = External("data/w.bin");
  EXPECT_THAT(Elements<float>(FirstOutput(ParseOnnx(model, folder_))), ElementsAre(1, 2));
  EXPECT_TRUE(IsInvalid(ParseOnnx(model), "pass data_folder"));
}

TEST_F(ExternalDataTest, BadRangesAreRefused) {
  const auto with = [&](const std::string& key, const std::string& value) {
    return LoadModel(External("data/w.bin", {{key, value}}));
  };
  EXPECT_TRUE(IsInvalid(with("offset", "12"), "past the end"));
  EXPECT_TRUE(IsInvalid(with("offset", "9223372036854775807"), "past the end"));
  EXPECT_TRUE(IsInvalid(with("offset", "-4"), "not a number of bytes"));
  EXPECT_TRUE(IsInvalid(with("length", "4"), "needs 8 bytes"));
  EXPECT_TRUE(Fails(LoadModel(External("absent.bin")), StatusCode::kNotFound,
                    R"(initializer "w": external data "absent.bin": no such file)"));
}

TEST_F(ExternalDataTest, StaysInsideTheModelsFolder) {
  fs::create_symlink("../outside.bin", folder_ / "link.bin");
  fs::create_directory_symlink("..", folder_ / "up");
  Put(root_ / "model_sibling/w.bin", Raw<float>({8, 9}));
  for (const std::string& location :
       std::vector<std::string>{root_ / "outside.bin", "../outside.bin", "data/../../outside.bin",
                                "link.bin", "up/outside.bin", "up/model_sibling/w.bin"}) {
    EXPECT_TRUE(IsInvalid(LoadModel(External(location)), "inside the model's folder")) << location;
  }
  fs::create_symlink("data/w.bin", folder_ / "inner.bin");
  EXPECT_THAT(Elements<float>(FirstOutput(LoadModel(External("inner.bin")))), ElementsAre(1, 2));
}

TEST_F(ExternalDataTest, FollowsTheLinksOfAHuggingFaceCache) {
  const fs::path repository = root_ / "models--owner--name";
  const fs::path snapshot = repository / "snapshots/0123abc/onnx";
  const std::string model = External("model.onnx_data");
  Put(repository / "blobs/aa", model);
  Put(repository / "blobs/bb", Raw<float>({5, 6}));
  fs::create_directories(snapshot);
  fs::create_symlink("../../../blobs/aa", snapshot / "model.onnx");
  fs::create_symlink("../../../blobs/bb", snapshot / "model.onnx_data");
  EXPECT_THAT(Elements<float>(FirstOutput(LoadOnnx(snapshot / "model.onnx"))), ElementsAre(5, 6));
  EXPECT_THAT(Elements<float>(FirstOutput(ParseOnnx(model, snapshot))), ElementsAre(5, 6));

  fs::create_symlink(root_ / "outside.bin", snapshot / "other");
  EXPECT_TRUE(IsInvalid(ParseOnnx(External("other"), snapshot), "inside the model's folder"));
}

}  // namespace
}  // namespace braid::fixtures
