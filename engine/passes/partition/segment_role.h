#ifndef BRAID_ENGINE_PASSES_PARTITION_SEGMENT_ROLE_H_
#define BRAID_ENGINE_PASSES_PARTITION_SEGMENT_ROLE_H_

#include "braid/session.h"

namespace braid::engine {

// What a segment is to the ranks. By default, each runs it by itself.
struct SegmentRole {
  Parallel parallel = Parallel::kNone;  // How it is split.
  bool meets = false;                   // The ranks agree before and after it.
  bool is_last_meeting = false;
  bool is_whole_model = false;
  bool gives_outputs = true;       // One rank of a split model gives them for its process.
  bool ends_on_last_rank = false;  // The others have only room for its outputs.
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_PARTITION_SEGMENT_ROLE_H_
