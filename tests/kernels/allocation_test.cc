// A binary of its own, because it replaces operator new.

#include <atomic>
#include <cstdlib>
#include <new>

#include "gtest/gtest.h"
#include "kernels/cpu/backend.h"
#include "tests/kernels/samples.h"

// The linker's names for the bounds of this program's own code.
extern "C" const char __executable_start[];
extern "C" const char etext[];

namespace {

std::atomic<int64_t> all_allocations = 0;
std::atomic<int64_t> own_allocations = 0;

}  // namespace

[[gnu::noinline]] void* operator new(size_t bytes) {
  const auto caller = reinterpret_cast<uintptr_t>(__builtin_return_address(0));
  ++all_allocations;
  if (caller >= reinterpret_cast<uintptr_t>(__executable_start) &&
      caller < reinterpret_cast<uintptr_t>(etext)) {
    ++own_allocations;
  }
  if (void* memory = std::malloc(bytes == 0 ? 1 : bytes)) return memory;
  throw std::bad_alloc();
}

[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, size_t /*bytes*/) noexcept {
  std::free(memory);
}

namespace braid::conformance {
namespace {

TEST(CpuKernels, OnlyOneDnnAllocatesWhileLaunching) {
  const auto device = cpu::CpuBackend().open(0, {.threads = 2}).value();
  for (const Sample& sample : Samples()) {
    SCOPED_TRACE(sample.call.Describe());
    const int64_t before_preparing = own_allocations;
    const Preparation prepared = Prepare(*device, sample.call).value();
    ASSERT_GT(own_allocations, before_preparing) << "the count does not work";
    const auto bound = BoundCall::Bind(*device, sample.call, prepared, {}).value();
    // The stream's queues find their capacity.
    for (int i = 0; i < 4; ++i) ASSERT_TRUE(bound->Launch().ok());

    const std::atomic<int64_t>& counter = sample.uses_library ? own_allocations : all_allocations;
    const int64_t before = counter;
    const absl::Status status = bound->Launch();
    EXPECT_EQ(counter - before, 0);
    EXPECT_TRUE(status.ok()) << status;
  }
}

}  // namespace
}  // namespace braid::conformance
