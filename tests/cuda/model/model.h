// A host stand-in for four GPUs: the calls of the CUDA runtime and its libraries that Braid makes,
// written from the vendors' rules. Linking it puts CudaBackend() on the stand-in. It is not a GPU,
// and docs/internals/cuda.md says what it cannot show.
//
// Nothing runs until a stream is synchronized or polled, and then in a seeded order that only
// stream order and waits constrain. Device memory starts as NaNs, and the host cannot touch it
// between runs. Any thread may call anything.

#ifndef BRAID_TESTS_CUDA_MODEL_MODEL_H_
#define BRAID_TESTS_CUDA_MODEL_MODEL_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "engine/device/cuda/cublas.h"
#include "engine/device/cuda/cublas_lt.h"

namespace braid::cuda::model {

inline constexpr int kDevices = 4;
inline constexpr int64_t kMemoryBytes = int64_t{1} << 30;  // Shared by the devices.

CublasApi CublasTable();
CublasLtApi CublasLtTable();

// Seeds the order of streams, and forgets the calls counted and the failures not yet delivered.
void Reset(uint64_t seed);

// The rules broken since the last call. The offending call, or the synchronization that ran its
// work, has also returned an error.
std::vector<std::string> TakeViolations();

// Makes the next call of a function return an error of its library, and do nothing. A failure of
// "cuBLASLt algorithm" leaves the heuristics without one, and one of "cuDNN graph" refuses a graph.
// One of "zero stride" refuses a cuBLAS batch that has one.
void FailNext(std::string_view function, int error);

// Until the next Reset, cuDNN cannot compile an engine.
void WithholdCompiledEngines();

// Until the next Reset, cuDNN's attention negates its result, which shows the rows that come from
// it.
void NegateCudnnAttention();

// Drops all queued work, and makes every call of the runtime fail until the next Reset.
void LoseDevices();

// Copies to or from pageable memory also count as calls of "pageable copy".
int64_t Calls(std::string_view function);
// Synchronizations, allocations, frees and pageable copies.
int64_t BlockingCallsOfThisThread();
// Work that is queued and has not run.
int64_t Queued();
// Allocations, streams, events, graphs and libraries' handles, once the pool of those is emptied.
int64_t LiveObjects();

}  // namespace braid::cuda::model

#endif  // BRAID_TESTS_CUDA_MODEL_MODEL_H_
