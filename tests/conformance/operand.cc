#include "tests/conformance/operand.h"

#include <algorithm>

#include "engine/core/host_tensor.h"
#include "tests/conformance/call.h"

namespace braid::conformance {
namespace {

// A NaN in every float type, so a result that depends on it shows.
constexpr std::byte kPoison{0xff};
constexpr int64_t kGuardBytes = engine::kScratchAlignment;

}  // namespace

std::vector<int64_t> ElementOffsets(const engine::TensorDesc& desc) {
  std::vector<int64_t> offsets = {0};
  for (int axis = 0; axis < desc.rank(); ++axis) {
    const int64_t step = desc.strides[axis] * DTypeSize(desc.dtype);
    std::vector<int64_t> finer;
    finer.reserve(offsets.size() * desc.shape[axis]);
    for (int64_t offset : offsets) {
      for (int64_t i = 0; i < desc.shape[axis]; ++i) finer.push_back(offset + i * step);
    }
    offsets.swap(finer);
  }
  return offsets;
}

absl::StatusOr<Operand> Operand::Allocate(engine::Device& device, const engine::TensorDesc& desc,
                                          int64_t misalignment) {
  const engine::TensorDesc::Span span = desc.ByteSpan();
  const int64_t lead = kGuardBytes + misalignment * DTypeSize(desc.dtype);
  Operand operand;
  operand.desc_ = desc;
  operand.bytes_ = lead + span.end - span.begin + kGuardBytes;
  BRAID_ASSIGN_OR_RETURN(operand.memory_,
                         device.Allocate(operand.bytes_, engine::MemoryUse::kArena));
  operand.mirror_ = operand.memory_;
  if (!device.shares_host_memory()) {
    BRAID_ASSIGN_OR_RETURN(operand.mirror_, engine::AllocateHost(operand.bytes_));
  }
  std::fill_n(operand.mirror_.get(), operand.bytes_, kPoison);
  std::byte* begin = operand.memory_.get() + lead;
  operand.region_ = {begin - span.begin, begin, begin + (span.end - span.begin)};
  return operand;
}

absl::Status Operand::Upload(engine::Device& device) const {
  if (mirror_ == memory_) return absl::OkStatus();
  return device.Write(memory_.get(), std::span(mirror_.get(), bytes_));
}

absl::Status Operand::Download(engine::Device& device, engine::Context& context) const {
  if (mirror_ == memory_) return absl::OkStatus();
  const Call call = {std::string(engine::kDownloadOp),
                     {Input{{kUInt8, {bytes_}}, {1}}},
                     {},
                     {engine::TensorDesc::RowMajor(kUInt8, {bytes_})}};
  BRAID_ASSIGN_OR_RETURN(const Preparation copy, Prepare(device, call));
  const engine::Region from[] = {{memory_.get(), memory_.get(), memory_.get() + bytes_}};
  const engine::Region to[] = {{mirror_.get(), mirror_.get(), mirror_.get() + bytes_}};
  const engine::LaunchArgs args = {.inputs = from, .outputs = to};
  absl::Status status = context.Launch(*copy.kernel, args);
  engine::Context* const contexts[] = {&context};
  status.Update(device.Synchronize(contexts));
  return status;
}

void Operand::Write(std::span<const std::byte> bytes) const {
  std::ranges::copy(bytes, InMirror(region_.data));
}

void Operand::Write(const Array& array) const {
  const Real* value = array.values.data();
  for (int64_t offset : ElementOffsets(desc_))
    Encode(desc_.dtype, *value++, InMirror(region_.data) + offset);
}

Array Operand::Read() const {
  Array array{desc_.dtype, desc_.shape};
  array.values.reserve(desc_.size());
  for (int64_t offset : ElementOffsets(desc_)) {
    array.values.push_back(Decode(desc_.dtype, InMirror(region_.data) + offset));
  }
  return array;
}

std::vector<std::byte> Operand::Snapshot() const { return {mirror_.get(), mirror_.get() + bytes_}; }

bool Operand::PoisonIsIntact() const {
  const auto poisoned = [](const std::byte* begin, const std::byte* end) {
    return std::all_of(begin, end, [](std::byte b) { return b == kPoison; });
  };
  if (region_.end - region_.begin == desc_.bytes()) {
    return poisoned(mirror_.get(), InMirror(region_.begin)) &&
           poisoned(InMirror(region_.end), mirror_.get() + bytes_);
  }
  std::vector<std::byte> bytes = Snapshot();
  std::byte* data = bytes.data() + (region_.data - memory_.get());
  for (int64_t offset : ElementOffsets(desc_)) {
    std::fill_n(data + offset, DTypeSize(desc_.dtype), kPoison);
  }
  return poisoned(bytes.data(), bytes.data() + bytes.size());
}

}  // namespace braid::conformance
