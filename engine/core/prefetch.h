#ifndef BRAID_ENGINE_CORE_PREFETCH_H_
#define BRAID_ENGINE_CORE_PREFETCH_H_

#include <cstddef>

namespace braid::engine {

// Starts to bring all of an object into the cache, but not what it points to. Passes over large
// graphs use this, since a node's operands may be anywhere before it. g++ drops a call to a
// function that only prefetches, so such functions are always inlined.
template <class T>
[[gnu::always_inline]] inline void Prefetch(const T& object) {
  constexpr size_t kLineBytes = 64;
  const char* const first = reinterpret_cast<const char*>(&object);
  for (size_t offset = 0; offset < sizeof(T); offset += kLineBytes) {
    __builtin_prefetch(first + offset);
  }
  __builtin_prefetch(first + sizeof(T) - 1);
}

// The same for the first elements of vectors and strings.
template <class... Lists>
[[gnu::always_inline]] inline void PrefetchHeap(const Lists&... lists) {
  (__builtin_prefetch(lists.data()), ...);
}

}  // namespace braid::engine

#endif  // BRAID_ENGINE_CORE_PREFETCH_H_
