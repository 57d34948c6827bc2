// Attention and its operands, as descriptors of the graph API.

#include <utility>
#include <vector>

#include "engine/device/cuda/cudnn/plan.h"

namespace braid::cuda {
namespace {

using engine::TensorDesc;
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
  kScale,
  kScoreBias,
  kFirstVirtual
};

#if CUDNN_VERSION >= BRAID_CUDNN_WITH_SDPA
absl::StatusOr<Descriptor> DescribeScale(Descriptors& descriptors) {
  return descriptors.AddTensor(TensorDesc::RowMajor(kFloat32, {1, 1, 1, 1}), kScale, alignof(float),
                               Descriptors::kOnHost);
}

// The SDPA operation takes no bias, so this spells out the graph that the fused engines recognize.
class BiasedGraph {
 public:
  explicit BiasedGraph(Descriptors& descriptors) : descriptors_(descriptors) {}

  absl::StatusOr<std::vector<Descriptor>> Describe(const AttentionProblem& problem) && {
    TensorDesc transposed = problem.k;
    std::swap(transposed.shape[2], transposed.shape[3]);
    std::swap(transposed.strides[2], transposed.strides[3]);
    engine::Shape shape = problem.q.shape;
    shape[3] = 1;
    const TensorDesc rows = TensorDesc::RowMajor(kFloat32, shape);
    shape[3] = problem.k.shape[2];
    const TensorDesc scores = TensorDesc::RowMajor(kFloat32, shape);

    Descriptor x = MatMul(Tensor(problem.q, kQueries), Tensor(transposed, kKeys), Virtual(scores));
    x = Pointwise(CUDNN_POINTWISE_MUL, x, Note(DescribeScale(descriptors_)), scores);
    Descriptor bias = Tensor(TensorDesc::RowMajor(kFloat32, problem.bias), kScoreBias);
    x = Pointwise(CUDNN_POINTWISE_ADD, x, bias, scores);
    Descriptor peak = Reduce(CUDNN_REDUCE_TENSOR_MAX, x, rows);
    x = Pointwise(CUDNN_POINTWISE_SUB, x, peak, scores);
    x = Pointwise(CUDNN_POINTWISE_EXP, x, nullptr, scores);
    Descriptor sum = Reduce(CUDNN_REDUCE_TENSOR_ADD, x, rows);
    // Nothing reads the log of the sum of exponentials, but no engine matches without it.
    Pointwise(CUDNN_POINTWISE_ADD, peak, Pointwise(CUDNN_POINTWISE_LOG, sum, nullptr, rows), rows);
    x = Pointwise(CUDNN_POINTWISE_DIV, x, sum, TensorDesc::RowMajor(problem.q.dtype, shape));
    MatMul(x, Tensor(problem.k, kValues), Tensor(problem.q, kAttended));
    BRAID_RETURN_IF_ERROR(status_);
    return std::move(operations_);
  }

 private:
  // After a failure this gives null, and no further operation is made.
  Descriptor Note(const absl::StatusOr<Descriptor>& made) {
    status_.Update(made.status());
    return made.value_or(nullptr);
  }

  Descriptor Tensor(const TensorDesc& desc, SdpaId id) {
    return Note(descriptors_.AddTensor(desc, id, 16));
  }

  Descriptor Virtual(const TensorDesc& desc) {
    return Note(descriptors_.AddTensor(desc, next_id_++, 16, Descriptors::kBetweenOperations));
  }

  // These return their results.
  Descriptor MatMul(Descriptor a, Descriptor b, Descriptor y) {
    Descriptor sums = Note(
        descriptors_.Add(CUDNN_BACKEND_MATMUL_DESCRIPTOR,
                         {{CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT}}));
    if (!status_.ok()) return nullptr;
    operations_.push_back(
        Note(descriptors_.Add(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR,
                              {{CUDNN_ATTR_OPERATION_MATMUL_DESC, kDescriptorType, sums},
                               {CUDNN_ATTR_OPERATION_MATMUL_ADESC, kDescriptorType, a},
                               {CUDNN_ATTR_OPERATION_MATMUL_BDESC, kDescriptorType, b},
                               {CUDNN_ATTR_OPERATION_MATMUL_CDESC, kDescriptorType, y}})));
    return y;
  }

  Descriptor Pointwise(cudnnPointwiseMode_t mode, Descriptor x, Descriptor b,
                       const TensorDesc& result) {
    Descriptor y = Virtual(result);
    if (status_.ok()) operations_.push_back(Note(descriptors_.AddPointwise(mode, x, b, y)));
    return y;
  }

  Descriptor Reduce(cudnnReduceTensorOp_t mode, Descriptor x, const TensorDesc& result) {
    Descriptor y = Virtual(result);
    Descriptor function = Note(descriptors_.Add(
        CUDNN_BACKEND_REDUCTION_DESCRIPTOR,
        {{CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, mode},
         {CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT}}));
    if (!status_.ok()) return nullptr;
    operations_.push_back(
        Note(descriptors_.Add(CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR,
                              {{CUDNN_ATTR_OPERATION_REDUCTION_DESC, kDescriptorType, function},
                               {CUDNN_ATTR_OPERATION_REDUCTION_XDESC, kDescriptorType, x},
                               {CUDNN_ATTR_OPERATION_REDUCTION_YDESC, kDescriptorType, y}})));
    return y;
  }

  Descriptors& descriptors_;
  std::vector<Descriptor> operations_;
  int64_t next_id_ = kFirstVirtual;
  absl::Status status_;
};

absl::StatusOr<Descriptor> DescribeSdpa(const AttentionProblem& problem, Descriptors& descriptors) {
  std::vector<Descriptor> tensors(kFirstVirtual);
  std::vector<Attribute> attributes;
  const auto add = [&](cudnnBackendAttributeName_t name, SdpaId id,
                       const TensorDesc& desc) -> absl::Status {
    BRAID_ASSIGN_OR_RETURN(tensors[id], descriptors.AddTensor(desc, id, 16));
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
  BRAID_ASSIGN_OR_RETURN(tensors[kScale], DescribeScale(descriptors));
  attributes.emplace_back(CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC, kDescriptorType,
                          tensors[kScale]);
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
    if (!problem.bias.empty()) return BiasedGraph(descriptors).Describe(problem);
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
                                  {kScoreBias, operands.bias},
                                  {kScale, operands.scale}},
                                 operands.workspace);
}

}  // namespace braid::cuda
