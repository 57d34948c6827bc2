#include "engine/compile/compiler.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <utility>

#include "engine/compile/warnings.h"
#include "engine/core/host_tensor.h"
#include "engine/graph/print.h"
#include "engine/lower/lower.h"
#include "engine/ops/infer.h"
#include "engine/passes/partition/parallel.h"

namespace braid::engine {
namespace {

constexpr size_t kMaxExecutables = 128;
// An input that settles a shape is part of the cache's key, and every run compares it.
constexpr int64_t kMaxKeyBytes = int64_t{64} << 10;

bool Matches(const Shape& shape, const Tensor& elements, std::span<const int64_t> other_shape,
             const Tensor& other) {
  if (!std::ranges::equal(shape, other_shape)) return false;
  return !elements.has_value() || (other.is_on_host() && other.is_row_major() &&
                                   std::ranges::equal(BytesOf(elements), BytesOf(other)));
}

bool AreSame(std::span<const InputShape> key, std::span<const InputShape> other) {
  return std::ranges::equal(key, other, [](const InputShape& a, const InputShape& b) {
    return Matches(a.shape, a.elements, b.shape, b.elements);
  });
}

// A fallback step waits for the GPU, which a capture forbids. Collectives would need all ranks to
// capture or none, and several GPUs of one process can deadlock as they launch their graphs. A
// recording would also hold the addresses of tensors that have a layout.
bool CanCapture(const Executable& executable) {
  return !executable.TasksOf(Phase::kBody).empty() &&
         std::ranges::none_of(executable.program.homes, &Program::Home::has_layout) &&
         executable.program.workload.share.ranks == 1 &&
         std::ranges::count(executable.arrangement->schedule.streams, Role::kFallback) == 0;
}

// The part of splitting a model that needs its shapes.
Rewrite SplitOnNumbers(const Graph& model, Parallel parallel, const RankInfo& rank_info) {
  if (rank_info.share().ranks == 1 || parallel == Parallel::kNone) return nullptr;
  return [&model, parallel, share = rank_info.share(),
          gives_outputs = rank_info.gives_outputs](Graph& graph) -> absl::Status {
    BRAID_RETURN_IF_ERROR(parallel == Parallel::kData ? SplitBatch(graph, model, share)
                                                      : ChunkCollectives(graph));
    if (!gives_outputs) {
      graph.outputs.clear();
      RemoveDead(graph);
    }
    return absl::OkStatus();
  };
}

Rewrite NarrowOnNumbers(const Graph& model, CompileContext& context) {
  const Precision precision = context.options.precision;
  if (!context.target.traits().needs_narrowed_operands ||
      (precision != Precision::kFloat16 && precision != Precision::kBFloat16)) {
    return nullptr;
  }
  return [&, type = precision == Precision::kFloat16 ? kFloat16 : kBFloat16](Graph& graph) {
    return NarrowProducts(graph,
                          {type, model, context.narrow_weights, context.evaluate, context.target});
  };
}

}  // namespace

Compiler::Compiler(const Graph& model, ShapeCheck check, std::vector<Memory> states,
                   CompileContext& context)
    : model_(model),
      check_(std::move(check)),
      context_(context),
      device_(context.device),
      states_(std::move(states)),
      split_(SplitOnNumbers(model, context.options.parallel, context.rank_info)),
      narrow_(NarrowOnNumbers(model, context)),
      options_{context.options.streams, context.options.memory_limit, context.Rates()},
      frames_that_capture_(context.options.capture && device_.accelerator() != nullptr
                               ? context.options.max_concurrent_runs
                               : 0),
      settles_a_shape_(FindShapeSources(model)),
      buckets_(model),
      cache_(kMaxExecutables) {}

template <class Predicate>
std::shared_ptr<const Executable> Compiler::Find(const Layouts& layouts, const Predicate& matches) {
  const std::scoped_lock lock(cache_mutex_);
  const Entry* entry =
      cache_.Find([&](const Entry& e) { return matches(e.key) && e.layouts == layouts; });
  if (entry == nullptr) return nullptr;
  entry->came_again = true;
  return entry->executable;
}

std::shared_ptr<const Executable> Compiler::Known(std::span<const Tensor> inputs,
                                                  const Layouts& layouts) {
  return Find(layouts, [&](const Key& key) {
    return std::ranges::equal(key, inputs, [](const InputShape& a, const Tensor& b) {
      return Matches(a.shape, a.elements, b.shape(), b);
    });
  });
}

Compiler::Result Compiler::For(std::span<const Tensor> inputs, const Layouts& layouts,
                               RunRequest& request) {
  if (std::shared_ptr<const Executable> known = Known(inputs, layouts)) return known;
  Key key;
  for (size_t i = 0; i < inputs.size(); ++i) {
    key.push_back({ToShape(inputs[i].shape())});
    if (!settles_a_shape_[model_.inputs[i]]) continue;
    if (inputs[i].bytes() > kMaxKeyBytes || !inputs[i].is_on_host()) {
      return Unsupported("input \"", model_.values[model_.inputs[i]].name,
                         "\" settles a shape, so it must be in host memory and have at most ",
                         kMaxKeyBytes, " bytes");
    }
    BRAID_ASSIGN_OR_RETURN(key.back().elements, CloneTensor(inputs[i]));
  }
  return FindOrCompile(std::move(key), layouts, request);
}

Compiler::Result Compiler::ForShapes(const ShapeMap& shapes) {
  BRAID_ASSIGN_OR_RETURN(Key key, KeyOf(shapes));
  RunRequest patient;
  return FindOrCompile(std::move(key), {}, patient);
}

Compiler::Result Compiler::ForBucketOf(const ShapeMap& shapes) {
  BRAID_ASSIGN_OR_RETURN(Key key, KeyOf(shapes));
  const std::scoped_lock lock(context_.mutex);
  buckets_.KeepOneMore();
  shapes_vary_ = true;
  envelope_ = nullptr;
  return CompileAndKeep(std::move(key), {});
}

absl::StatusOr<Compiler::Key> Compiler::KeyOf(const ShapeMap& shapes) const {
  Graph bound = model_;
  BRAID_RETURN_IF_ERROR(BindInputShapes(bound, shapes));
  Key key;
  for (ValueId id : bound.inputs) {
    const auto& [name, facts] = bound.values[id];
    if (settles_a_shape_[id]) {
      return Invalid("the elements of input \"", name,
                     "\" settle a shape in the graph, so shapes alone give no plan");
    }
    const std::optional<Shape> shape = facts.shape ? ToNumbers(*facts.shape) : std::nullopt;
    if (!shape)
      return Invalid("input \"", name, "\" has no fixed shape: it is ", FactsToString(facts));
    key.push_back({*shape});
  }
  return key;
}

Compiler::Result Compiler::FindOrCompile(Key key, const Layouts& layouts, RunRequest& request) {
  return PlanInTurn(context_.mutex, request, [&]() -> Result {
    const auto is_same = [&](const Key& other) { return AreSame(key, other); };
    if (std::shared_ptr<const Executable> known = Find(layouts, is_same)) return known;
    return CompileAndKeep(std::move(key), layouts);
  });
}

Compiler::Result Compiler::CompileAndKeep(Key key, const Layouts& layouts) {
  BRAID_ASSIGN_OR_RETURN(std::shared_ptr<Executable> executable, Compile(key, layouts));
  shapes_vary_ = true;
  const std::scoped_lock cache_lock(cache_mutex_);
  const Entry* entry =
      cache_.Find([&](const Entry& e) { return AreSame(key, e.key) && e.layouts == layouts; });
  if (entry == nullptr) entry = &cache_.Add({std::move(key), layouts, nullptr});
  entry->executable = executable;
  return executable;
}

ShapeMap Compiler::ShapesOf(const Key& key) const {
  ShapeMap shapes;
  for (size_t i = 0; i < key.size(); ++i) {
    shapes[model_.values[model_.inputs[i]].name].assign(key[i].shape.begin(), key[i].shape.end());
  }
  return shapes;
}

absl::StatusOr<std::shared_ptr<Executable>> Compiler::Compile(const Key& key,
                                                              const Layouts& layouts) {
  // Splitting and narrowing depend on how large extents are.
  if (shapes_vary_ && !incremental_ && context_.rank_info.link == nullptr && !narrow_) {
    incremental_.emplace(model_, check_.graph(), context_.evaluate, context_.target,
                         std::bind_front(&Compiler::LowerGraph, this));
  }
  TensorMap elements;
  for (size_t i = 0; i < key.size(); ++i) {
    if (key[i].elements.has_value())
      elements.Set(model_.values[model_.inputs[i]].name, key[i].elements);
  }
  if (!incremental_ || !incremental_->Check(key)) {
    BRAID_RETURN_IF_ERROR(check_.Run(ShapesOf(key), elements, &check_workspace_));
  }
  std::shared_ptr<Executable> latest = std::move(latest_);
  std::optional<Program> program;
  if (incremental_) {
    program = incremental_->Next(key, layouts, [&] { return TakeLatest(std::move(latest)); });
  }
  const bool can_be_revised = program.has_value();
  if (!program) {
    BRAID_ASSIGN_OR_RETURN(program, LowerFor(ShapesOf(key), elements, layouts));
  }
  BRAID_ASSIGN_OR_RETURN(Executable verified, Arranged(key, layouts, *std::move(program)));
  if (frames_that_capture_ > 0 && CanCapture(verified)) {
    verified.captures.resize(frames_that_capture_);
    verified.warn = WarningsOf(context_.options);
  }
  auto executable = std::make_shared<Executable>(std::move(verified));
  if (can_be_revised) latest_ = executable;
  return executable;
}

// A cache passes through each length once, so its program is not copied unless it is in use or its
// shapes have come again.
std::optional<Program> Compiler::TakeLatest(std::shared_ptr<Executable> latest) {
  if (latest == nullptr) return std::nullopt;
  if (buckets_.has_caches()) {
    const std::scoped_lock lock(cache_mutex_);
    const Entry* entry = cache_.Find([&](const Entry& e) { return e.executable == latest; });
    if (entry != nullptr && !entry->came_again && latest.use_count() == 2) {
      entry->executable = nullptr;
      return std::move(latest->program);
    }
  }
  return latest->program;
}

absl::StatusOr<Executable> Compiler::Arranged(const Key& key, const Layouts& layouts,
                                              Program program) {
  const auto has_grown = [](const InputShape& now, const InputShape& before) {
    return std::ranges::equal(now.shape, before.shape, std::greater_equal<>());
  };
  // Shapes that have grown within a bucket are still in it.
  if (envelope_ != nullptr && std::ranges::equal(key, enveloped_, has_grown) &&
      envelope_->Holds(program.workload)) {
    return Executable(std::move(program), envelope_->arrangement());
  }
  envelope_ = nullptr;
  const auto settles = [](const InputShape& input) { return input.elements.has_value(); };
  if (shapes_vary_ && std::ranges::none_of(key, settles)) {
    const auto lower = [&](const ShapeMap& shapes) -> absl::StatusOr<Program> {
      Key bound;
      for (ValueId id : model_.inputs)
        bound.push_back({ToShape(shapes.at(model_.values[id].name))});
      std::optional<Program> widest =
          incremental_ ? incremental_->Aside(bound, layouts) : std::nullopt;
      if (widest) return *std::move(widest);
      return LowerFor(shapes, {}, layouts);
    };
    const auto arrange = [&](const Workload& workload) -> absl::StatusOr<Buckets::Shared> {
      BRAID_ASSIGN_OR_RETURN(std::shared_ptr<const Arrangement> arrangement, BuildPlan(workload));
      return std::make_shared<const Envelope>(workload, std::move(arrangement), device_);
    };
    enveloped_ = key;
    envelope_ = buckets_.For(ShapesOf(key), layouts, program, lower, arrange);
  }
  if (envelope_ == nullptr) {
    BRAID_ASSIGN_OR_RETURN(std::shared_ptr<const Arrangement> exact, BuildPlan(program.workload));
    return MakeVerified(std::move(program), std::move(exact), device_);
  }
  if (envelope_->Holds(program.workload)) {
    return Executable(std::move(program), envelope_->arrangement());
  }
  return MakeVerified(std::move(program), envelope_->arrangement(), device_);
}

absl::StatusOr<Program> Compiler::LowerFor(const ShapeMap& shapes, const TensorMap& elements,
                                           const Layouts& layouts) {
  Graph graph = model_;
  BRAID_RETURN_IF_ERROR(
      Specialize(graph, shapes, elements, context_.evaluate, context_.target, split_, narrow_));
  return LowerGraph(graph, layouts, nullptr);
}

absl::StatusOr<Program> Compiler::LowerGraph(const Graph& graph, const Layouts& layouts,
                                             std::unique_ptr<ProgramReviser>* reviser) {
  std::optional<Fallback>& fallback = context_.fallback;
  return Lower(graph, device_, context_.constants, states_, fallback ? &*fallback : nullptr,
               context_.rank_info.link, layouts, context_.chooser.get(), reviser);
}

absl::StatusOr<std::shared_ptr<const Arrangement>> Compiler::BuildPlan(const Workload& workload) {
  BRAID_ASSIGN_OR_RETURN(Arrangement arrangement,
                         Arrange(workload, context_.Tuned(workload, options_)));
  ++context_.plans_built;
  if (const auto& log = context_.options.log) {
    log(LogLevel::kInfo,
        absl::StrCat("built a plan for ", device_.place().ToString(), ": steps ",
                     workload.tasks.size(), ", streams ", arrangement.schedule.streams.size(),
                     ", arena bytes ", arrangement.placement.arena_bytes));
  }
  return std::make_shared<const Arrangement>(std::move(arrangement));
}

}  // namespace braid::engine
