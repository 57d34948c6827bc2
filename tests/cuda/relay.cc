#include "tests/cuda/relay.h"

#include <algorithm>
#include <cstdint>
#include <functional>

namespace braid::cuda::test {

bool RelayTest::Relay(bool wait) {
  Array x = Random(kFloat32, {1000});
  Array y = Array::Of(kFloat32, {1000}, Numbers(1000));
  const Prepared upload = Must(Prepare({"Upload", {x}, {x.desc}}));
  const Prepared negate = Must(Prepare({"Neg", {x}, {x.desc}}));
  const Prepared download = Must(Prepare({"Download", {x}, {x.desc}}));
  const engine::Memory given = ToDevice(y.bytes);
  const engine::Memory negated = ToDevice(y.bytes);
  const auto copier = Must(device().CreateContext(engine::Role::kCopy));
  const auto uploaded = Must(device().CreateEvent(false));
  const auto computed = Must(device().CreateEvent(false));

  const auto launch = [&](engine::Context& on, const Prepared& step, std::byte* from,
                          std::byte* to) {
    const engine::Region input = {from, from, from + x.desc.bytes()};
    const engine::Region output = {to, to, to + x.desc.bytes()};
    return on.Launch(*step.kernel, {.inputs = {&input, 1}, .outputs = {&output, 1}});
  };
  absl::Status status = launch(*copier, upload, x.bytes.data(), given.get());
  status.Update(copier->Record(*uploaded));
  if (wait) status.Update(context().Wait(*uploaded));
  status.Update(launch(context(), negate, given.get(), negated.get()));
  status.Update(context().Record(*computed));
  status.Update(copier->Wait(*computed));
  status.Update(launch(*copier, download, negated.get(), y.bytes.data()));
  status.Update(Drain({copier.get(), &context()}));
  EXPECT_EQ(status, absl::OkStatus());

  Numbers expected = x.Values();
  std::ranges::transform(expected, expected.begin(), std::negate());
  return y.Values() == expected;
}

}  // namespace braid::cuda::test
