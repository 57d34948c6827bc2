// What a generic kernel is. Its body is plain data that every back end can call, once for each
// iteration of a loop, in any order and from any number of threads:
//
//   template <class Io>
//   BRAID_HOST_DEVICE void operator()(Io& io, const Position& at) const;
//
// Element types are settled at run time, so a body is compiled once for all of them. Two optional
// members make it faster on the CPU:
//
//   using Usual = FixedTypes<1>;              // It is compiled again for these types.
//   static constexpr bool kMovesRows = true;  // It only copies from counter 1 to counter 0, so a
//                                             // contiguous row can stand in for an element.

#ifndef BRAID_KERNELS_GENERIC_BODIES_IO_H_
#define BRAID_KERNELS_GENERIC_BODIES_IO_H_

#include <cstdint>
#include <cstring>

#include "kernels/portable/index.h"
#include "kernels/portable/operand.h"

namespace braid::generic {

// A loop keeps this many sums of index times stride. Each is an offset into an operand or, with a
// stride of 1 on one axis only, the index along that axis.
inline constexpr int kCounters = 5;
using Position = portable::Offsets<kCounters>;

// The most spatial axes of an image.
inline constexpr int kMaxImageAxes = 6;

// Operands are numbered: a node's inputs from 0, then its outputs, and then two arrays in scratch
// whose types the pass chooses.
inline constexpr int kInputs = 8;
inline constexpr int kOutputs = 3;
inline constexpr int kResult = kInputs;
inline constexpr int kSecondResult = kResult + 1;
inline constexpr int kThirdResult = kResult + 2;
inline constexpr int kTemporary = kResult + kOutputs;
inline constexpr int kSecondTemporary = kTemporary + 1;

using portable::ElementKind;
using portable::Operand;

// The data of an empty operand is null too.
struct Operands {
  Operand of[kSecondTemporary + 1];
  void* scratch = nullptr;
  int64_t round = 0;  // Of a pass that repeats.
};

struct AnyTypes {
  BRAID_HOST_DEVICE static Operand Of(const Operands& operands, int operand) {
    return operands.of[operand];
  }
};

// The listed operands are int64, and the others float32.
template <int... kInt64s>
struct FixedTypes {
  BRAID_HOST_DEVICE static Operand Of(const Operands& operands, int operand) {
    return {operands.of[operand].data, ((operand == kInt64s) || ...) ? portable::kElementOf<int64_t>
                                                                     : portable::kElementOf<float>};
  }

  // Whether every operand that has data is of its type.
  static bool Fit(const Operands& operands) {
    for (int i = 0; i <= kSecondTemporary; ++i) {
      const Operand& given = operands.of[i];
      if (given.data != nullptr && given.element != Of(operands, i).element) return false;
    }
    return true;
  }
};

// One thread's access to the operands.
template <class Types>
class TypedIo {
 public:
  BRAID_HOST_DEVICE explicit TypedIo(const Operands& operands) : operands_(operands) {}

  BRAID_HOST_DEVICE bool Has(int operand) const { return operands_.of[operand].data != nullptr; }
  BRAID_HOST_DEVICE bool IsFloat(int operand) const {
    return Of(operand).kind() <= ElementKind::kBrainFloat;
  }

  BRAID_HOST_DEVICE uint64_t Bits(int operand, int64_t offset) const {
    const int size = Of(operand).size();
    if (size == 4) return At<uint32_t>(operand, offset);
    if (size == 8) return At<uint64_t>(operand, offset);
    return size == 2 ? At<uint16_t>(operand, offset) : At<uint8_t>(operand, offset);
  }

  // Keeps as many low bits as fit.
  BRAID_HOST_DEVICE void SetBits(int operand, int64_t offset, uint64_t bits) const {
    const int size = Of(operand).size();
    if (size == 4) {
      At<uint32_t>(operand, offset) = static_cast<uint32_t>(bits);
    } else if (size == 8) {
      At<uint64_t>(operand, offset) = bits;
    } else if (size == 2) {
      At<uint16_t>(operand, offset) = static_cast<uint16_t>(bits);
    } else {
      At<uint8_t>(operand, offset) = static_cast<uint8_t>(bits);
    }
  }

  // For an integer or a bool. A uint64 wraps around.
  BRAID_HOST_DEVICE int64_t Integer(int operand, int64_t offset) const {
    const Operand from = Of(operand);
    const uint64_t bits = Bits(operand, offset);
    if (from.kind() == ElementKind::kBoolean) return bits != 0 ? 1 : 0;
    const int unused = from.kind() == ElementKind::kSigned ? 64 - 8 * from.size() : 0;
    return static_cast<int64_t>(bits << unused) >> unused;
  }

  BRAID_HOST_DEVICE void SetInteger(int operand, int64_t offset, uint64_t value) const {
    if (Of(operand).kind() == ElementKind::kBoolean && value != 0) value = 1;
    SetBits(operand, offset, value);
  }

  // For any type.
  BRAID_HOST_DEVICE double Real(int operand, int64_t offset) const {
    const Operand from = Of(operand);
    if (from.element == portable::kElementOf<float>) return At<float>(operand, offset);
    return OtherReal(operand, offset);
  }

