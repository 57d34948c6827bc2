#ifndef BRAID_ENGINE_LOWER_RECENT_KERNELS_H_
#define BRAID_ENGINE_LOWER_RECENT_KERNELS_H_

#include <list>
#include <memory>
#include <vector>

#include "engine/lower/kernel_request.h"

namespace braid::engine {

// The last few kernels that were prepared for operands that are no constants. The layers of a model
// repeat, and so one kernel serves them all.
class RecentKernels {
 public:
  struct Prepared {
    KernelRequest request;  // With the kernel's answers.
    std::shared_ptr<const Kernel> kernel;
  };

  // For a request that no kernel has answered yet. The result is valid until the next Add.
  const Prepared* Find(const KernelRequest& request) const;
  // `asked` are the inputs before the kernel answered. The request's node must stay as it is.
  void Add(std::vector<KernelRequest::Input> asked, Prepared prepared);
  void Clear() { entries_.clear(); }

 private:
  struct Entry {
    std::vector<KernelRequest::Input> asked;
    Prepared prepared;
  };

  std::list<Entry> entries_;  // The latest first.
};

// Whether types, extents and strides are all equal.
inline bool AreIdentical(const TensorDesc& a, const TensorDesc& b) {
  return a.dtype == b.dtype && a.shape == b.shape && a.strides == b.strides;
}

}  // namespace braid::engine

#endif  // BRAID_ENGINE_LOWER_RECENT_KERNELS_H_
