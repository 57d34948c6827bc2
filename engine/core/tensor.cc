#include "braid/tensor.h"

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <new>

#include "engine/core/deferred_elements.h"
#include "engine/core/host_tensor.h"
#include "engine/core/reshaped.h"
#include "engine/core/shape.h"
#include "engine/core/status.h"

namespace braid {

struct Tensor::Rep {
  engine::TensorDesc desc;
  int64_t size = 0;
  bool row_major = true;
  void* data = nullptr;
  std::shared_ptr<std::byte> owned;
  engine::Place place = {};
  engine::DeferredElements* deferred = nullptr;  // In place of `data`. `owned` has it.
  bool read_only = false;
};

namespace {

// The deleter of a deferred tensor's memory, which is null.
struct Deferral {
  void operator()(std::byte* /*data*/) const {}

  std::shared_ptr<engine::DeferredElements> elements;
};

}  // namespace

Tensor engine::DeferTensor(DType dtype, std::span<const int64_t> shape, Fill fill,
                           std::optional<DType> stored) {
  auto elements = std::make_shared<DeferredElements>(ElementCount(shape) * DTypeSize(dtype),
                                                     stored.value_or(dtype), std::move(fill));
  return TensorAccess::Adopt(dtype, shape, {nullptr, Deferral{std::move(elements)}});
}

template <>
std::span<engine::DeferredElements> Tensor::values() const {
  return {rep().deferred, rep().deferred != nullptr ? 1U : 0U};
}

Tensor engine::ReshapeTensor(const Tensor& tensor, std::span<const int64_t> shape) {
  const auto owner = std::make_shared<Tensor>(tensor);
  if (DeferredElements* deferred = tensor.values<DeferredElements>().data()) {
    return TensorAccess::Adopt(tensor.dtype(), shape, {nullptr, Deferral{{owner, deferred}}});
  }
  return TensorAccess::Adopt(tensor.dtype(), shape,
                             {owner, static_cast<std::byte*>(tensor.data())});
}

StatusOr<Tensor> Tensor::Allocate(DType dtype, std::vector<int64_t> shape) {
  BRAID_ASSIGN_OR_RETURN(int64_t bytes, engine::ToPublic(engine::CheckedBytes(dtype, shape)));
  BRAID_ASSIGN_OR_RETURN(std::shared_ptr<std::byte> memory,
                         engine::ToPublic(engine::AllocateReusable(bytes)));
  return engine::TensorAccess::Adopt(dtype, shape, std::move(memory));
}

Tensor engine::TensorAccess::Adopt(DType dtype, std::span<const int64_t> shape,
                                   std::shared_ptr<std::byte> memory, Place place) {
  void* data = memory.get();
  const auto* deferral = std::get_deleter<Deferral>(memory);
  DeferredElements* deferred = deferral != nullptr ? deferral->elements.get() : nullptr;
  Tensor tensor;
  tensor.rep_ = std::make_shared<Tensor::Rep>(TensorDesc::RowMajor(dtype, ToShape(shape)),
                                              ElementCount(shape), true, data, std::move(memory),
                                              place, deferred);
  return tensor;
}

engine::Place engine::TensorAccess::PlaceOf(const Tensor& tensor) { return tensor.rep().place; }

StatusOr<Tensor> Tensor::Borrow(DType dtype, std::vector<int64_t> shape, const void* data,
                                std::vector<int64_t> strides) {
  const auto invalid = [](const auto&... parts) {
    return Status(StatusCode::kInvalidArgument, absl::StrCat(parts...));
  };
  BRAID_ASSIGN_OR_RETURN(int64_t bytes, engine::ToPublic(engine::CheckedBytes(dtype, shape)));
  if (data == nullptr && bytes > 0) {
    return invalid("a tensor of shape ", engine::ShapeToString(shape), " needs data, not null");
  }
  engine::TensorDesc desc = engine::TensorDesc::RowMajor(dtype, engine::ToShape(shape));
  if (!strides.empty()) {
    bool usable = strides.size() == shape.size();
    for (size_t axis = 0; usable && axis < shape.size(); ++axis) {
      const int64_t most = engine::kMaxTensorBytes / std::max<int64_t>(shape[axis], 1);
      usable = strides[axis] >= -most && strides[axis] <= most;
    }
    if (!usable) {
      return invalid("strides ", engine::ShapeToString(strides), " do not suit shape ",
                     engine::ShapeToString(shape));
    }
    desc.strides = engine::ToShape(strides);
  }
  Tensor tensor;
  tensor.rep_ =
      std::make_shared<Rep>(desc, desc.size(), desc.IsRowMajor(), const_cast<void*>(data), nullptr);
  return tensor;
}

StatusOr<Tensor> Tensor::BorrowOn(std::string_view device, DType dtype, std::vector<int64_t> shape,
                                  const void* data) {
  BRAID_ASSIGN_OR_RETURN(const engine::Place place, engine::ToPublic(engine::Place::Parse(device)));
  BRAID_ASSIGN_OR_RETURN(Tensor tensor, Borrow(dtype, std::move(shape), data));
  auto rep = std::make_shared<Rep>(tensor.rep());
  rep->place = place;
  tensor.rep_ = std::move(rep);
  return tensor;
}

StatusOr<Tensor> Tensor::AllocateFor(DType dtype, std::vector<int64_t> shape, size_t count) {
  BRAID_ASSIGN_OR_RETURN(int64_t bytes, engine::ToPublic(engine::CheckedBytes(dtype, shape)));
  if (static_cast<size_t>(bytes / DTypeSize(dtype)) != count) {
    return Status(StatusCode::kInvalidArgument,
                  absl::StrCat("shape ", engine::ShapeToString(shape), " holds ",
                               engine::ElementCount(shape), " elements, not ", count));
  }
  return Allocate(dtype, std::move(shape));
}

StatusOr<Tensor> Tensor::Slice(int axis, int64_t begin, int64_t end) const {
  if (axis < 0 || axis >= std::ssize(shape()) || begin < 0 || begin > end || end > shape()[axis]) {
    return Status(StatusCode::kInvalidArgument,
                  absl::StrCat("a tensor of shape ", engine::ShapeToString(shape()),
                               " has no positions ", begin, " to ", end, " on axis ", axis));
  }
  auto part = std::make_shared<Rep>(rep());
  part->deferred = nullptr;
  part->desc.shape[axis] = end - begin;
  part->size = part->desc.size();
  part->row_major = part->desc.IsRowMajor();
  if (part->size > 0) {
    part->data = static_cast<std::byte*>(data()) + begin * strides()[axis] * DTypeSize(dtype());
  }
  Tensor tensor;
  tensor.rep_ = std::move(part);
  return tensor;
}

Tensor Tensor::KeepingAlive(std::shared_ptr<const void> owner) const {
  if (!has_value()) return {};
  const auto both =
      std::make_shared<std::pair<Tensor, std::shared_ptr<const void>>>(*this, std::move(owner));
  auto kept = std::make_shared<Rep>(rep());
  kept->owned = {both, rep().owned.get()};
  Tensor tensor;
  tensor.rep_ = std::move(kept);
  return tensor;
}

Tensor Tensor::ReadOnly() const {
  if (!has_value()) return {};
  auto marked = std::make_shared<Rep>(rep());
  marked->read_only = true;
  Tensor tensor;
  tensor.rep_ = std::move(marked);
  return tensor;
}

const Tensor::Rep& Tensor::rep() const {
  static const Rep nothing;
  return rep_ != nullptr ? *rep_ : nothing;
}

DType Tensor::dtype() const { return rep().desc.dtype; }
std::span<const int64_t> Tensor::shape() const { return rep().desc.shape; }
std::span<const int64_t> Tensor::strides() const { return rep().desc.strides; }
int64_t Tensor::size() const { return rep().size; }
int64_t Tensor::bytes() const { return size() * DTypeSize(dtype()); }
bool Tensor::is_row_major() const { return rep().row_major; }
bool Tensor::is_on_host() const { return rep().place.kind == engine::DeviceKind::kCpu; }
bool Tensor::is_read_only() const { return rep().read_only; }
std::string Tensor::device() const { return rep().place.ToString(); }
void* Tensor::data() const {
  return rep().deferred != nullptr ? rep().deferred->data() : rep().data;
}

void TensorMap::Set(std::string_view name, Tensor tensor) {
  const auto entry = std::ranges::find(entries_, name, &Entry::name);
  if (entry != entries_.end()) {
    entry->tensor = std::move(tensor);
  } else {
    entries_.push_back({std::string(name), std::move(tensor)});
  }
}

Tensor TensorMap::operator[](std::string_view name) const {
  const auto entry = std::ranges::find(entries_, name, &Entry::name);
  return entry != entries_.end() ? entry->tensor : Tensor();
}

Tensor TensorMap::operator[](size_t index) const {
  return index < entries_.size() ? entries_[index].tensor : Tensor();
}

}  // namespace braid
