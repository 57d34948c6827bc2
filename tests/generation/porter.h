#ifndef BRAID_TESTS_GENERATION_PORTER_H_
#define BRAID_TESTS_GENERATION_PORTER_H_

#include "braid/braid.h"
#include "tests/generation/suite.h"
#include "tests/support/helpers.h"

namespace braid::test {

// Moves tensors of rank 4 to and from the device of the running GenerationTest.
class Porter {
 public:
  Tensor Put(const Tensor& x) const {
    Tensor copy = Must(session_.Allocate(x.dtype(), {x.shape().begin(), x.shape().end()}));
    EXPECT_TRUE(Succeeds(session_.RunInto({{"x", x}}, {{"y", copy}})));
    return copy;
  }

  Tensor Get(const Tensor& x) const { return Must(session_.Run({{"x", x}}))["y"]; }

 private:
  static Graph Identity() {
    GraphBuilder g;
    g.Output("y", g.Input("x", kFloat32, {"a", "b", "c", "d"}));
    return Must(g.Build());
  }

  Session session_ = Must(Session::Create(
      Identity(), {.devices = GenerationTest::GetParam().device, .threads = 2, .streams = 3}));
};

}  // namespace braid::test

#endif  // BRAID_TESTS_GENERATION_PORTER_H_
