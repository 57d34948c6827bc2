#ifndef BRAID_ENGINE_ONNX_OUTLINE_H_
#define BRAID_ENGINE_ONNX_OUTLINE_H_

#include <cstddef>
#include <memory>
#include <string_view>

#include "engine/core/status.h"
#include "engine/onnx/file.h"

namespace braid::engine::importer {

// A copy of a serialized message, with holes for the raw data that the importer reads straight into
// tensors. The holes take no memory. A mapping of the file would do the same, but it raises SIGBUS
// once the file is truncated.
class Outline {
 public:
  enum Message { kModel, kGraph, kTensor };

  // What is malformed is left for the parser to find.
  static absl::StatusOr<Outline> Read(const File& file, Message message);

  // As long as the file, with each byte at its offset.
  std::string_view bytes() const { return {memory_.get(), memory_.get_deleter().size}; }

 private:
  struct Unmap {
    void operator()(char* memory) const;

    size_t size;
  };

  Outline(char* memory, size_t size) : memory_(memory, {size}) {}

  std::unique_ptr<char, Unmap> memory_;
};

}  // namespace braid::engine::importer

#endif  // BRAID_ENGINE_ONNX_OUTLINE_H_
