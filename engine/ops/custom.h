#ifndef BRAID_ENGINE_OPS_CUSTOM_H_
#define BRAID_ENGINE_OPS_CUSTOM_H_

#include <exception>
#include <map>
#include <memory>
#include <new>
#include <string>

#include "braid/operator.h"
#include "engine/ops/schema.h"

namespace braid::engine {

// An operator of the user's. The schema refers into the definition.
struct CustomOperator {
  Operator definition;
  Schema schema = {};
};

// The operators that one model or builder may use.
class CustomOperators {
 public:
  // Checks the definition.
  absl::Status Add(Operator definition);
  // Null for any other operator.
  std::shared_ptr<const CustomOperator> Find(std::string_view op) const;

 private:
  std::map<std::string, std::shared_ptr<const CustomOperator>, std::less<>> operators_;
};

// Calls a function of the user's, and converts its result. What it throws becomes a failure.
template <class Function, class... Arguments>
auto CallUser(const Function& function, const Arguments&... arguments)
    -> decltype(FromPublic(function(arguments...))) {
  try {
    return FromPublic(function(arguments...));
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("out of host memory");
  } catch (const std::exception& error) {
    return absl::InternalError(absl::StrCat("the operator threw: ", error.what()));
  } catch (...) {
    return absl::InternalError("the operator threw an exception");
  }
}

}  // namespace braid::engine

#endif  // BRAID_ENGINE_OPS_CUSTOM_H_
