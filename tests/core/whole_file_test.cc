#include "engine/core/whole_file.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <chrono>
#include <csignal>
#include <cstddef>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "tests/support/helpers.h"

namespace braid::engine {
namespace {

namespace fs = std::filesystem;

class WholeFileDeathTest : public testing::Test {
 protected:
  WholeFileDeathTest() { fs::create_directory(folder_); }
  ~WholeFileDeathTest() override { fs::remove_all(folder_); }

  bool Write(std::string_view text) const { return WriteWholeFile(path_, {&text, 1}).ok(); }

  // A signal ends the process after the first bytes.
  void DieWhileWriting() const {
    const rlimit none = {0, 0};
    const rlimit few = {4, 4};
    setrlimit(RLIMIT_CORE, &none);
    setrlimit(RLIMIT_FSIZE, &few);
    std::signal(SIGXFSZ, SIG_DFL);
    Write("more than four bytes");
  }

  // Makes this process see a file system that has no unnamed files, as NFS is.
  static void RefuseUnnamedFiles() {
    sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_openat, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args) + 2 * sizeof(uint64_t)),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, O_TMPFILE & ~O_DIRECTORY, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EOPNOTSUPP),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    const sock_fprog program = {std::size(steps), steps};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
  }

  std::vector<fs::path> Files() const { return {fs::directory_iterator(folder_), {}}; }

  const fs::path folder_ = fs::path(testing::TempDir()) / "whole_file";
  const std::string path_ = folder_ / "file";
};

TEST_F(WholeFileDeathTest, AKilledWriterLeavesTheOldFileAndNoOther) {
  ASSERT_TRUE(Write("old"));
  EXPECT_EXIT(DieWhileWriting(), testing::KilledBySignal(SIGXFSZ), "");
  EXPECT_THAT(Files(), testing::ElementsAre(path_));
  EXPECT_EQ(test::Must(ReadWholeFile(path_)), "old");
}

TEST_F(WholeFileDeathTest, WithoutUnnamedFilesALaterWriterRemovesWhatIsAbandoned) {
  const auto write_by_name = [&] {
    RefuseUnnamedFiles();
    std::_Exit(Write("new") ? 0 : 1);
  };
  EXPECT_EXIT((RefuseUnnamedFiles(), DieWhileWriting()), testing::KilledBySignal(SIGXFSZ), "");
  // So fresh a file may be that of a writer on another machine.
  EXPECT_EXIT(write_by_name(), testing::ExitedWithCode(0), "");
  ASSERT_EQ(Files().size(), 2);
  for (const fs::path& file : Files()) {
    fs::last_write_time(file, fs::last_write_time(file) - std::chrono::hours(2));
  }
  EXPECT_EXIT(write_by_name(), testing::ExitedWithCode(0), "");
  EXPECT_THAT(Files(), testing::ElementsAre(path_));
  EXPECT_EQ(test::Must(ReadWholeFile(path_)), "new");
}

}  // namespace
}  // namespace braid::engine
