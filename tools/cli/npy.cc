#include "tools/cli/npy.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "tools/cli/elements.h"
#include "tools/cli/errors.h"
#include "tools/cli/files.h"
#include "tools/cli/text.h"

namespace braid::cli {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

struct TypeCode {
  std::string_view code;
  DType dtype;
};

constexpr TypeCode kTypeCodes[] = {
    {"f2", kFloat16}, {"f4", kFloat32}, {"f8", kFloat64}, {"b1", kBool},
    {"i1", kInt8},    {"i2", kInt16},   {"i4", kInt32},   {"i8", kInt64},
    {"u1", kUInt8},   {"u2", kUInt16},  {"u4", kUInt32},  {"u8", kUInt64},
};

struct Header {
  DType dtype = kFloat32;
  bool big_endian = false;
  bool column_major = false;
  std::vector<int64_t> shape;
};

Status Damaged() { return Invalid("the .npy header is truncated or damaged"); }

// Removes all that comes before the elements, and returns the Python dictionary in it.
StatusOr<std::string_view> TakeDictionary(std::string_view& bytes) {
  if (bytes.starts_with("PK")) {
    return Invalid(
        "this is an .npz or other zip archive: save one array with numpy.save, or "
        "pass the archive to --inputs");
  }
  if (bytes.starts_with("version https://git-lfs")) {
    return Invalid("this is a Git LFS pointer: run `git lfs pull` to fetch the real file");
  }
  if (!absl::ConsumePrefix(&bytes, kMagic)) {
    return Invalid("this is not a .npy file: save the array with numpy.save");
  }
  if (bytes.size() < 2) return Damaged();
  const int version = static_cast<unsigned char>(bytes[0]);
  if (version < 1 || version > 3) return Invalid(".npy version ", version, " is not supported");
  const size_t start = version == 1 ? 4 : 6;
  if (bytes.size() < start) return Damaged();
  size_t length = 0;
  for (size_t i = start; i-- > 2;) length = length << 8 | static_cast<unsigned char>(bytes[i]);
  if (length > bytes.size() - start) return Damaged();
  const std::string_view dictionary = bytes.substr(start, length);
  bytes.remove_prefix(start + length);
  return dictionary;
}

// The dictionary from the key's value on, or nothing if it lacks the key.
std::string_view After(std::string_view dictionary, std::string_view key) {
  for (std::string_view quote : {"'", "\""}) {
    const size_t found = dictionary.find(absl::StrCat(quote, key, quote));
    if (found == std::string_view::npos) continue;
    std::string_view rest =
        absl::StripLeadingAsciiWhitespace(dictionary.substr(found + key.size() + 2));
    if (absl::ConsumePrefix(&rest, ":")) return absl::StripLeadingAsciiWhitespace(rest);
  }
  return {};
}

std::optional<std::string_view> Between(std::string_view text, char open, char close) {
  const size_t end = text.find(close, 1);
  if (!text.starts_with(open) || end == std::string_view::npos) return std::nullopt;
  return text.substr(1, end - 1);
}

StatusOr<Header> ParseHeader(std::string_view dictionary) {
  const std::string_view type = After(dictionary, "descr");
  if (type.starts_with('[')) return Invalid("structured arrays are not supported");
  std::optional<std::string_view> code = Between(type, '\'', '\'');
  if (!code) code = Between(type, '"', '"');
  const std::string_view order = After(dictionary, "fortran_order");
  const std::optional<std::string_view> extents = Between(After(dictionary, "shape"), '(', ')');
  Header header{.column_major = order.starts_with("True")};
  if (!code || !extents || !(header.column_major || order.starts_with("False"))) return Damaged();

  header.big_endian = code->starts_with('>');
  const std::string_view bare = code->substr(code->find_first_of("<>|=") == 0 ? 1 : 0);
  const auto* known = std::ranges::find(kTypeCodes, bare, &TypeCode::code);
  if (known == std::end(kTypeCodes)) {
    return Invalid("NumPy type \"", *code, "\" is not supported: save bools, integers or floats");
  }
  header.dtype = known->dtype;
  for (std::string_view extent : absl::StrSplit(*extents, ',', absl::SkipWhitespace())) {
    if (!absl::SimpleAtoi(extent, &header.shape.emplace_back())) return Damaged();
  }
  return header;
}

void CopyColumnMajor(std::string_view source, const Tensor& tensor) {
  const std::span<const int64_t> shape = tensor.shape();
  const std::span<const int64_t> strides = tensor.strides();
  const int size = DTypeSize(tensor.dtype());
  for (int64_t index = 0; index < tensor.size(); ++index) {
    int64_t offset = 0;
    int64_t rest = index;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      offset += rest % shape[axis] * strides[axis];
      rest /= shape[axis];
    }
    source.copy(static_cast<char*>(tensor.data()) + offset * size, size, index * size);
  }
}

}  // namespace

