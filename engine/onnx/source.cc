#include "engine/onnx/source.h"

#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"

namespace braid::engine::importer {
namespace {

constexpr std::string_view kWebPage = "a web page: download the raw file instead";

constexpr std::pair<std::string_view, std::string_view> kSignatures[] = {
    {kLfsSignature, kLfsPointer},
    {"PK\x03\x04", "a zip archive, such as a PyTorch checkpoint: export the model to ONNX"},
    {"\x1f\x8b", "a gzip archive: unpack it"},
    {"\x89HDF", "an HDF5 file, such as a Keras model: export the model to ONNX"},
    {"\x93NUMPY", "a NumPy array"},
    {"GGUF", "a GGUF file: export the original model to ONNX"},
};

// Empty for bytes of no familiar kind.
std::string_view Recognize(std::string_view bytes) {
  for (const auto& [signature, kind] : kSignatures) {
    if (bytes.starts_with(signature)) return kind;
  }
  if (bytes.size() >= 2 && bytes[0] == '\x80' && bytes[1] >= 2 && bytes[1] <= 5) {
    return "a Python pickle, such as a PyTorch checkpoint: export the model to ONNX";
  }
  // The length of the header as eight bytes, and then JSON.
  if (bytes.size() >= 10 && bytes.substr(5, 5) == std::string_view("\0\0\0{\"", 5)) {
    return "a safetensors file, which holds weights but no graph: export the model to ONNX";
  }
  std::string_view text = bytes.substr(0, 1024);
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  text = absl::StripLeadingAsciiWhitespace(text);
  if (absl::StartsWithIgnoreCase(text, "<!doctype html") ||
      (text.starts_with('<') && absl::StrContainsIgnoreCase(text, "<html"))) {
    return kWebPage;
  }
  return {};
}

}  // namespace

absl::Status Source::NotA(std::string_view expected) const {
  if (bytes.empty()) return Invalid("this is empty, not ", expected);
  if (const std::string_view kind = Recognize(bytes); !kind.empty()) {
    return Invalid("this is not ", expected, " but ", kind);
  }
  // Writers put field 1 first, which is an integer in both a model and a tensor.
  if (bytes.front() == '\x08') {
    return Invalid("this begins like ", expected, ", but is truncated or damaged (", bytes.size(),
                   " bytes)");
  }
  return Invalid("this is not ", expected);
}

}  // namespace braid::engine::importer
