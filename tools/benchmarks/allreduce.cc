// Times an AllReduce of 64 MiB through a Session beside a bare MPI_Allreduce of the same buffers.
// Fails if Braid has under 90% of MPI's rate.

#include <mpi.h>

#include <cstdio>

#include "braid/braid.h"
#include "tools/benchmarks/measure.h"

namespace braid::benchmarks {
namespace {

constexpr int kCount = (64 << 20) / sizeof(float);
constexpr int kRounds = 21;
constexpr double kTarget = 0.9;

int Measure() {
  GraphBuilder g;
  g.Output("y", g.AllReduce(g.Input("x", kFloat32, {kCount})));
  const MPI_Comm world = MPI_COMM_WORLD;
  const Session session =
      Must(Session::Create(Must(g.Build()), {.devices = "cpu", .mpi_communicator = &world}));
  if (session.ranks() < 2) Check(Status(StatusCode::kInvalidArgument, "use tools/mpiexec -n 2"));

  const Tensor x = Must(Tensor::Allocate(kFloat32, {kCount}));
  const Tensor ours = Must(Tensor::Allocate(kFloat32, {kCount}));
  const Tensor theirs = Must(Tensor::Allocate(kFloat32, {kCount}));
  // Whole numbers, so that any order of summation gives the same bits.
  int next = session.rank();
  for (float& value : x.values<float>()) value = static_cast<float>(next++ % 1021);
  const TensorMap inputs = {{"x", x}};
  const TensorMap outputs = {{"y", ours}};

  // Each ends when the last rank has its result.
  const auto line_up = [&] { MPI_Barrier(world); };
  const auto through_braid = [&] {
    Check(session.RunInto(inputs, outputs));
    line_up();
  };
  const auto bare = [&] {
    MPI_Allreduce(x.data(), theirs.data(), kCount, MPI_FLOAT, MPI_SUM, world);
    line_up();
  };
  const std::vector<double> ms = Race({through_braid, bare}, kRounds, line_up);
  if (!std::ranges::equal(ours.values<float>(), theirs.values<float>())) {
    Check(Status(StatusCode::kInternal, "the two sums differ"));
  }
  if (session.rank() > 0) return 0;

  const double gigabytes = static_cast<double>(x.bytes()) / 1e9;
  std::printf("AllReduce of 64 MiB of float32 on %d ranks, median of %d\n", session.ranks(),
              kRounds);
  std::printf("  Session::RunInto  %8.2f ms  %6.2f GB/s\n", ms[0], 1e3 * gigabytes / ms[0]);
  std::printf("  MPI_Allreduce     %8.2f ms  %6.2f GB/s\n", ms[1], 1e3 * gigabytes / ms[1]);
  std::printf("Braid has %.0f%% of MPI's rate (target %.0f%%)\n", 100 * ms[1] / ms[0],
              100 * kTarget);
  return ms[1] / ms[0] >= kTarget ? 0 : 1;
}

}  // namespace
}  // namespace braid::benchmarks

int main() {
  int level = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level);
  const int status = braid::benchmarks::Measure();
  MPI_Finalize();
  return status;
}
