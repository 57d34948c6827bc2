// The types of ONNX's sequences and optional values. The engine calls both lists: an optional value
// is a list of at most one item, which may be a sequence.
//
// A list's type is that of its elements with a bit set for each level, so control flow checks it as
// it does any other. Its shape is its length, followed by the extents that all its items have.
// There an Unknown may stand for another extent in each item. No list enters a segment.

#ifndef BRAID_ENGINE_CORE_LIST_TYPE_H_
#define BRAID_ENGINE_CORE_LIST_TYPE_H_

#include <string>

#include "engine/core/dtype.h"

namespace braid::engine {

inline constexpr int kSequenceBit = 1 << 8;
inline constexpr int kOptionalBit = 1 << 9;

inline DType SequenceOf(DType item) { return static_cast<DType>(item | kSequenceBit); }
inline DType OptionalOf(DType item) { return static_cast<DType>(item | kOptionalBit); }

inline bool IsList(DType type) { return (type & (kSequenceBit | kOptionalBit)) != 0; }
inline bool IsOptional(DType type) { return (type & kOptionalBit) != 0; }
inline bool IsSequence(DType type) { return IsList(type) && !IsOptional(type); }

inline DType ItemType(DType list) {
  return static_cast<DType>(list & ~(IsOptional(list) ? kOptionalBit : kSequenceBit));
}

// Of the tensors in a list, or of a tensor.
inline DType ElementTypeIn(DType type) {
  return static_cast<DType>(type & ~(kSequenceBit | kOptionalBit));
}

// Such as "sequence of float32".
inline std::string TypeText(DType type) {
  if (!IsList(type)) return std::string(DTypeName(type));
  return (IsOptional(type) ? "optional " : "sequence of ") + TypeText(ItemType(type));
}

}  // namespace braid::engine

#endif  // BRAID_ENGINE_CORE_LIST_TYPE_H_
