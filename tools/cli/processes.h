#ifndef BRAID_TOOLS_CLI_PROCESSES_H_
#define BRAID_TOOLS_CLI_PROCESSES_H_

#include <cstdint>
#include <memory>

#include "braid/braid.h"

namespace braid::cli {

// The copies of the command that mpiexec started, which must all make each call. By default, and
// without a launcher, there is only this one.
class Processes {
 public:
  static StatusOr<Processes> Join(const SessionOptions& options);
  // Joins only if the options split a model.
  static StatusOr<Processes> JoinIfParallel(const SessionOptions& options);

  bool several() const { return count() > 1; }
  int count() const { return session_ != nullptr ? session_->ranks() : 1; }
  // Whether this is the one that prints results and writes files.
  bool speaks() const { return session_ == nullptr || session_->rank() == 0; }

  StatusOr<int64_t> Largest(int64_t own) const;
  // Fails on all if it failed on any, so that none is left waiting.
  Status Agree(const Status& own) const;

 private:
  std::shared_ptr<const Session> session_;
};

}  // namespace braid::cli

#endif  // BRAID_TOOLS_CLI_PROCESSES_H_
