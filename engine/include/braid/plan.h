#ifndef BRAID_PLAN_H_
#define BRAID_PLAN_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "braid/graph.h"
#include "braid/status.h"

namespace braid {

// How a session runs one set of input shapes: steps on streams, waits, and memory. A description
// only, which may outlive its session.
class Plan {
 public:
  // The outputs, with every extent known.
  const std::vector<ValueInfo>& outputs() const;
  // These two are of the first rank in the plan.
  int compute_streams() const;
  // The temporary memory that one run holds.
  int64_t arena_bytes() const;

  // The steps, the memory and the critical path, for people.
  std::string ToText() const;
  // The versioned form that VerifyPlan reads.
  std::string ToJson() const;
  // A Graphviz drawing.
  std::string ToDot() const;
  // One page that needs no other file: the streams, the waits, the critical path and the memory.
  std::string ToHtml() const;

 private:
  friend struct engine::Access;
  struct Rep;

  explicit Plan(std::shared_ptr<const Rep> rep) : rep_(std::move(rep)) {}

  std::shared_ptr<const Rep> rep_;
};

// Proves a saved plan free of races and deadlock, on all its ranks together, or names two steps and
// the bytes at fault.
Status VerifyPlan(std::string_view json);

}  // namespace braid

#endif  // BRAID_PLAN_H_
