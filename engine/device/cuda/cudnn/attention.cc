// Attention and its operands, as descriptors of the graph API.

#include <vector>

#include "engine/device/cuda/cudnn/plan.h"

namespace braid::cuda {
namespace {

using Descriptor = cudnnBackendDescriptor_t;

// What ties tensors to their pointers.
enum SdpaId : char {
  kQueries,
  kKeys,
  kValues,
  kAttended,
  kQueryCounts,
  kKeyCounts,
  kKeyTables,
  kValueTables,
  kScale
};

#if CUDNN_VERSION >= BRAID_CUDNN_WITH_SDPA
absl::StatusOr<Descriptor> DescribeSdpa(const AttentionProblem& problem, Descriptors& descriptors) {
  using engine::TensorDesc;
  std::vector<Descriptor> tensors(kScale + 1);
  std::vector<Attribute> attributes;
  const auto add = [&](cudnnBackendAttributeName_t name, SdpaId id,
                       const TensorDesc& desc) -> absl::Status {
    BRAID_ASSIGN_OR_RETURN(
        tensors[id], id == kScale
                         ? descriptors.AddTensor(desc, id, alignof(float), Descriptors::kOnHost)
                         : descriptors.AddTensor(desc, id, 16));
    attributes.emplace_back(name, kDescriptorType, tensors[id]);
    return absl::OkStatus();
  };
  const int64_t sequences = problem.q.shape[0];
  const TensorDesc counts = TensorDesc::RowMajor(kInt32, {sequences, 1, 1, 1});
  BRAID_RETURN_IF_ERROR(add(CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC, kQueries, problem.q));
  BRAID_RETURN_IF_ERROR(add(CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC, kKeys, problem.k));
  BRAID_RETURN_IF_ERROR(add(CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC, kValues, problem.k));
  BRAID_RETURN_IF_ERROR(add(CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC, kAttended, problem.q));
  BRAID_RETURN_IF_ERROR(add(CUDNN_ATTR_OPERATION_SDPA_FWD_SEQ_LEN_QDESC, kQueryCounts, counts));
  BRAID_RETURN_IF_ERROR(add(CUDNN_ATTR_OPERATION_SDPA_FWD_SEQ_LEN_KVDESC, kKeyCounts, counts));
  BRAID_RETURN_IF_ERROR(add(CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC, kScale,
                            TensorDesc::RowMajor(kFloat32, {1, 1, 1, 1})));
  if (problem.table_size > 0) {
    const TensorDesc tables = TensorDesc::RowMajor(kInt32, {sequences, 1, problem.table_size, 1});
    BRAID_RETURN_IF_ERROR(add(CUDNN_ATTR_OPERATION_SDPA_FWD_PAGE_TABLE_KDESC, kKeyTables, tables));
    BRAID_RETURN_IF_ERROR(
        add(CUDNN_ATTR_OPERATION_SDPA_FWD_PAGE_TABLE_VDESC, kValueTables, tables));
  }
  return descriptors.Add(CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR, attributes);
}
#endif

}  // namespace

absl::StatusOr<std::vector<Descriptor>> DescribeOperations(
    [[maybe_unused]] const AttentionProblem& problem, [[maybe_unused]] Descriptors& descriptors) {
#if CUDNN_VERSION >= BRAID_CUDNN_WITH_SDPA
  if (descriptors.api().version() >= BRAID_CUDNN_WITH_SDPA) {
    BRAID_ASSIGN_OR_RETURN(Descriptor operation, DescribeSdpa(problem, descriptors));
    return std::vector{operation};
  }
#endif
  return engine::Unsupported("this cuDNN has no SDPA operation with lengths");
}

absl::StatusOr<Descriptor> DescribeOperands(const AttentionOperands& operands,
                                            Descriptors& descriptors) {
  return descriptors.AddPointers({{kQueries, operands.q},
                                  {kKeys, operands.k},
                                  {kValues, operands.v},
                                  {kAttended, operands.y},
                                  {kQueryCounts, operands.query_counts},
                                  {kKeyCounts, operands.key_counts},
                                  {kKeyTables, operands.tables},
                                  {kValueTables, operands.tables},
                                  {kScale, operands.scale}},
                                 operands.workspace);
}

}  // namespace braid::cuda
