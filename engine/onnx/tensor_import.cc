#include "engine/onnx/tensor_import.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "engine/core/deferred.h"
#include "engine/core/host_tensor.h"
#include "engine/core/packed_bits.h"
#include "engine/core/shape.h"
#include "engine/onnx/wire.h"
#include "onnx/onnx_pb.h"

namespace braid::engine::importer {
namespace {

using onnx::TensorProto;

static_assert(std::endian::native == std::endian::little, "raw data is copied as it lies");

// Smaller weights are not worth a second visit to the file.
constexpr int64_t kMinDeferredBytes = int64_t{64} << 10;
// Deferred weights keep their file open, and some models have a file for each.
constexpr int kMaxDeferredFiles = 8;

// A tensor's type and shape, known to describe a tensor that could exist.
struct Header {
  DType dtype = kFloat32;
  Shape shape;
  int64_t bytes = 0;

  absl::StatusOr<Tensor> Allocate() const { return AllocateTensor(dtype, shape); }

  absl::Status Mismatch(int64_t needed, std::string_view unit, int64_t found) const {
    return Invalid(DTypeName(dtype), " ", ShapeToString(shape), " needs ", needed, " ", unit,
                   ", but the data has ", found);
  }
};

absl::StatusOr<Header> ImportHeader(const TensorProto& proto) {
  if (proto.has_segment()) return Unsupported("tensors stored in segments are not supported");
  Header header;
  BRAID_ASSIGN_OR_RETURN(header.dtype, ImportDType(proto.data_type()));
  header.shape.assign(proto.dims().begin(), proto.dims().end());
  BRAID_ASSIGN_OR_RETURN(header.bytes, CheckedBytes(header.dtype, header.shape));
  return header;
}

template <class Element, class Field>
absl::StatusOr<Tensor> FromField(const Header& header, const Field& field) {
  const int64_t count = ElementCount(header.shape);
  if (field.size() != count) return header.Mismatch(count, "elements", field.size());
  BRAID_ASSIGN_OR_RETURN(Tensor tensor, header.Allocate());
  std::ranges::transform(field, static_cast<Element*>(tensor.data()),
                         [](auto value) { return static_cast<Element>(value); });
  return tensor;
}

absl::StatusOr<Tensor> FromTypedField(const Header& header, const TensorProto& proto) {
  switch (header.dtype) {
    case kFloat32:
      return FromField<float>(header, proto.float_data());
    case kFloat64:
      return FromField<double>(header, proto.double_data());
    case kInt64:
      return FromField<int64_t>(header, proto.int64_data());
    case kUInt64:
      return FromField<uint64_t>(header, proto.uint64_data());
    case kUInt32:
      return FromField<uint32_t>(header, proto.uint64_data());
    case kInt32:
      return FromField<int32_t>(header, proto.int32_data());
    case kInt16:
    case kUInt16:
    case kFloat16:  // The 16-bit floats are stored as their bit patterns.
    case kBFloat16:
      return FromField<uint16_t>(header, proto.int32_data());
    case kInt8:
    case kUInt8:
    case kFloat8E4M3FN:
    case kFloat8E4M3FNUZ:
    case kFloat8E5M2:
    case kFloat8E5M2FNUZ:
    case kFloat8E8M0:
      return FromField<uint8_t>(header, proto.int32_data());
    case kBool:
      return FromField<bool>(header, proto.int32_data());
    default:
      return absl::InternalError("an element type has no typed field");
  }
}

// `read` fills a tensor from `available` bytes of raw data.
template <class Read>
absl::StatusOr<Tensor> FromBytes(const Header& header, int64_t available, Read read) {
  if (available != header.bytes) return header.Mismatch(header.bytes, "bytes", available);
  BRAID_ASSIGN_OR_RETURN(Tensor tensor, header.Allocate());
  BRAID_RETURN_IF_ERROR(read(tensor.data()));
  if (header.dtype == kBool) {
    // Any other byte would be undefined behaviour once it is read as a bool.
    for (uint8_t& byte : std::span(static_cast<uint8_t*>(tensor.data()), header.bytes)) {
      byte = byte != 0 ? 1 : 0;
    }
  }
  return tensor;
}

absl::StatusOr<Tensor> FromExternalFile(const Header& header, const File& file, int64_t offset,
                                        int64_t length, bool may_defer) {
  if (may_defer && length == header.bytes && length >= kMinDeferredBytes && header.dtype != kBool &&
      file.IsSettled()) {
    BRAID_ASSIGN_OR_RETURN(Fill fill, file.ReadLater(offset, length));
    return DeferTensor(header.dtype, header.shape, std::move(fill));
  }
  return FromBytes(header, length, [&](void* target) { return file.Read(offset, length, target); });
}

std::optional<std::string> ExternalEntry(const TensorProto& proto, std::string_view key) {
  for (const auto& entry : proto.external_data()) {
    if (entry.key() == key) return entry.value();
  }
  return std::nullopt;
}

absl::StatusOr<int64_t> ExternalNumber(const TensorProto& proto, std::string_view key,
                                       int64_t fallback) {
  const std::optional<std::string> text = ExternalEntry(proto, key);
  if (!text) return fallback;
  int64_t number = 0;
  if (!absl::SimpleAtoi(*text, &number) || number < 0) {
    return Invalid(key, " \"", *text, "\" is not a number of bytes");
  }
  return number;
}

absl::StatusOr<Tensor> FromExternalFile(const Header& header, const TensorProto& proto,
                                        const std::string& location, ExternalData& external,
                                        bool may_defer) {
  BRAID_ASSIGN_OR_RETURN(const int64_t offset, ExternalNumber(proto, "offset", 0));
  BRAID_ASSIGN_OR_RETURN(const int64_t length, ExternalNumber(proto, "length", header.bytes));
  BRAID_ASSIGN_OR_RETURN(const File* file, external.Open(location));
  if (offset > file->size() || length > file->size() - offset) {
    return Invalid(length, " bytes at offset ", offset, " run past the end of the file, which has ",
                   file->size());
  }
  BRAID_RETURN_IF_ERROR(external.Claim(length));
  absl::StatusOr<Tensor> tensor = FromExternalFile(
      header, *file, offset, length, may_defer && external.opened() <= kMaxDeferredFiles);
  BRAID_RETURN_IF_ERROR(file->CheckUnchanged());
  return tensor;
}

absl::StatusOr<Tensor> ImportElements(const Header& header, const TensorProto& proto,
                                      std::span<const std::string_view> skipped, Source& source,
                                      bool may_defer) {
  if (proto.data_location() == TensorProto::EXTERNAL) {
    const std::string location = ExternalEntry(proto, "location").value_or("");
    absl::StatusOr<Tensor> tensor =
        FromExternalFile(header, proto, location, source.external, may_defer);
    if (tensor.ok()) return tensor;
    return Annotate(absl::StrCat("external data \"", location, "\""), tensor.status());
  }
  // Some writers leave an empty raw_data beside a typed field.
  if (!skipped.empty() && !skipped.back().empty()) {
    const std::string_view raw = skipped.back();
    if (source.file != nullptr) {
      // The outline has a hole here, so that the weights are not resident twice.
      return FromExternalFile(header, *source.file, raw.data() - source.bytes.data(),
                              std::ssize(raw), may_defer);
    }
    return FromBytes(header, std::ssize(raw), [&](void* target) {
      std::ranges::copy(raw, static_cast<char*>(target));
      return absl::OkStatus();
    });
  }
  if (!proto.raw_data().empty()) {
    return FromBytes(header, std::ssize(proto.raw_data()), [&](void* target) {
      std::ranges::copy(proto.raw_data(), static_cast<char*>(target));
      return absl::OkStatus();
    });
  }
  return FromTypedField(header, proto);
}

// `skipped` holds the raw data, if that was left out of the proto.
absl::StatusOr<Tensor> Import(const TensorProto& proto, std::span<const std::string_view> skipped,
                              Source& source, bool may_defer = false) {
  BRAID_ASSIGN_OR_RETURN(const Header header, ImportHeader(proto));
  if (!IsSubByte(header.dtype)) return ImportElements(header, proto, skipped, source, may_defer);
  if (DTypeBits(header.dtype) == 6 && !proto.int32_data().empty()) {
    const auto overflows = [](int32_t code) { return code < 0 || code > 63; };
    if (std::ranges::any_of(proto.int32_data(), overflows)) {
      return Invalid("an element of ", DTypeName(header.dtype), " has more than 6 bits");
    }
    return FromField<uint8_t>(header, proto.int32_data());
  }
  // The rest are packed wherever they lie, so they are stored as a list of bytes is.
  const int64_t bytes = PackedBytes(header.dtype, header.bytes);
  const absl::StatusOr<Tensor> packed =
      ImportElements({kUInt8, {bytes}, bytes}, proto, skipped, source, may_defer);
  if (!packed.ok()) {
    return Annotate(
        absl::StrCat("packed ", DTypeName(header.dtype), " ", ShapeToString(header.shape)),
        packed.status());
  }
  const auto unpack = [header, stored = *packed](std::byte* target) -> absl::Status {
    BRAID_ASSIGN_OR_RETURN(const auto held, HoldElements(stored));
    UnpackSubBytes(header.dtype, held.get(), std::span(target, header.bytes));
    return absl::OkStatus();
  };
  if (may_defer && bytes >= kMinDeferredBytes)
    return DeferTensor(header.dtype, header.shape, unpack);
  BRAID_ASSIGN_OR_RETURN(Tensor tensor, header.Allocate());
  BRAID_RETURN_IF_ERROR(unpack(static_cast<std::byte*>(tensor.data())));
  return tensor;
}

}  // namespace

absl::StatusOr<DType> ImportDType(int number) {
  if (const std::optional<DType> dtype = DTypeFromNumber(number)) return *dtype;
  if (number == TensorProto::UNDEFINED) return Invalid("the element type is missing");
  if (!TensorProto::DataType_IsValid(number)) return Invalid(number, " is not an element type");
  if (number == TensorProto::STRING) return Unsupported("strings are not supported yet");
  return Unsupported("element type ", absl::AsciiStrToLower(TensorProto::DataType_Name(number)),
                     " is not supported: Braid has no complex numbers");
}

absl::StatusOr<Tensor> ImportTensor(const TensorProto& proto, Source& source) {
  return Import(proto, {}, source);
}

absl::StatusOr<NamedTensor> ImportInitializer(std::string_view serialized, Source& source) {
  TensorProto proto;
  std::vector<std::string_view> raw;
  if (!MergeExcept(serialized, TensorProto::kRawDataFieldNumber, proto, raw)) {
    return source.NotA("an ONNX model");
  }
  absl::StatusOr<Tensor> tensor = Import(proto, raw, source, /*may_defer=*/true);
  if (!tensor.ok()) {
    return Annotate(absl::StrCat("initializer \"", proto.name(), "\""), tensor.status());
  }
  return NamedTensor{proto.name(), *std::move(tensor)};
}

absl::StatusOr<Tensor> ImportTensorFile(Source& source) {
  TensorProto proto;
  std::vector<std::string_view> raw;
  if (!MergeExcept(source.bytes, TensorProto::kRawDataFieldNumber, proto, raw) ||
      !proto.has_data_type()) {
    return source.NotA("an ONNX tensor");
  }
  return Import(proto, raw, source);
}

}  // namespace braid::engine::importer
