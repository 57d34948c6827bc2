#ifndef BRAID_ENGINE_ONNX_TENSOR_IMPORT_H_
#define BRAID_ENGINE_ONNX_TENSOR_IMPORT_H_

#include <string>
#include <string_view>

#include "braid/tensor.h"
#include "engine/core/status.h"
#include "engine/onnx/source.h"

namespace onnx {
class TensorProto;
}  // namespace onnx

namespace braid::engine::importer {

absl::StatusOr<DType> ImportDType(int number);

absl::StatusOr<Tensor> ImportTensor(const onnx::TensorProto& proto, Source& source);

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

// `serialized` is a TensorProto inside the source's bytes. A large one in a file may be deferred.
absl::StatusOr<NamedTensor> ImportInitializer(std::string_view serialized, Source& source);

// For a source that is one TensorProto.
absl::StatusOr<Tensor> ImportTensorFile(Source& source);

}  // namespace braid::engine::importer

#endif  // BRAID_ENGINE_ONNX_TENSOR_IMPORT_H_