  // An integer is the nearest that its type has, with NaN as 0.
  BRAID_HOST_DEVICE void SetReal(int operand, int64_t offset, double value) const {
    const Operand to = Of(operand);
    if (to.element == portable::kElementOf<float>) {
      At<float>(operand, offset) = static_cast<float>(value);
    } else {
      SetOtherReal(operand, offset, value);
    }
  }

  // A number that sorts as the element does. Both zeros are equal, and NaN is above all else.
  BRAID_HOST_DEVICE uint64_t Rank(int operand, int64_t offset) const {
    constexpr uint64_t kTop = uint64_t{1} << 63;
    if (!IsFloat(operand)) {
      const auto bits = static_cast<uint64_t>(Integer(operand, offset));
      return Of(operand).kind() == ElementKind::kSigned ? bits ^ kTop : bits;
    }
    const double value = Real(operand, offset);
    if (portable::IsNan(value)) return ~uint64_t{0};
    uint64_t bits = 0;
    memcpy(&bits, &value, sizeof(bits));
    return value < 0 ? ~bits : bits | kTop;
  }

  BRAID_HOST_DEVICE const int64_t* Int64s(int operand) const { return &At<int64_t>(operand, 0); }
  BRAID_HOST_DEVICE const double* Doubles(int operand) const { return &At<double>(operand, 0); }
  BRAID_HOST_DEVICE void* scratch() const { return operands_.scratch; }
  BRAID_HOST_DEVICE int64_t round() const { return operands_.round; }

  // Fails the run, once this thread has finished.
  BRAID_HOST_DEVICE void ReportOutOfRange() { out_of_range_ = true; }
  BRAID_HOST_DEVICE bool out_of_range() const { return out_of_range_; }

 private:
  BRAID_HOST_DEVICE Operand Of(int operand) const { return Types::Of(operands_, operand); }

  template <class T>
  BRAID_HOST_DEVICE T& At(int operand, int64_t offset) const {
    return static_cast<T*>(operands_.of[operand].data)[offset];
  }

  BRAID_HOST_DEVICE __attribute__((noinline)) double OtherReal(int operand, int64_t offset) const {
    const Operand from = Of(operand);
    if (from.kind() == ElementKind::kUnsigned) return static_cast<double>(Bits(operand, offset));
    if (!IsFloat(operand)) return static_cast<double>(Integer(operand, offset));
    if (from.size() == 8) return At<double>(operand, offset);
    const uint16_t bits = At<uint16_t>(operand, offset);
    return from.kind() == ElementKind::kBrainFloat ? engine::BFloat16{bits}.Widen()
                                                   : engine::Float16{bits}.Widen();
  }

  BRAID_HOST_DEVICE __attribute__((noinline)) void SetOtherReal(int operand, int64_t offset,
                                                                double value) const {
    const Operand to = Of(operand);
    const uint64_t ones = ~uint64_t{0} >> (64 - 8 * to.size());
    if (to.kind() == ElementKind::kSigned) {
      const auto most = static_cast<int64_t>(ones >> 1);
      const auto whole = portable::Convert<int64_t>(rint(value));
      SetBits(operand, offset, whole > most ? most : whole < ~most ? ~most : whole);
    } else if (!IsFloat(operand)) {
      const auto whole = portable::Convert<uint64_t>(rint(value));
      SetInteger(operand, offset, whole > ones ? ones : whole);
    } else if (to.size() == 8) {
      At<double>(operand, offset) = value;
    } else if (to.kind() == ElementKind::kBrainFloat) {
      At<uint16_t>(operand, offset) = engine::BFloat16::Round(value).bits;
    } else {
      At<uint16_t>(operand, offset) = engine::Float16::Round(value).bits;
    }
  }

  const Operands& operands_;
  bool out_of_range_ = false;
};

using ThreadIo = TypedIo<AnyTypes>;

// A sum or product of elements: in double for floats, and wrapping around for the rest.
struct Total {
  BRAID_HOST_DEVICE explicit Total(bool multiplies)
      : real(multiplies ? 1 : 0), whole(multiplies ? 1 : 0), multiplies(multiplies) {}

  template <class Io>
  BRAID_HOST_DEVICE void Include(const Io& io, int operand, int64_t offset) {
    if (io.IsFloat(operand)) {
      const double value = io.Real(operand, offset);
      real = multiplies ? real * value : real + value;
    } else {
      const auto value = static_cast<uint64_t>(io.Integer(operand, offset));
      whole = multiplies ? whole * value : whole + value;
    }
  }

  template <class Io>
  BRAID_HOST_DEVICE void Store(const Io& io, int64_t offset) const {
    if (io.IsFloat(kResult)) {
      io.SetReal(kResult, offset, real);
    } else {
      io.SetInteger(kResult, offset, whole);
    }
  }

  double real;
  uint64_t whole;
  bool multiplies;
};

}  // namespace braid::generic

#endif  // BRAID_KERNELS_GENERIC_BODIES_IO_H_
