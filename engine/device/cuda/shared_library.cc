#include "engine/device/cuda/shared_library.h"

#include <dlfcn.h>

#include <cstring>

namespace braid::cuda {

absl::Status LoadSymbols(std::string_view title, const std::string& file,
                         std::initializer_list<Symbol> symbols) {
  void* module = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (module == nullptr) {
    return engine::Unsupported("cannot load ", title, " (", dlerror(),
                               "): install it, or add the folder of ", file, " to LD_LIBRARY_PATH");
  }
  std::string missing;
  for (const Symbol& symbol : symbols) {
    void* address = dlsym(module, symbol.name);
    if (address == nullptr) absl::StrAppend(&missing, missing.empty() ? "" : ", ", symbol.name);
    std::memcpy(symbol.slot, static_cast<void*>(&address), sizeof(address));
  }
  if (missing.empty()) return absl::OkStatus();
  dlclose(module);
  return engine::Unsupported("cannot load ", title, ": ", file, " lacks ", missing);
}

}  // namespace braid::cuda
