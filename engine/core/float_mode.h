#ifndef BRAID_ENGINE_CORE_FLOAT_MODE_H_
#define BRAID_ENGINE_CORE_FLOAT_MODE_H_

#include <fenv.h>  // NOLINT(modernize-deprecated-headers): <cfenv> does not promise fesetmode.
#include <xmmintrin.h>

namespace braid::engine {

// While it lives, this thread rounds to nearest, keeps subnormal numbers and traps on nothing.
// Afterwards the thread has its own mode again. Every public call that computes holds one, and the
// threads that such a call starts inherit the mode.
class DefaultFloatMode {
 public:
  DefaultFloatMode() {
    fegetmode(&mode_);
    fesetmode(FE_DFL_MODE);
  }
  ~DefaultFloatMode() {
    fesetmode(&mode_);
    _mm_setcsr(mxcsr_);
  }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;

 private:
  const unsigned mxcsr_ = _mm_getcsr();  // Has the exception flags too, which a mode lacks.
  femode_t mode_ = {};
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_CORE_FLOAT_MODE_H_
