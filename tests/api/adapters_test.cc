// The optional headers for DLPack and Eigen.

#include <cstdint>
#include <utility>
#include <vector>

#include "braid/dlpack.h"
#include "braid/eigen.h"
#include "gmock/gmock.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;

constexpr StatusCode kInvalid = StatusCode::kInvalidArgument;

// Another library's tensor: every other column of a 2 x 4 matrix that starts at its second element.
struct Foreign {
  Foreign() {
    managed.version = {1, 0};
    managed.manager_ctx = &deletions;
    managed.deleter = [](DLManagedTensorVersioned* self) {
      ++*static_cast<int*>(self->manager_ctx);
    };
    managed.dl_tensor = {elements, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape, strides, 4};
  }

  float elements[9] = {0, 1, 2, 3, 4, 5, 6, 7, 8};
  int64_t shape[2] = {2, 2};
  int64_t strides[2] = {4, 2};
  int deletions = 0;
  // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): the device is set above.
  DLManagedTensorVersioned managed = {};
};

TEST(DlPackTest, AnImportSharesItsElementsUntilTheLastViewHasGone) {
  Foreign foreign;
  Tensor row = Must(Must(FromDlPack(&foreign.managed)).Slice(0, 1, 2));
  EXPECT_EQ(row.data(), &foreign.elements[5]);
  EXPECT_EQ(Must(AsEigen<float>(row)), Eigen::RowVector2f(5, 7));
  EXPECT_EQ(foreign.deletions, 0);
  row = {};
  EXPECT_EQ(foreign.deletions, 1);
}

TEST(DlPackTest, AnExportOutlivesItsHandle) {
  DLManagedTensor* managed = Must(ToDlPack<DLManagedTensor>(Int64s({2, 3}, {1, 2, 3, 4, 5, 6})));
  const DLTensor& view = managed->dl_tensor;
  EXPECT_THAT(view.dtype, FieldsAre(kDLInt, 64, 1));
  EXPECT_THAT(view.device, FieldsAre(kDLCPU, 0));
  EXPECT_THAT(std::vector(view.shape, view.shape + view.ndim), ElementsAre(2, 3));
  EXPECT_THAT(std::vector(view.strides, view.strides + view.ndim), ElementsAre(3, 1));
  EXPECT_EQ(static_cast<int64_t*>(view.data)[5], 6);
  managed->deleter(managed);
}

TEST(DlPackTest, AReadOnlyTensorStaysSo) {
  Foreign foreign;
  EXPECT_FALSE(Must(FromDlPack(&foreign.managed)).is_read_only());
  foreign.managed.flags = DLPACK_FLAG_BITMASK_READ_ONLY;
  const Tensor row = Must(Must(FromDlPack(&foreign.managed)).Slice(0, 1, 2));
  EXPECT_TRUE(row.is_read_only());
  EXPECT_TRUE(Fails(AsEigen<float>(row), kInvalid, "read-only"));
  EXPECT_EQ(Must(AsEigen<const float>(row)), Eigen::RowVector2f(5, 7));
  EXPECT_TRUE(Must(FromDlPack(Must(ToDlPack(row)))).is_read_only());
  EXPECT_TRUE(Fails(ToDlPack<DLManagedTensor>(row), kInvalid, "read-only"));
}

TEST(DlPackTest, EveryTypeRankAndDeviceComesBack) {
  int64_t memory[6] = {};
  for (DType dtype : {kFloat16, kBFloat16, kFloat32, kFloat64, kBool, kInt8, kInt16, kInt32, kInt64,
                      kUInt8, kUInt16, kUInt32, kUInt64, kFloat8E4M3FN, kFloat8E8M0}) {
    for (const std::vector<int64_t>& shape : {std::vector<int64_t>{}, {2, 0}, {2, 3}}) {
      for (const char* device : {"cpu:0", "cuda:3"}) {
        const Tensor sent = Must(Tensor::BorrowOn(device, dtype, shape, memory));
        const Tensor back = Must(FromDlPack(Must(ToDlPack(sent))));
        EXPECT_EQ(back.dtype(), dtype);
        EXPECT_THAT(back.shape(), testing::ElementsAreArray(shape));
        EXPECT_EQ(back.device(), device);
        EXPECT_EQ(back.data(), memory);
      }
    }
  }
}

