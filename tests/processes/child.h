#ifndef BRAID_TESTS_PROCESSES_CHILD_H_
#define BRAID_TESTS_PROCESSES_CHILD_H_

#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <exception>
#include <functional>

#include "gtest/gtest.h"

namespace braid::test {

// Runs `body` in a child of fork(), which then calls exit(). It fails if an expectation there does,
// or if the child crashes or hangs.
inline testing::AssertionResult PassesInChild(const std::function<void()>& body) {
  constexpr unsigned kHungAfterSeconds = 100;
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    alarm(kHungAfterSeconds);
    try {
      body();
    } catch (const std::exception& error) {
      ADD_FAILURE() << error.what();
    }
    std::exit(testing::Test::HasFailure() ? 1 : 0);
  }
  int status = -1;
  if (child > 0) waitpid(child, &status, 0);
  return testing::AssertionResult(status == 0) << "the child's wait status is " << status;
}

}  // namespace braid::test

#endif  // BRAID_TESTS_PROCESSES_CHILD_H_
