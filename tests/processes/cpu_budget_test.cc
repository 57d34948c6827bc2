#include "engine/device/cpu/cpu_budget.h"

#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "gtest/gtest.h"

namespace braid::test {
namespace {

using engine::CpuBudget;

class QuotaTest : public testing::Test {
 protected:
  void Put(const std::string& path, const std::string& text) const {
    std::filesystem::create_directories((root_ / path).parent_path());
    std::ofstream(root_ / path) << text << "\n";
  }

  void PutV1(const std::string& group, const std::string& quota) const {
    Put(group + "/cpu.cfs_quota_us", quota);
    Put(group + "/cpu.cfs_period_us", "100000");
  }

  // On a machine of 16 cores.
  int Threads() const {
    CpuBudget budget{.quotas = engine::ReadCpuQuotas(root_)};
    for (int core = 0; core < 16; ++core) budget.cores.push_back(core);
    return budget.ThreadsAmong({&budget, 1});
  }

  const std::filesystem::path root_ = std::filesystem::path(testing::TempDir()) /
                                      testing::UnitTest::GetInstance()->current_test_info()->name();
};

TEST_F(QuotaTest, TheTightestAlongThePathCountsInV2) {
  Put("proc/self/cgroup", "0::/pods/pod:1/app");
  Put("proc/self/mountinfo", "30 20 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw");
  Put("sys/fs/cgroup/pods/other/cpu.max", "100000 100000");
  Put("sys/fs/cgroup/pods/pod:1/app/inner/cpu.max", "100000 100000");
  Put("sys/fs/cgroup/pods/pod:1/app/cpu.max", "max 100000");
  EXPECT_EQ(Threads(), 16);
  Put("sys/fs/cgroup/pods/pod:1/app/cpu.max", "800000 100000");
  EXPECT_EQ(Threads(), 8);
  Put("sys/fs/cgroup/pods/cpu.max", "125000 50000");
  EXPECT_EQ(Threads(), 3);
  Put("sys/fs/cgroup/cpu.max", "1000 100000");
  EXPECT_EQ(Threads(), 1);
}

TEST_F(QuotaTest, AndInV1WhereverItIsMounted) {
  Put("proc/self/cgroup", "5:cpuset:/elsewhere\n4:cpu,cpuacct:/slurm/job\n0::/user");
  Put("proc/self/mountinfo",
      "31 20 0:27 / /cg/cpuset rw - cgroup cgroup rw,cpuset\n"
      "32 20 0:28 / /cg/cpu\\040time rw - cgroup cgroup rw,cpu,cpuacct\n"
      "33 20 0:29 / /cg/unified rw - cgroup2 cgroup2 rw\n"
      "damaged - line");
  PutV1("cg/cpuset/slurm", "100000");
  PutV1("cg/cpu time/elsewhere", "100000");
  PutV1("cg/cpu time/slurm/job", "-1");
  EXPECT_EQ(Threads(), 16);
  PutV1("cg/cpu time/slurm", "600000");
  EXPECT_EQ(Threads(), 6);
  PutV1("cg/cpu time/slurm/job", "450000");
  EXPECT_EQ(Threads(), 5);
}

TEST_F(QuotaTest, AContainerMayMountOnlyItsOwnGroup) {
  Put("proc/self/cgroup", "4:cpu:/docker/abc/worker");
  Put("proc/self/mountinfo",
      "32 20 0:28 /docker/abc /cpu ro - cgroup cgroup rw,cpu\n"
      "33 20 0:28 /docker/other /other ro - cgroup cgroup rw,cpu");
  PutV1("other", "100000");
  PutV1("cpu", "400000");
  EXPECT_EQ(Threads(), 4);
  PutV1("cpu/worker", "200000");
  EXPECT_EQ(Threads(), 2);
}

TEST_F(QuotaTest, WithoutProcTheUsualPlaceIsRead) {
  EXPECT_EQ(Threads(), 16);
  Put("sys/fs/cgroup/cpu.max", "300000 100000");
  EXPECT_EQ(Threads(), 3);
}

// Each goes through its text, as between processes.
std::vector<int> ThreadsOfEach(std::vector<CpuBudget> all) {
  for (CpuBudget& budget : all) budget = CpuBudget::FromText(budget.ToText());
  std::vector<int> threads;
  threads.reserve(all.size());
  for (const CpuBudget& budget : all) threads.push_back(budget.ThreadsAmong(all));
  return threads;
}

TEST(CpuBudgetTest, ProcessesDivideOnlyWhatTheyShare) {
  const std::vector<int> low = {0, 1, 2, 3};
  const std::vector<int> high = {4, 5, 6, 7};
  const std::vector<int> six = {0, 1, 2, 3, 4, 5};
  EXPECT_EQ(ThreadsOfEach({{"a", six}, {"a", six}, {"a", six}}), (std::vector{2, 2, 2}));
  EXPECT_EQ(ThreadsOfEach({{"a", low}, {"a", high}}), (std::vector{4, 4}));
  EXPECT_EQ(ThreadsOfEach({{"a", low}, {"a", low}, {"a", high}}), (std::vector{2, 2, 4}));
  EXPECT_EQ(ThreadsOfEach({{"a", low}, {"a", six}}), (std::vector{2, 4}));
  EXPECT_EQ(ThreadsOfEach({{"a", low}, {"b", low}}), (std::vector{4, 4}));
  EXPECT_EQ(ThreadsOfEach({{"a", {0}}, {"a", {0}}}), (std::vector{1, 1}));
  EXPECT_EQ(ThreadsOfEach({{"a", low, {{"job", 4}}}, {"a", high, {{"job", 4}}}}),
            (std::vector{2, 2}));
  EXPECT_EQ(ThreadsOfEach({{"a", six, {{"one", 2}}}, {"a", six, {{"two", 3}}}}),
            (std::vector{2, 3}));
}

}  // namespace
}  // namespace braid::test
