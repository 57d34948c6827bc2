// DequantizePacked. Every format becomes int8 codes and a DequantizeLinear by blocks, so constant
// weights of a matmul can stay integers.

#include <cmath>
#include <optional>
#include <string_view>
#include <vector>

#include "engine/ops/packing.h"
#include "engine/passes/decompose/families.h"
#include "engine/passes/decompose/term.h"

namespace braid::engine {
namespace {

// Each element is code * scale + offset. Every term has a row for each block.
struct GgufFields {
  Term codes;  // The bits of an int8.
  Term scales;
  int64_t run = 0;  // The elements that share a scale. If 0, the whole block does.
  std::optional<Term> offsets = {};
};

Term LowBits(const Term& x, int bits) { return x.Op("BitwiseAnd", {(1 << bits) - 1}); }

Term HighBits(const Term& x, const Operand& dropped) {
  return x.Op("BitShift", {dropped}, {{"direction", "RIGHT"}});
}

Term SignedValue(const Term& bytes) { return bytes.As(kInt8).As(kFloat32); }

template <class T>
Term LookUp(const std::vector<T>& table, const Term& indices) {
  Decomposer& out = indices.decomposer();
  return Term(out, out.Constant(*Tensor::FromValues<T>({std::ssize(table)}, table)), DTypeOf<T>())
      .Gather(indices.As(kInt32));
}

// Twice the 4-bit floats, which makes them integers. Their scales are halved to match.
Term DoubledFloat4(const Term& nibbles) {
  return LookUp<int8_t>({0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}, nibbles);
}

Term NonLinearLevel(const Term& nibbles) {
  return LookUp<int8_t>({-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113},
                        nibbles);
}

// Half of a float8e8m0.
Term MxScale(const Term& bytes) {
  std::vector<float> table(256);
  for (int code = 0; code < 256; ++code) table[code] = std::ldexp(1.0F, code - 128);
  return LookUp(table, bytes);
}

// Half the magnitude of a float8e4m3, with 0 for its positive NaN.
Term NvScale(const Term& bytes) {
  std::vector<float> table(256);
  for (int code = 0; code < 256; ++code) {
    const int exponent = code / 8 % 16;
    const auto fraction = static_cast<float>(code % 8);
    table[code] = exponent > 0 ? std::ldexp(8 + fraction, exponent - 11) : fraction / 1024;
  }
  table[127] = 0;
  return LookUp(table, bytes);
}

// Reads the fields of all blocks at once. Offsets and counts are in bytes, and uint8 wraps around.
class GgufBlocks {
 public:
  GgufBlocks(const Term& bytes, int64_t count, const GgufFormat& format)
      : count_(count), blocks_(bytes.Reshape({count, format.bytes})) {}

  GgufFields Read(std::string_view name) const {
    if (name == "q1_0") return {Planes(2, 16, 1, 1) * 2 - 1, Half(0)};
    if (name == "q2_0") return {Planes(2, 16, 2, 1) - 1, Half(0)};
    if (name == "q4_0") return {Nibbles(2) - 8, Half(0)};
    if (name == "q4_1") return {Nibbles(4), Half(0), 0, Half(2)};
    if (name == "q5_0") return {Nibbles(6) + Planes(2, 4, 1, 1) * 16 - 16, Half(0)};
    if (name == "q5_1") return {Nibbles(8) + Planes(4, 4, 1, 1) * 16, Half(0), 0, Half(2)};
    if (name == "q8_0") return {Bytes(2, 32), Half(0)};
    if (name == "q8_1") return {Bytes(4, 32), Half(0)};
    if (name == "q2_k") {
      const Term pairs = Bytes(0, 16);
      return {Planes(16, 64, 2, 32), Half(80) * SignedValue(LowBits(pairs, 4)), 16,
              Half(82).Op("Neg") * SignedValue(HighBits(pairs, 4))};
    }
    if (name == "q3_k") {
      return {Planes(32, 64, 2, 32) + Planes(0, 32, 1, 32) * 4 - 4,
              Half(108) * SignedValue(Planes(96, 8, 4, 8) + Planes(104, 4, 2, 4) * 16 - 32), 16};
    }
    if (name == "q4_k") return WithSixBitScales(Planes(16, 128, 4, 32));
    if (name == "q5_k") {
      return WithSixBitScales(Planes(48, 128, 4, 32) + Planes(16, 32, 1, 32) * 16);
    }
    if (name == "q6_k") {
      return {Planes(0, 128, 4, 64) + Planes(128, 64, 2, 32) * 16 - 32,
              Half(208) * SignedValue(Bytes(192, 16)), 16};
    }
    if (name == "q8_k") return {Bytes(4, 256), Number(0, kUInt32, kFloat32)};
    if (name == "iq4_nl") return {NonLinearLevel(Nibbles(2)), Half(0)};
    if (name == "iq4_xs") {
      return {NonLinearLevel(Planes(8, 128, 4, 16)),
              Half(0) * SignedValue(Planes(4, 4, 4, 1) + Planes(2, 2, 2, 1) * 16 - 32), 32};
    }
    if (name == "tq1_0") {
      return {Concat({Trits(0, 32, 5), Trits(32, 16, 5), Trits(48, 4, 4)}, 1) - 1, Half(52)};
    }
    if (name == "tq2_0") return {Planes(0, 64, 2, 32) - 1, Half(64)};
    if (name == "mxfp4") return {DoubledFloat4(Nibbles(1)), MxScale(Bytes(0, 1))};
    return {DoubledFloat4(Planes(4, 32, 4, 8)), NvScale(Bytes(0, 4)), 16};
  }

