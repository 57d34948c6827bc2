#ifndef BRAID_ENGINE_DEVICE_CUDA_SHARED_LIBRARY_H_
#define BRAID_ENGINE_DEVICE_CUDA_SHARED_LIBRARY_H_

#include <initializer_list>
#include <string>
#include <string_view>

#include "engine/core/status.h"

namespace braid::cuda {

// A function's name in a library, and the pointer that is to hold its address.
struct Symbol {
  template <class Function>
  Symbol(Function*& function, const char* name) : slot(static_cast<void*>(&function)), name(name) {}

  void* slot;
  const char* name;
};

// Fills the slots from `file`, which stays loaded until the process ends. `title` is what an error
// calls the library. A missing file or function is kUnimplemented, so that the engine may run the
// operator on the CPU. Any thread may call it.
absl::Status LoadSymbols(std::string_view title, const std::string& file,
                         std::initializer_list<Symbol> symbols);

}  // namespace braid::cuda

#endif  // BRAID_ENGINE_DEVICE_CUDA_SHARED_LIBRARY_H_
