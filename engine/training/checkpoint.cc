#include "engine/training/checkpoint.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <optional>
#include <utility>
#include <vector>

#include "absl/crc/crc32c.h"
#include "engine/core/dtype.h"
#include "engine/core/host_tensor.h"
#include "engine/core/whole_file.h"

namespace braid::engine {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "BRAIDCKP";
constexpr int64_t kVersion = 1;
// The magic, the version and the size before the contents, and the checksum after them.
constexpr int64_t kFrameBytes = 32;

template <class T>
void Put(std::string& out, T number) {
  static_assert(sizeof(T) == 8);
  out.append(reinterpret_cast<const char*>(&number), sizeof(number));
}

void PutText(std::string& out, std::string_view text) {
  Put(out, std::ssize(text));
  out += text;
}

// Past the end it gives zeros, and notes that.
class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  std::string_view Bytes(int64_t count) {
    overran_ |= count < 0 || count > std::ssize(rest_);
    if (overran_) return {};
    return std::exchange(rest_, rest_.substr(count)).substr(0, count);
  }

  template <class T = int64_t>
  T Number() {
    T number = 0;
    std::ranges::copy(Bytes(sizeof(T)), reinterpret_cast<char*>(&number));
    return number;
  }

  std::string_view Text() { return Bytes(Number()); }
  bool overran() const { return overran_; }
  bool done() const { return !overran_ && rest_.empty(); }

 private:
  std::string_view rest_;
  bool overran_ = false;
};

absl::Status Damaged(std::string_view cause) {
  return Invalid("the checkpoint is damaged: ", cause);
}

absl::StatusOr<Tensor> ReadTensor(Reader& reader) {
  const std::optional<DType> dtype = DTypeFromNumber(reader.Number());
  const int64_t rank = reader.Number();
  if (!dtype || rank < 0 || rank > kMaxRank) return Damaged("a tensor has no such type or rank");
  Shape shape(rank);
  for (int64_t& extent : shape) extent = reader.Number();
  const std::string_view elements = reader.Bytes(CheckedBytes(*dtype, shape).value_or(-1));
  if (reader.overran()) return Damaged("a tensor is larger than the file");
  BRAID_ASSIGN_OR_RETURN(Tensor tensor, AllocateTensor(*dtype, shape));
  std::ranges::copy(elements, static_cast<char*>(tensor.data()));
  return tensor;
}

}  // namespace

absl::StatusOr<Checkpoint> ParseCheckpoint(std::string_view bytes) {
  if (bytes.empty()) return Invalid("this is empty, not a checkpoint");
  if (!bytes.starts_with(kMagic.substr(0, bytes.size())))
    return Invalid("this is not a checkpoint");
  if (std::ssize(bytes) < kFrameBytes) return Damaged("it is cut short");
  const std::string_view summed = bytes.substr(0, bytes.size() - 8);
  Reader reader(summed.substr(kMagic.size()));
  if (const int64_t version = reader.Number(); version != kVersion) {
    return Unsupported("the checkpoint has version ", version, ", and this release reads version ",
                       kVersion);
  }
  if (const int64_t size = reader.Number(); size != std::ssize(bytes)) {
    return Damaged(absl::StrCat(size > std::ssize(bytes) ? "it is cut short, to " : "it has ",
                                bytes.size(), " bytes of ", size));
  }
  if (Reader(bytes.substr(summed.size())).Number() !=
      static_cast<uint32_t>(absl::ComputeCrc32c(summed))) {
    return Damaged("its checksum does not match");
  }
  Checkpoint checkpoint{std::string(reader.Text()),
                        {reader.Number(), reader.Number(), reader.Number<double>()}};
  const auto& [steps, updates, rate] = checkpoint.progress;
  if (updates < 0 || updates > steps || steps > kMaxTensorBytes || !(rate >= 0) ||
      std::isinf(rate)) {
    return Damaged("its steps or its learning rate cannot be");
  }
  for (int64_t count = reader.Number(); count > 0; --count) {
    const std::string_view name = reader.Text();
    BRAID_ASSIGN_OR_RETURN(Tensor tensor, ReadTensor(reader));
    checkpoint.tensors.Set(name, std::move(tensor));
  }
  if (!reader.done()) return Damaged("its parts do not add up to its size");
  return checkpoint;
}

absl::StatusOr<Checkpoint> ReadCheckpoint(const std::string& path) {
  BRAID_ASSIGN_OR_RETURN(const std::string bytes, ReadWholeFile(path));
  absl::StatusOr<Checkpoint> checkpoint = ParseCheckpoint(bytes);
  if (!checkpoint.ok()) return Annotate(path, checkpoint.status());
  return checkpoint;
}

absl::Status WriteCheckpoint(const std::string& path, const Checkpoint& checkpoint) {
  std::string contents;
  PutText(contents, checkpoint.optimizer);
  Put(contents, checkpoint.progress.steps);
  Put(contents, checkpoint.progress.updates);
  Put(contents, checkpoint.progress.learning_rate);
  Put(contents, checkpoint.tensors.size());
  std::vector<std::string> labels(checkpoint.tensors.size());
  std::vector<std::string_view> parts = {{}, contents};
  auto label = labels.begin();
  for (const auto& [name, tensor] : checkpoint.tensors) {
    PutText(*label, name);
    Put(*label, int64_t{tensor.dtype()});
    Put(*label, tensor.shape().size());
    for (int64_t extent : tensor.shape()) Put(*label, extent);
    parts.emplace_back(*label++);
    parts.emplace_back(static_cast<const char*>(tensor.data()), tensor.bytes());
  }
  int64_t size = kFrameBytes;
  for (std::string_view part : parts) size += std::ssize(part);
  std::string head(kMagic);
  Put(head, kVersion);
  Put(head, size);
  parts[0] = head;
  absl::crc32c_t sum{0};
  for (std::string_view part : parts) sum = absl::ExtendCrc32c(sum, part);
  std::string tail;
  Put(tail, int64_t{static_cast<uint32_t>(sum)});
  parts.emplace_back(tail);
  return WriteWholeFile(path, parts);
}

}  // namespace braid::engine
