// The child of fork() has one thread, and a copy of every lock in whatever state it was in. So it
// must leave alone the objects that have threads, and inherit no held lock of those that it may
// use.

#ifndef BRAID_ENGINE_CORE_FORK_H_
#define BRAID_ENGINE_CORE_FORK_H_

#include <memory>
#include <mutex>

#include "absl/status/status.h"

namespace braid::engine {

// Remembers the process that made it.
class ProcessMark {
 public:
  ProcessMark();

  // Whether fork() has since copied it into this process. It makes no system call.
  bool inherited() const;
  // Fails if so. `owner` is what holds the mark, such as "session".
  absl::Status Check(const char* owner) const;

 private:
  int forks_;
};

struct DeleteUnlessInherited {
  template <class T>
  void operator()(T* object) const {
    if (!process.inherited()) delete object;
  }

  ProcessMark process;
};

// Owns an object that a child of fork() must not destroy, since that would wait for threads which
// are not there, or release what the parent still uses.
template <class T>
using ProcessOwned = std::unique_ptr<T, DeleteUnlessInherited>;

// A mutex that is free in the child, because fork() waits while any thread holds or wants one. The
// holder may take another, but must not call the user's code, which could fork.
class ForkSafeMutex {
 public:
  void lock();
  void unlock();

 private:
  std::mutex mutex_;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_CORE_FORK_H_
