// Models written as text, scratch files, and matchers for what the importer makes of them.

#ifndef BRAID_TESTS_ONNX_FIXTURES_H_
#define BRAID_TESTS_ONNX_FIXTURES_H_

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "braid/braid.h"
#include "gtest/gtest.h"

namespace braid::fixtures {

// A serialized model, from a graph in ONNX's text syntax without its name:
// "(float[batch, 2] x) => (y) <float[2] w = {1, 2}> { y = Add(x, w) }".
std::string ModelBytes(std::string_view graph, int opset = 21);

// A serialized TensorProto, from text such as "float[2] {1, 2}".
std::string TensorBytes(std::string_view tensor);

// An empty folder that belongs to the running test.
std::filesystem::path NewFolder();

// Makes the folders above the file too. Returns the path.
std::string Put(const std::filesystem::path& path, std::string_view contents);
std::string Contents(const std::filesystem::path& path);

testing::AssertionResult Fails(const Status& status, StatusCode code, std::string_view part);

template <class T>
testing::AssertionResult Fails(const StatusOr<T>& result, StatusCode code, std::string_view part) {
  return Fails(result.status(), code, part);
}

template <class T>
testing::AssertionResult IsInvalid(const T& result, std::string_view part) {
  return Fails(result, StatusCode::kInvalidArgument, part);
}

template <class T>
testing::AssertionResult IsUnsupported(const T& result, std::string_view part) {
  return Fails(result, StatusCode::kUnimplemented, part);
}

template <class T>
std::vector<T> Elements(const Tensor& tensor) {
  return {tensor.values<T>().begin(), tensor.values<T>().end()};
}

inline std::vector<int64_t> Extents(const Tensor& tensor) {
  return {tensor.shape().begin(), tensor.shape().end()};
}

}  // namespace braid::fixtures

#endif  // BRAID_TESTS_ONNX_FIXTURES_H_
