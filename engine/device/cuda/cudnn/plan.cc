#include "engine/device/cuda/cudnn/plan.h"

#include <algorithm>
#include <limits>
#include <list>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "engine/device/cuda/handle_pool.h"
#include "engine/device/cuda/handles.h"

namespace braid::cuda {
namespace {

using Descriptor = cudnnBackendDescriptor_t;

// Which engines suit a problem. ConvolutionProblem explains the last four.
struct Demands {
  bool allows_tensor_cores = true;
  bool allows_compiling = true;
  bool allows_slow_engines = false;
  int64_t max_workspace_bytes = std::numeric_limits<int64_t>::max();
  int64_t passed_over = 0;
  std::optional<int64_t> engine = {};
  std::optional<int64_t> ranked_above = {};
};

Demands DemandsOf(const ConvolutionProblem& problem) {
  return {.allows_tensor_cores = problem.x.dtype != kFloat32 || problem.tf32,
          // Compiling is slow, and the plan for unaligned operands seldom runs.
          .allows_compiling = problem.alignment >= ConvolutionProblem().alignment,
          // A slow engine is not worth a fused bias.
          .allows_slow_engines = !problem.bias && !problem.ranked_above,
          .max_workspace_bytes = problem.max_workspace_bytes,
          .passed_over = problem.passed_over,
          .engine = problem.engine,
          .ranked_above = problem.ranked_above};
}

// Whether an engine with this note gives repeatable sums of the very products asked for. Winograd
// and FFT engines do not: they round more, and spread a NaN over a whole tile.
bool Allows(const Demands& demands, cudnnBackendNumericalNote_t note) {
  if (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE) return demands.allows_tensor_cores;
  return note == CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP;
}

// Room for notes that a later library may add.
constexpr int kMostNotes = 32;

// The number of the configuration's engine, if that meets the demands.
absl::StatusOr<std::optional<int64_t>> SuitableEngine(const Demands& demands,
                                                      Descriptor configuration,
                                                      Descriptors& descriptors) {
  BRAID_ASSIGN_OR_RETURN(Descriptor engine, descriptors.AddBlank(CUDNN_BACKEND_ENGINE_DESCRIPTOR));
  BRAID_RETURN_IF_ERROR(
      descriptors
          .Get(configuration, CUDNN_ATTR_ENGINECFG_ENGINE, kDescriptorType, std::span(&engine, 1))
          .status());
  std::vector<cudnnBackendNumericalNote_t> numerics(kMostNotes);
  BRAID_ASSIGN_OR_RETURN(int64_t count,
                         descriptors.Get(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                                         CUDNN_TYPE_NUMERICAL_NOTE, std::span(numerics)));
  numerics.resize(count);
  std::vector<cudnnBackendBehaviorNote_t> habits(kMostNotes);
  BRAID_ASSIGN_OR_RETURN(count, descriptors.Get(engine, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE,
                                                CUDNN_TYPE_BEHAVIOR_NOTE, std::span(habits)));
  habits.resize(count);
  int64_t number = 0;
  BRAID_RETURN_IF_ERROR(
      descriptors
          .Get(engine, CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, std::span(&number, 1))
          .status());
  const bool suits =
      (demands.allows_compiling ||
       std::ranges::count(habits, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) == 0) &&
      std::ranges::all_of(numerics, [&](auto note) { return Allows(demands, note); }) &&
      demands.engine.value_or(number) == number;
  return suits ? std::optional(number) : std::nullopt;
}

// The engines' configurations, the likely fastest first.
absl::StatusOr<std::vector<Descriptor>> Candidates(Descriptor graph, cudnnBackendHeurMode_t mode,
                                                   Descriptors& descriptors) {
  const absl::StatusOr<Descriptor> heuristics =
      descriptors.Add(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR,
                      {{CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, kDescriptorType, graph},
                       {CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode}});
  std::vector<Descriptor> configurations;
  if (absl::IsUnimplemented(heuristics.status())) return configurations;
  BRAID_RETURN_IF_ERROR(heuristics.status());
  const auto fill = [&] {
    return descriptors.Get(*heuristics, CUDNN_ATTR_ENGINEHEUR_RESULTS, kDescriptorType,
                           std::span(configurations));
  };
  BRAID_ASSIGN_OR_RETURN(int64_t count, fill());
  if (count == 0) return configurations;
  configurations.resize(count);
  for (Descriptor& configuration : configurations) {
    BRAID_ASSIGN_OR_RETURN(configuration, descriptors.AddBlank(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR));
  }
  BRAID_ASSIGN_OR_RETURN(count, fill());
  configurations.resize(std::min(count, std::ssize(configurations)));
  return configurations;
}

class Handle final : public Cudnn {
 public:
  Handle(const CudnnApi& api, int device) : api_(api), device_(device) {}
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;

