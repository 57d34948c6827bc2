// Real processes under mpiexec, for tests in which some of them die or stop.

#ifndef BRAID_TESTS_COMM_JOB_H_
#define BRAID_TESTS_COMM_JOB_H_

#include <sys/types.h>

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "tests/comm/mpiexec.h"  // IWYU pragma: export

namespace braid::test {

// The launcher leaves the other ranks alone when one dies, so each has to end by itself. Each
// finds its rank in JOB_RANK.
class Job {
 public:
  Job(int ranks, const std::vector<std::string>& command);
  // Kills the ranks that are left.
  ~Job();

  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  struct Ending {
    int status = 0;      // As a shell gives it: 128 + N after signal N.
    std::string output;  // Standard output and standard error.
  };

  // These wait, and throw if it takes so long that the rank must have hung.
  Ending Wait(int rank) const;
  pid_t Pid(int rank) const;

 private:
  std::filesystem::path File(int rank, const char* kind) const;
  int ReadNumber(int rank, const char* kind) const;

  int ranks_;
  std::filesystem::path folder_;
  pid_t launcher_ = 0;
};

// Lets a test be its own ranks. In a rank this returns false. Otherwise it runs the current test on
// that many ranks, expects it to pass on all but `victim`, and returns true. It calls `afterwards`
// between the ranks' end and the launcher's.
bool RanInJob(int ranks, int victim = -1, const std::function<void()>& afterwards = [] {});

}  // namespace braid::test

#endif  // BRAID_TESTS_COMM_JOB_H_
