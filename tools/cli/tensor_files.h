// Tensors in files of their own, in folders and in NumPy's .npz archives. Every error here begins
// with the path.

#ifndef BRAID_TOOLS_CLI_TENSOR_FILES_H_
#define BRAID_TOOLS_CLI_TENSOR_FILES_H_

#include <map>
#include <string>
#include <vector>

#include "braid/braid.h"

namespace braid::cli {

struct TensorFile {
  std::string path;
  std::string member = {};  // If the path names an archive.

  std::string Label() const { return member.empty() ? path : path + ":" + member; }
};

using TensorFiles = std::map<std::string, TensorFile, std::less<>>;

// The arrays of a folder of .npy files or of an .npz, by name. A folder's subfolders are searched
// only for those of `names` that have a slash.
StatusOr<TensorFiles> ListTensors(const std::string& path, const std::vector<std::string>& names);

// An ONNX tensor if the path ends in .pb, and otherwise .npy.
StatusOr<Tensor> LoadTensor(const TensorFile& file);

}  // namespace braid::cli

#endif  // BRAID_TOOLS_CLI_TENSOR_FILES_H_