  ~Handle() override {
    if (handle_ == nullptr) return;
    const DeviceScope scope(device_);
    api_.set_stream(get(), nullptr);
  }

  absl::Status Open(cudaStream_t stream) {
    const DeviceScope scope(device_);
    BRAID_RETURN_IF_ERROR(scope.status());
    const auto check = [&](cudnnStatus_t status) { return api_.Check(status, "cudnnCreate"); };
    BRAID_ASSIGN_OR_RETURN(handle_, LeaseHandle(device_, api_.create, api_.destroy, check));
    return api_.Check(api_.set_stream(get(), stream), "cudnnSetStream");
  }

  cudnnHandle_t get() const { return static_cast<cudnnHandle_t>(handle_.get()); }

  absl::StatusOr<std::unique_ptr<ConvolutionPlan>> Plan(
      const ConvolutionProblem& problem) override {
    const std::scoped_lock lock(planning_);
    return PlanOn(api_, get(), problem);
  }
  absl::StatusOr<std::unique_ptr<AttentionPlan>> Plan(const AttentionProblem& problem) override {
    const std::scoped_lock lock(planning_);
    return PlanOn(api_, get(), problem);
  }

 private:
  const CudnnApi api_;
  const int device_;
  PooledHandle handle_;
  std::mutex planning_;  // A handle serves one thread at a time.
};

template <class Operands>
class EnginePlan final : public CudnnPlan<Operands> {
 public:
  explicit EnginePlan(const CudnnApi& api) : descriptors_(api) {}

  // False if no engine will do.
  absl::StatusOr<bool> Choose(cudnnHandle_t handle, const auto& problem, const Demands& demands) {
    const auto operations = DescribeOperations(problem, descriptors_);
    if (absl::IsUnimplemented(operations.status())) return false;
    BRAID_RETURN_IF_ERROR(operations.status());
    const absl::StatusOr<Descriptor> graph =
        descriptors_.Add(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR,
                         {{CUDNN_ATTR_OPERATIONGRAPH_OPS, kDescriptorType, *operations},
                          {CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle}});
    if (absl::IsUnimplemented(graph.status())) return false;
    BRAID_RETURN_IF_ERROR(graph.status());
    // Neither mode times anything. The second names engines that are slower and take more cases.
    for (cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
      BRAID_ASSIGN_OR_RETURN(const auto configurations, Candidates(*graph, mode, descriptors_));
      int64_t passed_over = 0;
      for (Descriptor configuration : configurations) {
        BRAID_ASSIGN_OR_RETURN(const auto engine,
                               SuitableEngine(demands, configuration, descriptors_));
        if (!engine) continue;
        if (engine == demands.ranked_above) return plan_ != nullptr;
        BRAID_ASSIGN_OR_RETURN(const bool taken, Take(handle, demands, configuration, *engine));
        if (taken && passed_over++ == demands.passed_over) return true;
      }
      if (plan_ != nullptr || !demands.allows_slow_engines) break;
    }
    return plan_ != nullptr;
  }

  int64_t workspace_bytes() const override { return workspace_bytes_; }
  int64_t engine() const override { return engine_; }

