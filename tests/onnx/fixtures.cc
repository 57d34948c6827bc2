#include "tests/onnx/fixtures.h"

#include <cstdlib>
#include <fstream>
#include <iterator>

#include "onnx/defs/parser.h"

namespace braid::fixtures {
namespace {

template <class Proto>
std::string Serialize(const std::string& text) {
  Proto proto;
  const auto status = onnx::OnnxParser::Parse(proto, text.c_str());
  EXPECT_TRUE(status.IsOK()) << status.ErrorMessage();
  return proto.SerializeAsString();
}

}  // namespace

std::string ModelBytes(std::string_view graph, int opset) {
  return Serialize<onnx::ModelProto>("<ir_version: 10, opset_import: [\"\" : " +
                                     std::to_string(opset) + "]> test " + std::string(graph));
}

std::string TensorBytes(std::string_view tensor) {
  return Serialize<onnx::TensorProto>(std::string(tensor));
}

std::filesystem::path NewFolder() {
  std::string path = testing::TempDir() + "braid_XXXXXX";
  EXPECT_NE(mkdtemp(path.data()), nullptr) << path;
  return path;
}

std::string Put(const std::filesystem::path& path, std::string_view contents) {
  create_directories(path.parent_path());
  EXPECT_TRUE(std::ofstream(path, std::ios::binary) << contents << std::flush) << path;
  return path;
}

std::string Contents(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  EXPECT_TRUE(file.is_open()) << path;
  return {std::istreambuf_iterator<char>(file), {}};
}

testing::AssertionResult Fails(const Status& status, StatusCode code, std::string_view part) {
  if (status.code() == code && status.message().find(part) != std::string::npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure()
         << "code " << static_cast<int>(status.code()) << ": " << status;
}

}  // namespace braid::fixtures
