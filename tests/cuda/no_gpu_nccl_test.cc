#include <gtest/gtest.h>

#include <string>

#include "comm/nccl/api.h"

namespace braid::nccl {
namespace {

TEST(NoGpuTest, TheInstalledNcclHasEveryFunction) {
  const absl::StatusOr<NcclApi> api = InstalledNccl();
  if (api.status().message().find("LD_LIBRARY_PATH") != std::string::npos) {
    GTEST_SKIP() << api.status().message();
  }
  ASSERT_TRUE(api.ok()) << api.status();
  int version = 0;
  ASSERT_EQ(api->version(&version), ncclSuccess);
  EXPECT_EQ(version / 10000, NCCL_MAJOR);
  EXPECT_EQ(api->group_start(), ncclSuccess);
  EXPECT_EQ(api->group_end(), ncclSuccess);
  const absl::Status refused = api->IsReady(nullptr).status();
  EXPECT_NE(refused.message().find("invalid argument"), std::string::npos) << refused;
}

}  // namespace
}  // namespace braid::nccl