  absl::Status Execute(Cudnn& handle, const Operands& operands) const override {
    const CudnnApi& api = descriptors_.api();
    const std::scoped_lock lock(executing_);
    BRAID_ASSIGN_OR_RETURN(Descriptor pointers, PackOf(operands));
    return api.Check(api.execute(static_cast<Handle&>(handle).get(), plan_, pointers),
                     "cudnnBackendExecute");
  }

 private:
  // A descriptor of pointers. It cannot be changed, and making one allocates.
  struct Pack {
    Operands pointers;
    std::unique_ptr<Descriptors> owner;
    Descriptor descriptor;
  };

  // Enough for the layers that share a plan, in each frame.
  static constexpr size_t kMostPacks = 64;

  absl::StatusOr<Descriptor> PackOf(const Operands& operands) const {
    if (const auto found = std::ranges::find(packs_, operands, &Pack::pointers);
        found != packs_.end()) {
      packs_.splice(packs_.begin(), packs_, found);
      return found->descriptor;
    }
    auto owner = std::make_unique<Descriptors>(descriptors_.api());
    BRAID_ASSIGN_OR_RETURN(Descriptor descriptor, DescribeOperands(operands, *owner));
    if (packs_.size() == kMostPacks) packs_.pop_back();
    packs_.push_front({operands, std::move(owner), descriptor});
    return descriptor;
  }

  absl::StatusOr<bool> Take(cudnnHandle_t handle, const Demands& demands, Descriptor configuration,
                            int64_t engine) {
    const absl::StatusOr<Descriptor> plan =
        descriptors_.Add(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR,
                         {{CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, kDescriptorType, configuration},
                          {CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle}});
    // Passing over an engine for want of memory would make the choice depend on the moment.
    if (absl::IsResourceExhausted(plan.status())) return plan.status();
    // The heuristics only suggest, and engines refuse with codes of several kinds.
    if (!plan.ok()) return false;
    int64_t bytes = 0;
    BRAID_RETURN_IF_ERROR(descriptors_
                              .Get(*plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE,
                                   CUDNN_TYPE_INT64, std::span(&bytes, 1))
                              .status());
    if (bytes > demands.max_workspace_bytes) return false;
    plan_ = *plan;
    engine_ = engine;
    workspace_bytes_ = bytes;
    return true;
  }

  Descriptors descriptors_;
  Descriptor plan_ = nullptr;
  int64_t engine_ = 0;
  int64_t workspace_bytes_ = 0;
  mutable std::mutex executing_;   // Not every engine can be enqueued by two threads at once.
  mutable std::list<Pack> packs_;  // The latest used comes first.
};

template <class Operands>
absl::StatusOr<std::unique_ptr<CudnnPlan<Operands>>> FirstPlan(const CudnnApi& api,
                                                               cudnnHandle_t handle,
                                                               const auto& problem,
                                                               const Demands& demands) {
  auto plan = std::make_unique<EnginePlan<Operands>>(api);
  BRAID_ASSIGN_OR_RETURN(const bool found, plan->Choose(handle, problem, demands));
  if (!found) return nullptr;
  return plan;
}

}  // namespace

CudnnFactory CudnnWith(CudnnLoader load) {
  return [load = std::move(load)](int device,
                                  cudaStream_t stream) -> absl::StatusOr<std::unique_ptr<Cudnn>> {
    BRAID_ASSIGN_OR_RETURN(const CudnnApi api, load());
    auto handle = std::make_unique<Handle>(api, device);
    BRAID_RETURN_IF_ERROR(handle->Open(stream));
    return handle;
  };
}

absl::StatusOr<std::unique_ptr<ConvolutionPlan>> PlanOn(const CudnnApi& api, cudnnHandle_t handle,
                                                        const ConvolutionProblem& problem) {
  return FirstPlan<ConvolutionOperands>(api, handle, problem, DemandsOf(problem));
}

absl::StatusOr<std::unique_ptr<AttentionPlan>> PlanOn(const CudnnApi& api, cudnnHandle_t handle,
                                                      const AttentionProblem& problem) {
  return FirstPlan<AttentionOperands>(api, handle, problem, {});
}

}  // namespace braid::cuda
