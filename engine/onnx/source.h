#ifndef BRAID_ENGINE_ONNX_SOURCE_H_
#define BRAID_ENGINE_ONNX_SOURCE_H_

#include <string_view>

#include "engine/core/status.h"
#include "engine/onnx/external_data.h"
#include "engine/onnx/file.h"

namespace braid::engine::importer {

// A serialized model or tensor, and the way to its elements.
struct Source {
  std::string_view bytes;
  const File* file = nullptr;  // What `bytes` is the outline of, if anything.
  ExternalData external;

  // The error for bytes that are not `expected`, such as "an ONNX model". It says what they are
  // instead, where it can tell.
  absl::Status NotA(std::string_view expected) const;
};

}  // namespace braid::engine::importer

#endif  // BRAID_ENGINE_ONNX_SOURCE_H_