TEST(DlPackTest, OnlyTheStorageTypesOfAWholeByteCross) {
  for (const auto& [dtype, code] : {std::pair(kFloat8E4M3FN, kDLFloat8_e4m3fn),
                                    {kFloat8E4M3FNUZ, kDLFloat8_e4m3fnuz},
                                    {kFloat8E5M2, kDLFloat8_e5m2},
                                    {kFloat8E5M2FNUZ, kDLFloat8_e5m2fnuz},
                                    {kFloat8E8M0, kDLFloat8_e8m0fnu}}) {
    DLManagedTensorVersioned* managed = Must(ToDlPack(Must(Tensor::Allocate(dtype, {2}))));
    EXPECT_THAT(managed->dl_tensor.dtype, FieldsAre(code, 8, 1));
    managed->deleter(managed);
  }
  EXPECT_TRUE(Fails(ToDlPack(Must(Tensor::Allocate(kInt4, {2}))), StatusCode::kUnimplemented,
                    "packs the elements of int4"));
}

TEST(DlPackTest, WhatIsRefusedIsStillDeleted) {
  const auto expect_refusal = [](auto spoil, StatusCode code, const char* cause) {
    Foreign foreign;
    spoil(foreign.managed);
    EXPECT_TRUE(Fails(FromDlPack(&foreign.managed), code, cause));
    EXPECT_EQ(foreign.deletions, 1);
  };
  constexpr StatusCode kLacked = StatusCode::kUnimplemented;
  expect_refusal([](auto& m) { m.version.major = 2; }, kLacked, "DLPack 2");
  expect_refusal([](auto& m) { m.dl_tensor.dtype.lanes = 4; }, kLacked, "4 lanes");
  expect_refusal([](auto& m) { m.dl_tensor.device.device_type = kDLMetal; }, kLacked, "device");
  expect_refusal([](auto& m) { m.dl_tensor.device.device_type = kDLCUDA; }, kLacked, "row-major");
  expect_refusal([](auto& m) { m.dl_tensor.ndim = -1; }, kInvalid, "no shape");
  expect_refusal([](auto& m) { m.dl_tensor.data = nullptr; }, kInvalid, "null");
  EXPECT_TRUE(Fails(ToDlPack(Tensor()), kInvalid, "no value"));
}

TEST(EigenTest, AMapWritesTheTensorAndFoldsLeadingAxes) {
  const Tensor tensor = Floats({2, 1, 3}, {1, 2, 3, 4, 5, 6});
  EigenMap<float> map = Must(AsEigen<float>(tensor));
  map.row(1) *= 10;
  EXPECT_THAT(ToVector(tensor), ElementsAre(1, 2, 3, 40, 50, 60));
  EXPECT_EQ(Must(AsEigen<float>(Floats({}, {7}))).sum(), 7);
  EXPECT_EQ(Must(AsEigen<float>(Floats({3, 0}, {}))).rows(), 3);
}

TEST(EigenTest, BlocksOfAColumnMajorMatrixKeepTheirPlaces) {
  Eigen::Matrix3d matrix;
  matrix << 1, 2, 3, 4, 5, 6, 7, 8, 9;
  const Tensor block = Must(FromEigen(matrix.block(1, 0, 2, 3)));
  EXPECT_EQ(block.data(), &matrix(1, 0));
  EXPECT_THAT(block.shape(), ElementsAre(2, 3));
  EXPECT_THAT(block.strides(), ElementsAre(1, 3));
  EXPECT_EQ(Must(AsEigen<double>(block)), matrix.bottomRows(2));
  const Tensor row = Must(FromEigen(matrix.row(2)));
  EXPECT_THAT(row.shape(), ElementsAre(3));
  EXPECT_EQ(Must(AsEigen<double>(row)), Eigen::RowVector3d(7, 8, 9));
}

TEST(EigenTest, WhatNoMapCanViewIsNamed) {
  const Tensor cube = RandomFloats({2, 2, 2}, 1);
  const float* data = cube.values<float>().data();
  EXPECT_TRUE(Fails(AsEigen<Eigen::half>(cube), kInvalid, "holds float32 as float16"));
  EXPECT_TRUE(Fails(AsEigen<float>(Must(cube.Slice(2, 0, 1))), kInvalid, "over two axes"));
  EXPECT_TRUE(Fails(AsEigen<float>(Must(Tensor::Borrow(kFloat32, {2}, data + 1, {-1}))), kInvalid,
                    "negative stride"));
  EXPECT_TRUE(Fails(AsEigen<float>(Must(Tensor::BorrowOn("cuda:1", kFloat32, {2}, data))), kInvalid,
                    "is on cuda:1"));
}

}  // namespace
}  // namespace braid::test