StatusOr<Tensor> ParseNpy(std::string_view bytes) {
  BRAID_ASSIGN_OR_RETURN(const std::string_view dictionary, TakeDictionary(bytes));
  BRAID_ASSIGN_OR_RETURN(const Header header, ParseHeader(dictionary));
  // A view measures the shape before anything is allocated for it.
  BRAID_ASSIGN_OR_RETURN(const Tensor view,
                         Tensor::Borrow(header.dtype, header.shape, bytes.data()));
  if (view.bytes() != std::ssize(bytes)) {
    return Invalid(TypeText(view), " needs ", view.bytes(), " bytes, but the file has ",
                   bytes.size(), " after its header");
  }
  BRAID_ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(header.dtype, header.shape));
  const std::span<char> target(static_cast<char*>(tensor.data()), bytes.size());
  if (header.column_major) {
    CopyColumnMajor(bytes, tensor);
  } else {
    std::ranges::copy(bytes, target.begin());
  }
  if (header.big_endian) {
    const size_t size = DTypeSize(header.dtype);
    for (size_t i = 0; i < target.size(); i += size) std::ranges::reverse(target.subspan(i, size));
  }
  if (header.dtype == kBool) {
    for (char& byte : target) byte = byte != 0 ? 1 : 0;
  }
  return tensor;
}

Status SaveNpy(const std::string& path, const Tensor& tensor) {
  const std::span<const int64_t> shape = tensor.shape();
  const auto* type = std::ranges::find(kTypeCodes, tensor.dtype(), &TypeCode::dtype);
  if (type == std::end(kTypeCodes)) {
    const bool is_unsigned = tensor.dtype() == kUInt4 || tensor.dtype() == kUInt2;
    const DType holder = IsFloat(tensor.dtype()) ? kFloat32 : is_unsigned ? kUInt8 : kInt8;
    BRAID_ASSIGN_OR_RETURN(const Tensor wide, Convert(tensor, holder));
    return SaveNpy(path, wide);
  }
  std::string dictionary =
      absl::StrCat("{'descr': '", DTypeSize(tensor.dtype()) == 1 ? "|" : "<", type->code,
                   "', 'fortran_order': False, 'shape': (", absl::StrJoin(shape, ", "),
                   shape.size() == 1 ? "," : "", "), }");
  // Spaces and a newline bring the elements to a multiple of 64 bytes.
  dictionary.append(63 - (kMagic.size() + 4 + dictionary.size()) % 64, ' ');
  dictionary += '\n';
  const char version_and_length[] = {1, 0, static_cast<char>(dictionary.size() & 0xff),
                                     static_cast<char>(dictionary.size() >> 8)};
  return WriteFile(path, {kMagic, std::string_view(version_and_length, 4), dictionary,
                          std::string_view(static_cast<char*>(tensor.data()), tensor.bytes())});
}

}  // namespace braid::cli
