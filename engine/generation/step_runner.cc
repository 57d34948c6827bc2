#include "engine/generation/step_runner.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "engine/generation/paged_graph.h"
#include "engine/session/options.h"

namespace braid::engine {
namespace {

absl::Status CheckOptions(const GeneratorOptions& options) {
  const auto within = [](std::string_view name, int64_t value, int64_t most) {
    return value >= 1 && value <= most
               ? absl::OkStatus()
               : Invalid(name, " is ", value, ", but must be from 1 to ", most);
  };
  BRAID_RETURN_IF_ERROR(within("kv_cache_tokens", options.kv_cache_tokens, int64_t{1} << 27));
  BRAID_RETURN_IF_ERROR(within("max_context", options.max_context, int64_t{1} << 21));
  BRAID_RETURN_IF_ERROR(within("max_conversations", options.max_conversations, 4096));
  BRAID_RETURN_IF_ERROR(within("max_step_tokens", options.max_step_tokens, 65536));
  const DType type = options.kv_cache_type;
  if (type != kFloat32 && type != kFloat16 && type != kBFloat16) {
    return Invalid("kv_cache_type must be float32, float16 or bfloat16");
  }
  const SessionOptions& session = options.session;
  BRAID_ASSIGN_OR_RETURN(const std::vector<Place> places, NamedPlaces(session));
  if (places.size() > 1 || session.parallel != Parallel::kNone ||
      session.mpi_communicator != nullptr) {
    return Unsupported("a generator runs on one device");
  }
  if (!session.keep.empty() || !session.outputs.empty() || !session.overrides.empty()) {
    return Invalid("a generator takes no `keep`, `outputs` or `overrides`");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<StepRunner>> StepRunner::Create(const Graph& source,
                                                               const GeneratorOptions& options,
                                                               std::span<const Backend> backends,
                                                               std::unique_ptr<Device> device) {
  BRAID_RETURN_IF_ERROR(CheckOptions(options));
  std::unique_ptr<StepRunner> runner(new StepRunner());
  GeneratorOptions& own = runner->options_ = options;
  own.max_conversations = std::min(own.max_conversations, own.max_step_tokens);
  BRAID_ASSIGN_OR_RETURN(std::shared_ptr<DeviceRuntime> runtime,
                         RankSession::OpenRuntime(own.session, backends, std::move(device)));
  HostEvaluator evaluator(runtime->host);
  BRAID_ASSIGN_OR_RETURN(
      const PagedGraph paged,
      PagedGraph::Of(source, own, evaluator.AsFunction(), Target(*runtime->device), backends));
  own.max_context = paged.context;
  runner->vocabulary_ = paged.vocabulary;
  runner->blocks_ = paged.blocks;
  BRAID_ASSIGN_OR_RETURN(runner->session_, RankSession::CreateOn(std::move(runtime), paged.graph,
                                                                 own.session, backends));
  BRAID_RETURN_IF_ERROR(runner->AllocateBuffers());
  return runner;
}

// Planning the largest step also packs the weights, and reserves an arena that no later step has to
// move. A CUDA Graph keeps its address.
absl::Status StepRunner::AllocateBuffers() {
  const Graph& model = session_->model();
  const auto allocate = [&](std::string_view name, ValueId id, TensorMap& to) -> absl::Status {
    Shape shape;
    for (const Dim& extent : model.facts(id).shape.value()) {
      shape.push_back(extent.is_number()                ? extent.number()
                      : extent == Dim::Symbol("tokens") ? options_.max_step_tokens
                                                        : options_.max_conversations);
    }
    BRAID_ASSIGN_OR_RETURN(const Tensor tensor,
                           session_->Allocate(model.facts(id).dtype, shape, MemoryUse::kShared));
    to.Set(name, tensor);
    return absl::OkStatus();
  };
  for (const ValueId id : model.inputs)
    BRAID_RETURN_IF_ERROR(allocate(model.values[id].name, id, buffers_.inputs));
  for (const auto& [name, id] : model.outputs)
    BRAID_RETURN_IF_ERROR(allocate(name, id, buffers_.outputs));
  ShapeMap largest;
  for (const auto& [name, tensor] : buffers_.inputs) {
    std::fill_n(static_cast<std::byte*>(tensor.data()), tensor.bytes(), std::byte{0});
    largest[name].assign(tensor.shape().begin(), tensor.shape().end());
  }
  return session_->Warmup(largest, largest);
}

int64_t StepRunner::Padded(int64_t tokens) const {
  if (session_->device().accelerator() == nullptr || !options_.session.capture) return tokens;
  return std::min<int64_t>(static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(tokens))),
                           options_.max_conversations);
}

absl::StatusOr<StepRunner::Tensors> StepRunner::Fill(std::span<const StepPart> parts) {
  const TensorMap& inputs = buffers_.inputs;
  const std::span ids = inputs[PagedGraph::kIds].values<int64_t>();
  const std::span positions = inputs[PagedGraph::kPositions].values<int64_t>();
  const std::span rows = inputs[PagedGraph::kRows].values<int64_t>();
  const std::span picked = inputs[PagedGraph::kPicks].values<int64_t>();
  const auto row_of = [&]<class T>(std::string_view name, int64_t row, T /*type*/) {
    const Tensor matrix = inputs[name];
    return matrix.values<T>().data() + row * matrix.shape()[1];
  };
  int64_t tokens = 0;
  int64_t picks = 0;
  const auto pick = [&](const GenerationRequest& how, float draw) {
    const float settings[] = {how.repetition_penalty, how.temperature,
                              static_cast<float>(how.top_k), how.top_p, draw};
    std::ranges::copy(settings, row_of(PagedGraph::kSettings, picks, 0.0F));
    picked[picks++] = tokens - 1;
  };
  for (int64_t row = 0; row < std::ssize(parts); ++row) {
    const StepPart& part = parts[row];
    std::ranges::copy(part.blocks, row_of(PagedGraph::kTables, row, int32_t{0}));
    for (int64_t position = part.position; const int64_t id : part.tokens) {
      ids[tokens] = id;
      positions[tokens] = position++;
      rows[tokens++] = row;
    }
    if (part.sampling == nullptr) continue;
    std::ranges::copy(part.seen, row_of(PagedGraph::kSeen, picks, uint8_t{0}));
    pick(*part.sampling, part.draw);
  }
  for (const int64_t padded = picks == tokens ? Padded(tokens) : 0; tokens < padded;) {
    ids[tokens] = 0;
    positions[tokens++] = -1;
    pick({}, 0);
  }
  // No pick at all would need a program of its own.
  if (picks == 0) pick({}, 0);
  Tensors step;
  for (TensorMap Tensors::* side : {&Tensors::inputs, &Tensors::outputs}) {
    for (const auto& [name, whole] : buffers_.*side) {
      const bool is_by_token =
          name == PagedGraph::kIds || name == PagedGraph::kPositions || name == PagedGraph::kRows;
      const int64_t count = name == PagedGraph::kTables ? whole.shape()[0]
                            : is_by_token               ? tokens
                                                        : picks;
      BRAID_ASSIGN_OR_RETURN(const Tensor part, FromPublic(whole.Slice(0, 0, count)));
      (step.*side).Set(name, part);
    }
  }
  return step;
}

absl::Status StepRunner::Run(std::span<const StepPart> parts) {
  BRAID_ASSIGN_OR_RETURN(const Tensors step, Fill(parts));
  RunRequest request;
  request.recurs = std::ranges::all_of(parts, [](const StepPart& part) {
    return part.tokens.size() == 1 && part.sampling != nullptr;
  });
  return session_->RunInto(step.inputs, step.outputs, request);
}

int64_t StepRunner::Sampled(int64_t pick) const {
  return buffers_.outputs[PagedGraph::kSampled].values<int64_t>()[pick];
}

std::span<const float> StepRunner::Logits(int64_t pick) const {
  return buffers_.outputs[PagedGraph::kLogits].values<float>().subspan(pick * vocabulary_,
                                                                       vocabulary_);
}

}  // namespace braid::engine
