#include "kernels/cpu/quantized/library_sums.h"

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "engine/core/deferred.h"

namespace braid::cpu {
namespace {

using portable::CeilDiv;

// The sums of a call stay in the second-level cache.
constexpr int64_t kMostPanels = 4;
// One tile of AMX has so many rows. Shapes that differ by fewer share their generated code.
constexpr int64_t kAmxRows = 16;
// A guess: from here on, AMX repays the call and the pass over the sums.
constexpr int64_t kFewestLibraryRows = 32;

// Without VNNI, oneDNN adds two products in 16 bits, which hold 255 * 128.
absl::StatusOr<bool> CannotSaturate(const Tensor& b) {
  if (onednn::HasVnni()) return true;
  BRAID_ASSIGN_OR_RETURN(const auto held, engine::HoldElements(b));
  const int middle = b.dtype() == kUInt8 ? 128 : 0;
  return std::all_of(held.get(), held.get() + b.size(), [=](std::byte byte) {
    const auto weight = static_cast<int8_t>(std::to_integer<int>(byte) ^ middle);
    return weight >= -64 && weight <= 64;
  });
}

}  // namespace

absl::StatusOr<bool> LibrarySums::IsChosen(engine::PrepareContext& context,
                                           const IntegerMatrices& matrices, int64_t rows) {
  if (!IntegerPanels::CanSuitLibrary(matrices)) return false;
  const bool pays = onednn::HasAmx() && rows >= kFewestLibraryRows;
  if (context.Choose({.name = "library", .preferred = pays ? 1 : 0}) == 0) return false;
  return CannotSaturate(context.constant(1));
}

absl::StatusOr<std::optional<LibrarySums>> LibrarySums::Create(const IntegerPanels& panels,
                                                               int64_t band_rows, int64_t stride) {
  const int64_t whole = panels.matrices.columns / panels.width;
  const int64_t count = CeilDiv(whole, CeilDiv(whole, kMostPanels));
  const int64_t rows = RowsFor(band_rows);
  const int64_t columns = count * panels.width;
  BRAID_ASSIGN_OR_RETURN(const onednn::Layout a,
                         onednn::StridedLayout({kUInt8, {rows, panels.depth}, {stride, 1}}));
  BRAID_ASSIGN_OR_RETURN(
      const onednn::Layout b,
      onednn::TaggedLayout(kInt8, engine::Shape{panels.depth, columns},
                           panels.width == 64 ? dnnl_BA16a64b4a : dnnl_BA16a16b4a));
  BRAID_ASSIGN_OR_RETURN(
      const onednn::Layout sums,
      onednn::StridedLayout(engine::TensorDesc::RowMajor(kInt32, {rows, columns})));
  const auto describe = [&](auto* descriptor, auto engine, auto attributes) {
    return dnnl_matmul_primitive_desc_create(descriptor, engine, a.get(), b.get(), nullptr,
                                             sums.get(), attributes);
  };
  // Each thread makes calls of its own.
  absl::StatusOr<onednn::Primitive> multiply = onednn::Primitive::Create(1, describe);
  if (absl::IsUnimplemented(multiply.status())) return std::nullopt;
  BRAID_RETURN_IF_ERROR(multiply.status());
  // Braid's own loops beat any other code that oneDNN might choose on such a processor.
  if (onednn::HasAmx() && !absl::StrContains(multiply->implementation(), "amx"))
    return std::nullopt;
  return LibrarySums(*std::move(multiply), count, rows * columns);
}

int64_t LibrarySums::RowsFor(int64_t band_rows) { return portable::RoundUp(band_rows, kAmxRows); }

LibrarySums::LibrarySums(onednn::Primitive multiply, int64_t panels, int64_t sums)
    : multiply_(std::move(multiply)),
      panels_(panels),
      sums_bytes_(portable::RoundUp(sums * int64_t{sizeof(int32_t)}, engine::kScratchAlignment)) {}

int64_t LibrarySums::scratch_bytes() const {
  return sums_bytes_ +
         portable::RoundUp(multiply_.bytes(DNNL_ARG_SCRATCHPAD), engine::kScratchAlignment);
}

absl::Status LibrarySums::Multiply(const uint8_t* band, const std::byte* panels,
                                   uint8_t* scratch) const {
  return multiply_.Execute(nullptr, {{DNNL_ARG_SRC, band},
                                     {DNNL_ARG_WEIGHTS, panels},
                                     {DNNL_ARG_DST, scratch},
                                     {DNNL_ARG_SCRATCHPAD, scratch + sums_bytes_}});
}

}  // namespace braid::cpu
