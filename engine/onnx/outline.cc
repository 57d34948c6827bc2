#include "engine/onnx/outline.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <optional>

#include "engine/onnx/wire.h"
#include "onnx/onnx_pb.h"

namespace braid::engine::importer {
namespace {

// By Outline::Message, the field that leads to the raw data.
constexpr uint64_t kWayToRawData[] = {onnx::ModelProto::kGraphFieldNumber,
                                      onnx::GraphProto::kInitializerFieldNumber,
                                      onnx::TensorProto::kRawDataFieldNumber};
// A tag and a length or a number, which are varints.
constexpr int64_t kFieldHeaderBytes = 20;
constexpr int64_t kReadAheadBytes = 4096;

// Goes through the file once, from the front.
class OutlineReader {
 public:
  OutlineReader(const File& file, char* memory) : file_(file), memory_(memory) {}

  absl::Status Visit(std::string_view message, int level) {
    while (!message.empty()) {
      BRAID_RETURN_IF_ERROR(ReadUpTo(Offset(message) + kFieldHeaderBytes));
      const std::optional<WireField> field = TakeField(message);
      if (!field) break;
      if (!field->payload || field->number != kWayToRawData[level]) {
        BRAID_RETURN_IF_ERROR(ReadUpTo(Offset(message)));
      } else if (level == Outline::kTensor) {
        done_ = std::max(done_, Offset(message));
      } else {
        BRAID_RETURN_IF_ERROR(Visit(*field->payload, level + 1));
        done_ = std::max(done_, Offset(message));
      }
    }
    return absl::OkStatus();
  }

 private:
  int64_t Offset(std::string_view rest) const { return rest.data() - memory_; }

  absl::Status ReadUpTo(int64_t end) {
    if (end <= done_) return absl::OkStatus();
    const int64_t begin = done_;
    done_ = std::min(end + kReadAheadBytes, file_.size());
    return file_.Read(begin, done_ - begin, memory_ + begin);
  }

  const File& file_;
  char* const memory_;
  int64_t done_ = 0;  // The bytes before it are read, or are a hole.
};

}  // namespace

void Outline::Unmap::operator()(char* memory) const { munmap(memory, size); }

absl::StatusOr<Outline> Outline::Read(const File& file, Message message) {
  if (file.size() == 0) return Outline(nullptr, 0);
  void* memory = mmap(nullptr, file.size(), PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) return absl::ResourceExhaustedError("out of host memory while loading");
  Outline outline(static_cast<char*>(memory), file.size());
  // Huge pages would fill the holes.
  madvise(memory, file.size(), MADV_NOHUGEPAGE);
  BRAID_RETURN_IF_ERROR(OutlineReader(file, outline.memory_.get()).Visit(outline.bytes(), message));
  return outline;
}

}  // namespace braid::engine::importer
