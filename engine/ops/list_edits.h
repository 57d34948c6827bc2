// What the operators on lists do to their items, for the rewrite that follows them while compiling
// and for the host, which runs the rest.

#ifndef BRAID_ENGINE_OPS_LIST_EDITS_H_
#define BRAID_ENGINE_OPS_LIST_EDITS_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "engine/core/status.h"
#include "engine/graph/graph.h"

namespace braid::engine {

// A position counted from the front. `is_gap` admits the one after the last item.
inline absl::StatusOr<int64_t> PositionInList(int64_t position, int64_t length, bool is_gap) {
  if (position < -length || position >= length + (is_gap ? 1 : 0)) {
    return Invalid("position ", position, " is out of range for a sequence of ", length);
  }
  return position < 0 ? position + length : position;
}

// Whether the parts of a SplitToSequence lose their axis. `size` is that of its equal parts. ONNX
// ignores `keepdims` if a size is given, but PyTorch writes unbind with a size of 1.
inline bool DropsSplitAxis(const Node& split, const Dim& size) {
  return split.Int("keepdims") == 0 && size == 1;
}

// An immutable list. One that has been appended to shares its items with the result, so a chain of
// appends takes linear time. Lists that share items belong to one thread.
template <class Item>
class SharedList {
 public:
  explicit SharedList(std::vector<Item> items = {})
      : length_(std::ssize(items)), items_(std::make_shared<std::vector<Item>>(std::move(items))) {}

  int64_t length() const { return length_; }
  // Valid until a list that shares them is edited.
  std::span<const Item> items() const { return std::span<const Item>(*items_).first(length_); }

  absl::StatusOr<Item> At(int64_t position) const {
    BRAID_ASSIGN_OR_RETURN(const int64_t at, PositionInList(position, length_, /*is_gap=*/false));
    return items()[at];
  }

  // These edit the end by default.
  absl::StatusOr<SharedList> With(Item item, std::optional<int64_t> position) const {
    BRAID_ASSIGN_OR_RETURN(const int64_t at,
                           PositionInList(position.value_or(length_), length_, /*is_gap=*/true));
    SharedList longer = at == std::ssize(*items_) ? *this : Copy();
    longer.items_->insert(longer.items_->begin() + at, std::move(item));
    ++longer.length_;
    return longer;
  }

  absl::StatusOr<SharedList> Without(std::optional<int64_t> position) const {
    BRAID_ASSIGN_OR_RETURN(const int64_t at,
                           PositionInList(position.value_or(-1), length_, /*is_gap=*/false));
    SharedList shorter = Copy();
    shorter.items_->erase(shorter.items_->begin() + at);
    --shorter.length_;
    return shorter;
  }

 private:
  SharedList Copy() const { return SharedList(std::vector<Item>(items().begin(), items().end())); }

  int64_t length_;
  std::shared_ptr<std::vector<Item>> items_;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_OPS_LIST_EDITS_H_
