// Faults of the modelled NCCL. FailNext and Calls also take its functions' names.

#ifndef BRAID_TESTS_CUDA_MODEL_NCCL_FAULTS_H_
#define BRAID_TESTS_CUDA_MODEL_NCCL_FAULTS_H_

namespace braid::cuda::model {

// These act on the communicators that a device has now. Its kernels then reach no peer, and end
// only with an abort. Peers are told nothing.
void StallNccl(int device);
// Also makes ncclCommGetAsyncError report this ncclResult_t.
void BreakNccl(int device, int error);

}  // namespace braid::cuda::model

#endif  // BRAID_TESTS_CUDA_MODEL_NCCL_FAULTS_H_
