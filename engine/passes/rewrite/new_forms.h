#ifndef BRAID_ENGINE_PASSES_REWRITE_NEW_FORMS_H_
#define BRAID_ENGINE_PASSES_REWRITE_NEW_FORMS_H_

#include <cstdint>
#include <initializer_list>
#include <map>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/core/deferred.h"
#include "engine/passes/rewrite/weights.h"

namespace braid::engine {

// Layers and bodies that share weights share their new forms too. Each of those keeps its sources
// alive, so no other constant can take their identities.
class NewForms {
 public:
  // The variants of a Tensor.
  enum : int64_t { kTransposed, kBytes, kPackedBytes };

  template <class Form>
  const Form& Of(std::initializer_list<Tensor> sources, int64_t variant,
                 absl::FunctionRef<Form()> make) {
    std::vector<int64_t> key = {variant};
    for (const Tensor& source : sources) {
      key.push_back(reinterpret_cast<intptr_t>(IdentityOf(source)));
      key.insert(key.end(), source.shape().begin(), source.shape().end());
    }
    auto& known = std::get<std::map<std::vector<int64_t>, Form>>(forms_);
    const auto [entry, is_new] = known.try_emplace(std::move(key));
    if (is_new) entry->second = make();
    return entry->second;
  }

 private:
  template <class... Forms>
  using Maps = std::tuple<std::map<std::vector<int64_t>, Forms>...>;

  Maps<Tensor, BlockWeights, QuantizedMatrix> forms_;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_REWRITE_NEW_FORMS_H_