 private:
  Term Bytes(int64_t offset, int64_t size) const { return blocks_.Slice(1, offset, offset + size); }

  // A little-endian float.
  Term Number(int64_t offset, DType word, DType dtype) const {
    Term bits = Bytes(offset, 1).As(word);
    for (int index = 1; index < DTypeSize(word); ++index) {
      bits = bits + Bytes(offset + index, 1).As(word) * (1 << (8 * index));
    }
    const Term number = bits.Op("BitCast", {}, {{"to", int64_t{dtype}}});
    return Term(number.decomposer(), number.id(), dtype).Wide();
  }

  Term Half(int64_t offset) const { return Number(offset, kUInt16, kFloat16); }

  // Each `run` bytes give the lowest `bits` bits of all of them, then the next bits, and so on.
  Term Planes(int64_t offset, int64_t size, int bits, int64_t run) const {
    const int planes = 8 / bits;
    const Term shifts = (Iota(blocks_.decomposer(), planes) * bits).As(kUInt8).Trailed(1);
    return LowBits(HighBits(Bytes(offset, size).Reshape({count_, size / run, 1, run}), shifts),
                   bits)
        .Reshape({count_, size * planes});
  }

  Term Nibbles(int64_t offset) const { return Planes(offset, 16, 4, 16); }

  // A byte is a fraction in base 3. These are the first digit of every byte, then the second.
  Term Trits(int64_t offset, int64_t size, int64_t digits) const {
    const Term powers = LookUp<uint8_t>({1, 3, 9, 27, 81}, Iota(blocks_.decomposer(), digits));
    const Term fractions = Bytes(offset, size).Unsqueeze({1}) * powers.Trailed(1);
    return HighBits(fractions.As(kUInt16) * 3, 8).As(kUInt8).Reshape({count_, size * digits});
  }

  // Of eight scales or minimums, four are the low bits of their bytes. The others have the two bits
  // above those, and a nibble of the bytes that follow.
  GgufFields WithSixBitScales(const Term& codes) const {
    const auto eight = [&](int64_t offset, const Term& nibbles) {
      const Term own = Bytes(offset, 4);
      return SignedValue(Concat({LowBits(own, 6), nibbles + HighBits(own, 6) * 16}, 1));
    };
    return {codes, Half(0) * eight(4, LowBits(Bytes(12, 4), 4)), 32,
            Half(2).Op("Neg") * eight(8, HighBits(Bytes(12, 4), 4))};
  }

  const int64_t count_;
  const Term blocks_;
};

absl::Status DecomposeDequantizePacked(Decomposer& out) {
  const GgufFormat& format = *FindGgufFormat(out.node().String("format"));
  const Shape shape = ToShape(out.node().Ints("shape"));
  const int64_t count = ElementCount(shape) / format.elements;
  const GgufFields fields =
      GgufBlocks({out, 0}, count, format).Read(format.name.substr(format.name.find(':') + 1));
  const int64_t run = fields.run > 0 ? fields.run : format.elements;
  Shape runs = shape;
  runs.back() /= run;
  const Term extents(out, out.Ints(shape), kInt64);
  const Term scales = fields.scales.Reshape({Term(out, out.Ints(runs), kInt64)});
  const Term codes = fields.codes.As(kInt8).Reshape({extents});
  const Term y(out,
               codes.Op("DequantizeLinear", {scales}, {{"axis", -1}, {"block_size", run}}).id(),
               kFloat32);
  if (!fields.offsets) return Return(y);
  const int64_t rows = ElementCount(runs);
  return Return((y.Reshape({rows, run}) + fields.offsets->Reshape({rows, 1})).Reshape({extents}));
}

}  // namespace

std::vector<Decomposition> GgufDecompositions() {
  return {{"DequantizePacked", Decomposition::kTypes, DecomposeDequantizePacked}};
}

}  // namespace braid::engine
