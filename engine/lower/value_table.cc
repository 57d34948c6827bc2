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

BufferView ValueTable::Share(std::unique_ptr<Shared>& shared, const BufferView& buffer) {
  if (builder_.is_reopened() &&
      (shared == nullptr || shared->stage != stage_ || shared->buffer.storage != buffer.storage)) {
    builder_.Diverge();
  }
  ++added_in_stage_;
  shared = std::make_unique<Shared>(buffer, stage_, visit_);
  return buffer;
}

absl::StatusOr<BufferView> ValueTable::Resident(ValueId id) {
  const std::optional<BufferView>& buffer = buffers_[id];
  if (buffer && (shares_host_memory_ || !(IsPlainInput(*buffer) || IsOnHost(*buffer))))
    return *buffer;
  if (IsAtHand(resident_[id])) return resident_[id]->buffer;
  if (buffer) {
    const BufferView uploaded = builder_.AddBuffer(Name(id), buffer->desc);
    BRAID_RETURN_IF_ERROR(builder_.Move(kUploadOp, Name(id), *buffer, uploaded));
    return Share(resident_[id], uploaded);
  }
  const Tensor& constant = graph_.facts(id).constant;
  if (constant.size() == 0) return BufferView{RowMajor(id)};
  BRAID_ASSIGN_OR_RETURN(Memory memory, constants_.Plain(constant));
  return Share(resident_[id], builder_.AddBuffer(Name(id), RowMajor(id), BufferKind::kConstant,
                                                 {std::move(memory)}));
}

bool ValueTable::IsPlainInput(const BufferView& buffer) {
  return builder_.IsKind(buffer, BufferKind::kInput) &&
         !builder_.program().homes[buffer.storage].has_layout;
}

bool ValueTable::IsOnHost(const BufferView& buffer) {
  return buffer.storage != Program::kNoStorage && builder_.storage(buffer).on_host;
}

absl::StatusOr<BufferView> ValueTable::CopyOf(ValueId id, const BufferView& buffer,
                                              const Shape& order) {
  BufferView copy =
      builder_.AddBuffer(Name(id), TensorDesc::Dense(buffer.desc.dtype, buffer.desc.shape, order));
  BRAID_RETURN_IF_ERROR(builder_.Move(kCopyOp, Name(id), buffer, copy));
  return copy;
}

absl::StatusOr<BufferView> ValueTable::Dense(ValueId id, const Shape& order) {
  BRAID_ASSIGN_OR_RETURN(BufferView buffer, Resident(id));
  if (buffer.desc.IsDense(order)) {
    buffer.desc = TensorDesc::Dense(buffer.desc.dtype, buffer.desc.shape, order);
    return buffer;
  }
  std::unique_ptr<Shared>& shared = dense_copies_[{id, order}];
  if (IsAtHand(shared)) return shared->buffer;
  BRAID_ASSIGN_OR_RETURN(const BufferView copy, CopyOf(id, buffer, order));
  return Share(shared, copy);
}

absl::StatusOr<BufferView> ValueTable::DenseRowMajor(ValueId id) {
  return Dense(id, RowMajorOrder(RowMajor(id).rank()));
}

absl::StatusOr<BufferView> ValueTable::Provide(ValueId id, const KernelRequest::Input& wish) {
  if (wish.ignored) return BufferView();
  if (wish.packed != nullptr) {
    const auto add = [&] {
      return builder_.AddBuffer(absl::StrCat(Name(id), ":packed"), RawBytes(wish.packed_bytes),
                                BufferKind::kConstant, {wish.packed});
    };
    // A small constant may be another for each set of shapes.
    if (wish.constant.size() <= kMaxFollowedElements) return add();
    std::unique_ptr<Shared>& shared = packed_[wish.packed.get()];
    return IsAtHand(shared) ? shared->buffer : Share(shared, add());
  }
  return wish.order ? Dense(id, *wish.order) : Resident(id);
}

absl::StatusOr<BufferView> ValueTable::ProvideOnHost(ValueId id, const KernelRequest::Input& wish,
                                                     Fallback& fallback) {
  if (wish.ignored) return BufferView();
  if (wish.packed != nullptr) {
    return builder_.AddHostBuffer(absl::StrCat(Name(id), ":packed"), RawBytes(wish.packed_bytes),
                                  BufferKind::kConstant, {wish.packed});
  }
  if (wish.desc.size() == 0) return BufferView{wish.desc};
  if (wish.constant.has_value() && wish.desc.IsRowMajor()) {
    BRAID_ASSIGN_OR_RETURN(Memory memory, fallback.constants().Plain(wish.constant));
    return builder_.AddHostBuffer(Name(id), wish.desc, BufferKind::kConstant, {std::move(memory)});
  }
  if (const std::optional<BufferView>& buffer = buffers_[id];
      buffer && IsOnHost(*buffer) && buffer->desc.SameLayout(wish.desc)) {
    return *buffer;
  }
  BRAID_ASSIGN_OR_RETURN(const BufferView dense, Dense(id, wish.desc.DenseOrder().value()));
  BufferView copy = builder_.AddHostBuffer(Name(id), wish.desc);
  BRAID_RETURN_IF_ERROR(builder_.Move(kDownloadOp, Name(id), dense, copy));
  return copy;
}

}  // namespace braid::engine
