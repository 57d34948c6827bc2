// The storage types in models, in tensor files and in the command.

#include <chrono>
#include <cmath>
#include <filesystem>
#include <string>

#include "onnx/onnx_pb.h"
#include "tests/onnx/fixtures.h"
#include "tests/storage/reference.h"
#include "tools/cli/compare.h"
#include "tools/cli/elements.h"
#include "tools/cli/npy.h"

namespace braid::test {
namespace {

onnx::TensorProto ProtoOf(DType dtype, int64_t count) {
  onnx::TensorProto proto;
  proto.set_data_type(dtype);
  proto.add_dims(count);
  return proto;
}

TEST(StorageFileTest, EachPlaceHoldsTheFirstElementInTheLowBits) {
  const struct {
    DType dtype;
    std::string bytes;
    Numbers numbers;
  } cases[] = {
      {kInt4, "\x8f\xf7", {-1, -8, 7}},        {kUInt4, "\x8f\x27", {15, 8, 7, 2}},
      {kInt2, "\xe4\xfe", {0, 1, -2, -1, -2}}, {kUInt2, "\x1b", {3, 2, 1}},
      {kFloat4E2M1, "\xf1", {0.5, -6}},        {kFloat8E4M3FN, "\x38\xfe", {1, -448}},
      {kFloat8E8M0, "\x7e\x81", {0.5, 4}},     {kInt4, "", {}},
  };
  const std::filesystem::path folder = fixtures::NewFolder();
  const auto load = [&](const onnx::TensorProto& proto) {
    return LoadOnnxTensor(fixtures::Put(folder / "tensor.pb", proto.SerializeAsString()));
  };
  for (const auto& [dtype, bytes, numbers] : cases) {
    std::vector<onnx::TensorProto> protos(3, ProtoOf(dtype, std::ssize(numbers)));
    protos[0].set_raw_data(bytes);
    for (const char byte : bytes) protos[1].add_int32_data(static_cast<uint8_t>(byte));
    protos[2].set_data_location(onnx::TensorProto::EXTERNAL);
    onnx::StringStringEntryProto& entry = *protos[2].add_external_data();
    entry.set_key("location");
    entry.set_value("data");
    fixtures::Put(folder / "data", bytes);
    for (const onnx::TensorProto& proto : protos) {
      const Tensor tensor = Must(load(proto));
      EXPECT_EQ(tensor.dtype(), dtype);
      EXPECT_THAT(NumbersIn(tensor), AreNumbers(numbers));
    }
  }
  onnx::TensorProto unpacked = ProtoOf(kInt4, 3);
  unpacked.set_raw_data("abc");
  EXPECT_TRUE(Fails(load(unpacked), StatusCode::kInvalidArgument, "packed int4 [3]"));
}

TEST(StorageFileTest, SixBitFloatsArePackedOnlyInRawData) {
  const auto load = [](const onnx::TensorProto& proto) {
    return LoadOnnxTensor(fixtures::Put(fixtures::NewFolder() / "x.pb", proto.SerializeAsString()));
  };
  onnx::TensorProto raw = ProtoOf(kFloat6E2M3, 5);
  onnx::TensorProto typed = raw;
  raw.set_raw_data("\xc8\x1f\x7c\x2c");
  for (const int code : {8, 63, 1, 31, 44}) typed.add_int32_data(code);
  for (const onnx::TensorProto& proto : {raw, typed}) {
    EXPECT_THAT(NumbersIn(Must(load(proto))), AreNumbers({1, -7.5, 0.125, 7.5, -1.5}));
  }
  typed.set_int32_data(0, 64);
  EXPECT_TRUE(Fails(load(typed), StatusCode::kInvalidArgument, "more than 6 bits"));
}

TEST(StorageFileTest, ASavedModelLoadsAgain) {
  std::mt19937 random(8);
  for (const DType dtype : kStorageTypes) {
    const Tensor x = DrawTensor(dtype, {3, 3}, random);
    const std::string path = fixtures::NewFolder() / "model.onnx";
    ASSERT_TRUE(Succeeds(SaveOnnx(Must(GraphOfNode("Cast", {x}, {{"to", 1}}, true)), path)));
    EXPECT_THAT(NumbersIn(Must(OpenOnTestDevice(Must(LoadOnnx(path))).Run({}))["y"]),
                AreNumbers(NumbersIn(x)))
        << DTypeName(dtype);
  }
}

TEST(StorageFileTest, ALargePackedInitializerStaysInItsFile) {
  const auto model_with = [](char byte) {
    onnx::ModelProto model;
    EXPECT_TRUE(model.ParseFromString(
        fixtures::ModelBytes("(int64[2] ids) => (y) { y = Gather(w, ids) }")));
    onnx::TensorProto& table = *model.mutable_graph()->add_initializer() = ProtoOf(kInt4, 200001);
    table.set_name("w");
    table.set_raw_data(std::string(100001, byte));
    return model.SerializeAsString();
  };
  const TensorMap inputs = {{"ids", Int64s({2}, {1, 200000})}};
  const std::string path = fixtures::Put(fixtures::NewFolder() / "model.onnx", model_with('\x9e'));
  std::filesystem::last_write_time(path,
                                   std::filesystem::last_write_time(path) - std::chrono::hours(1));
  for (const Graph& graph : {Must(LoadOnnx(path)), Must(ParseOnnx(model_with('\x9e')))}) {
    EXPECT_THAT(NumbersIn(Must(OpenOnTestDevice(graph).Run(inputs))["y"]), AreNumbers({-7, -2}));
  }
  const Session session = OpenOnTestDevice(Must(LoadOnnx(path)));
  fixtures::Put(path, model_with('\x11'));
  EXPECT_TRUE(Fails(session.Run(inputs), StatusCode::kFailedPrecondition, "has changed"));
}

TEST(StorageFileTest, TheCommandGeneratesSavesAndReadsThem) {
  const std::string path = fixtures::NewFolder() / "x.npy";
  for (const DType dtype : kStorageTypes) {
    SCOPED_TRACE(DTypeName(dtype));
    const Numbers drawn = NumbersIn(Must(cli::RandomTensor(dtype, {64}, "x")));
    EXPECT_THAT(drawn, testing::Each(testing::DoubleNear(0, 1)));
    EXPECT_THAT(drawn, testing::Contains(testing::Ne(drawn[0])));

    const Numbers numbers = NumbersByCode(dtype);
    const Tensor x = TensorOf(dtype, {std::ssize(numbers)}, numbers);
    ASSERT_TRUE(Succeeds(cli::SaveNpy(path, x)));
    const Tensor wide = Must(cli::ParseNpy(fixtures::Contents(path)));
    EXPECT_THAT(NumbersIn(wide), AreNumbers(numbers));
    EXPECT_TRUE(Succeeds(cli::Compare(Must(cli::Convert(wide, dtype)), x, {})));
    EXPECT_FALSE(
        cli::Compare(TensorOf(dtype, {}, {1}), TensorOf(dtype, {}, {numbers[0]}), {}).ok());
    EXPECT_TRUE(Fails(cli::Convert(Floats({}, {3e38F}), dtype), StatusCode::kInvalidArgument,
                      "does not fit"));
  }
}

}  // namespace
}  // namespace braid::test
