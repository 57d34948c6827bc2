#include "engine/lower/value_table.h"

#include "engine/ops/schema.h"

namespace braid::engine {

TensorDesc ValueTable::RowMajor(ValueId id) const {
  return TensorDesc::RowMajor(graph_.facts(id).dtype, ConcreteShape(graph_, id));
}

void ValueTable::BeginStage(size_t stage) {
  stage_ = stage;
  ++visit_;
  added_in_stage_ = 0;
}

bool ValueTable::IsAtHand(const std::unique_ptr<Shared>& shared) const {
  return shared != nullptr && (shared->stage < stage_ || shared->visit == visit_);
}

Item ValueTable::Share(std::unique_ptr<Shared>& shared, const Item& item) {
  if (builder_.is_reopened() &&
      (shared == nullptr || shared->stage != stage_ || shared->item.storage != item.storage)) {
    builder_.Diverge();
  }
  ++added_in_stage_;
  shared = std::make_unique<Shared>(item, stage_, visit_);
  return item;
}

absl::StatusOr<Item> ValueTable::Resident(ValueId id) {
  const std::optional<Item>& item = items_[id];
  if (item && (shares_host_memory_ || !(IsPlainInput(*item) || IsOnHost(*item)))) return *item;
  if (IsAtHand(resident_[id])) return resident_[id]->item;
  if (item) {
    const Item uploaded = builder_.AddItem(Name(id), item->desc);
    BRAID_RETURN_IF_ERROR(builder_.Move(kUploadOp, Name(id), *item, uploaded));
    return Share(resident_[id], uploaded);
  }
  const Tensor& constant = graph_.facts(id).constant;
  if (constant.size() == 0) return Item{RowMajor(id)};
  BRAID_ASSIGN_OR_RETURN(Memory memory, constants_.Plain(constant));
  return Share(resident_[id], builder_.AddItem(Name(id), RowMajor(id), BufferKind::kConstant,
                                               {std::move(memory)}));
}

bool ValueTable::IsPlainInput(const Item& item) {
  return builder_.IsKind(item, BufferKind::kInput) &&
         !builder_.program().homes[item.storage].has_layout;
}

bool ValueTable::IsOnHost(const Item& item) {
  return item.storage != Program::kNoStorage && builder_.storage(item).on_host;
}

absl::StatusOr<Item> ValueTable::CopyOf(ValueId id, const Item& item, const Shape& order) {
  Item copy =
      builder_.AddItem(Name(id), TensorDesc::Dense(item.desc.dtype, item.desc.shape, order));
  BRAID_RETURN_IF_ERROR(builder_.Move(kCopyOp, Name(id), item, copy));
  return copy;
}

absl::StatusOr<Item> ValueTable::Dense(ValueId id, const Shape& order) {
  BRAID_ASSIGN_OR_RETURN(Item item, Resident(id));
  if (item.desc.IsDense(order)) {
    item.desc = TensorDesc::Dense(item.desc.dtype, item.desc.shape, order);
    return item;
  }
  std::unique_ptr<Shared>& shared = dense_copies_[{id, order}];
  if (IsAtHand(shared)) return shared->item;
  BRAID_ASSIGN_OR_RETURN(const Item copy, CopyOf(id, item, order));
  return Share(shared, copy);
}

absl::StatusOr<Item> ValueTable::DenseRowMajor(ValueId id) {
  return Dense(id, RowMajorOrder(RowMajor(id).rank()));
}

absl::StatusOr<Item> ValueTable::Provide(ValueId id, const KernelRequest::Input& wish) {
  if (wish.ignored) return Item();
  if (wish.packed != nullptr) {
    return builder_.AddItem(absl::StrCat(Name(id), ":packed"), RawBytes(wish.packed_bytes),
                            BufferKind::kConstant, {wish.packed});
  }
  return wish.order ? Dense(id, *wish.order) : Resident(id);
}

absl::StatusOr<Item> ValueTable::ProvideOnHost(ValueId id, const KernelRequest::Input& wish,
                                               Fallback& fallback) {
  if (wish.ignored) return Item();
  if (wish.packed != nullptr) {
    return builder_.AddHostItem(absl::StrCat(Name(id), ":packed"), RawBytes(wish.packed_bytes),
                                BufferKind::kConstant, {wish.packed});
  }
  if (wish.desc.size() == 0) return Item{wish.desc};
  if (wish.constant.has_value() && wish.desc.IsRowMajor()) {
    BRAID_ASSIGN_OR_RETURN(Memory memory, fallback.constants().Plain(wish.constant));
    return builder_.AddHostItem(Name(id), wish.desc, BufferKind::kConstant, {std::move(memory)});
  }
  if (const std::optional<Item>& item = items_[id];
      item && IsOnHost(*item) && item->desc.SameLayout(wish.desc)) {
    return *item;
  }
  BRAID_ASSIGN_OR_RETURN(const Item dense, Dense(id, wish.desc.DenseOrder().value()));
  Item copy = builder_.AddHostItem(Name(id), wish.desc);
  BRAID_RETURN_IF_ERROR(builder_.Move(kDownloadOp, Name(id), dense, copy));
  return copy;
}

}  // namespace braid::engine
