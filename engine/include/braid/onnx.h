#ifndef BRAID_ONNX_H_
#define BRAID_ONNX_H_

#include <string>
#include <string_view>
#include <vector>

#include "braid/graph.h"
#include "braid/operator.h"
#include "braid/status.h"
#include "braid/tensor.h"

namespace braid {

// Loads and checks an ONNX model. External data is read from the folder that `path` names. Its
// nodes may use `operators`.
StatusOr<Graph> LoadOnnx(const std::string& path, const std::vector<Operator>& operators = {});

// The same from memory, which need not outlive the call. A model with external data needs
// `data_folder`.
StatusOr<Graph> ParseOnnx(std::string_view bytes, const std::string& data_folder = "",
                          const std::vector<Operator>& operators = {});

// Writes a graph as an ONNX model, whole or not at all. It must have under 2 GiB, and no control
// flow, communication or assigned state.
Status SaveOnnx(const Graph& graph, const std::string& path);

// Loads a serialized ONNX TensorProto, the `.pb` files of ONNX test data.
StatusOr<Tensor> LoadOnnxTensor(const std::string& path);

}  // namespace braid

#endif  // BRAID_ONNX_H_
