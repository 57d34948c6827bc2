// A program that links Open MPI but names MPICH's module, whose own library's functions then give
// way. This one stands in for them. Its handles are pointers, which no MPICH can read.

#include <chrono>
#include <cstdlib>
#include <string_view>

#include "comm/mpi/world.h"
#include "tests/support/helpers.h"

extern "C" {

[[gnu::visibility("default")]] int MPI_Get_library_version(char* text, int* length) {
  constexpr std::string_view kVersion = "Open MPI v5.0.8, package: Open MPI Distribution";
  *length = static_cast<int>(kVersion.copy(text, kVersion.size()));
  text[*length] = '\0';
  return 0;
}

}  // extern "C"

namespace braid::test {
namespace {

TEST(OpenMpiTest, ItsCommunicatorAndItsLauncherAreRefusedWithTheCause) {
  const auto refused = [](const void* communicator) {
    return Fails(mpi::Join(communicator, std::chrono::seconds(60)), StatusCode::kFailedPrecondition,
                 "the program uses Open MPI, but Braid's MPI module was built for MPICH");
  };
  setenv("BRAID_MPI_MODULE", "comm/mpi/libbraid_mpi.so", 1);
  int world = 0;
  int* const handle = &world;
  EXPECT_TRUE(refused(static_cast<const void*>(&handle)));
  setenv("OMPI_COMM_WORLD_SIZE", "2", 1);
  EXPECT_TRUE(refused(nullptr));
}

}  // namespace
}  // namespace braid::test
