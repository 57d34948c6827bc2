#include "engine/compile/compiler.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/hash/hash.h"
#include "engine/compile/held_bytes.h"
#include "engine/compile/warnings.h"
#include "engine/core/host_tensor.h"
#include "engine/execute/frame.h"
#include "engine/graph/bodies.h"
#include "engine/graph/print.h"
#include "engine/ops/infer.h"

namespace braid::engine {
namespace {

// A new shape may have to try them all.
constexpr size_t kMaxSpecializations = 32;
// An input that settles a shape is part of the cache's key, and every run compares it.
constexpr int64_t kMaxKeyBytes = int64_t{64} << 10;

std::span<const int64_t> ExtentsOf(const Tensor& input) { return input.shape(); }
std::span<const int64_t> ExtentsOf(const InputShape& input) { return input.shape; }
const Tensor* ElementsOf(const Tensor& input) { return &input; }
const Tensor* ElementsOf(const InputShape& input) { return &input.elements; }

bool CanBeKey(const Tensor& elements) {
  return elements.is_on_host() && elements.is_row_major() && elements.bytes() <= kMaxKeyBytes;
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

}  // namespace

Compiler::Compiler(const Graph& model, Graph source, std::vector<Memory> states,
                   CompileContext& context, const SegmentRole& role)
    : model_(model),
      source_(std::move(source)),
      role_(role),
      context_(context),
      device_(context.device),
      states_(std::move(states)),
      options_{context.options.streams, context.options.memory_limit, context.Rates()},
      frames_that_capture_(context.options.capture && device_.accelerator() != nullptr
                               ? kPriorities * context.options.max_concurrent_runs
                               : 0),
      settles_a_shape_(FindShapeSources(model)),
      buckets_(model, /*is_whole_model=*/!source_.values.empty(), context.cache) {}

Compiler::~Compiler() {
  context_.cache.RemoveAllOf(this);
  context_.cache.RemoveAllOf(&specializations_);
}

template <class Input>
ShapeCache::Key Compiler::CacheKey(std::span<const Input> inputs) const {
  size_t hash = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::span<const int64_t> shape = ExtentsOf(inputs[i]);
    hash = absl::HashOf(hash, absl::MakeConstSpan(shape.data(), shape.size()));
    const Tensor& elements = *ElementsOf(inputs[i]);
    if (!settles_a_shape_[model_.inputs[i]] || !CanBeKey(elements)) continue;
    hash = absl::HashOf(hash, std::string_view(static_cast<const char*>(elements.data()),
                                               static_cast<size_t>(elements.bytes())));
  }
  return {this, hash};
}

template <class Input>
std::shared_ptr<Compiler::Entry> Compiler::Find(std::span<const Input> inputs,
                                                const Layouts& layouts) {
  const auto is_same = [](const InputShape& known, const Input& input) {
    return std::ranges::equal(known.shape, ExtentsOf(input)) &&
           (!known.elements.has_value() ||
            (CanBeKey(*ElementsOf(input)) && SameContents(known.elements, *ElementsOf(input))));
  };
  std::shared_ptr<Entry> entry = context_.cache.Find<Entry>(CacheKey(inputs), [&](const Entry& e) {
    return std::ranges::equal(e.key, inputs, is_same) && e.layouts == layouts;
  });
  if (entry != nullptr && !entry->is_latest) entry->came_again = true;
  return entry;
}

std::shared_ptr<const Executable> Compiler::ExecutableOf(const std::shared_ptr<Entry>& entry) {
  if (entry == nullptr || !entry->executable) return nullptr;
  return {entry, &*entry->executable};
}

std::shared_ptr<const Executable> Compiler::Known(std::span<const Tensor> inputs,
                                                  const Layouts& layouts) {
  return ExecutableOf(Find(inputs, layouts));
}

Compiler::Result Compiler::For(std::span<const Tensor> inputs, const Layouts& layouts,
                               RunRequest& request) {
  Key key;
  key.reserve(inputs.size());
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
  return FindOrCompile(std::move(key), layouts, request,
                       request.recurs ? Keeping::kOnTrial : Keeping::kNone);
}

Compiler::Result Compiler::ForShapes(const ShapeMap& shapes) {
  BRAID_ASSIGN_OR_RETURN(Key key, KeyOf(shapes));
  RunRequest patient;
  return FindOrCompile(std::move(key), {}, patient, Keeping::kProgram);
}

Compiler::Result Compiler::ForBucketOf(const ShapeMap& shapes) {
  BRAID_ASSIGN_OR_RETURN(Key key, KeyOf(shapes));
  const std::scoped_lock lock(context_.mutex);
  shapes_vary_ = true;
  envelope_ = nullptr;
  return Compile(std::move(key), {}, Keeping::kBucket);
}

absl::StatusOr<Compiler::Key> Compiler::KeyOf(const ShapeMap& shapes) const {
  Graph bound = InputsOf(model_);
  BRAID_RETURN_IF_ERROR(BindInputShapes(bound, shapes));
  Key key;
  for (size_t i = 0; i < bound.inputs.size(); ++i) {
    const auto& [name, facts] = bound.values[bound.inputs[i]];
    if (settles_a_shape_[model_.inputs[i]]) {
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

Compiler::Result Compiler::FindOrCompile(Key key, const Layouts& layouts, RunRequest& request,
                                         Keeping keeping) {
  const auto find = [&] { return ExecutableOf(Find<InputShape>(key, layouts)); };
  if (std::shared_ptr<const Executable> known = find()) return known;
  return PlanInTurn(context_.mutex, request, [&]() -> Result {
    if (std::shared_ptr<const Executable> known = find()) return known;
    return Compile(std::move(key), layouts, keeping);
  });
}

Compiler::Result Compiler::Compile(Key key, const Layouts& layouts, Keeping keeping) {
  const std::shared_ptr<Specialization> before = current_;
  BRAID_ASSIGN_OR_RETURN(Program program, Revised(key, layouts));
  const bool is_another = before != nullptr && current_ != before;
  // Only a program that is kept can be revised.
  std::unique_ptr<ProgramReviser> reviser = std::move(reviser_);
  BRAID_ASSIGN_OR_RETURN(Executable verified,
                         Arranged(key, layouts, std::move(program), keeping == Keeping::kBucket));
  if (frames_that_capture_ > 0 && CanCapture(verified)) {
    verified.captures.resize(frames_that_capture_);
    verified.warn = WarningsOf(context_.options);
  }
  shapes_vary_ = true;
  const auto entry = std::make_shared<Entry>(std::move(key), layouts, std::move(verified));
  if (const std::shared_ptr<Entry> earlier = Find<InputShape>(entry->key, layouts)) {
    keeping = Keeping::kProgram;
    entry->came_again = earlier->came_again.load();
    context_.cache.Remove(CacheKey<InputShape>(entry->key), earlier.get());
  }
  latest_ = entry;
  reviser_ = std::move(reviser);
  // It may outlive its specialization, and then holds that one's constants alone.
  Keep(entry, is_another ? current_->cost().constant_bytes : 0, keeping);
  return ExecutableOf(entry);
}

void Compiler::Keep(const std::shared_ptr<Entry>& entry, int64_t constant_bytes, Keeping keeping) {
  if (keeping == Keeping::kNone) return;
  auto bytes = static_cast<int64_t>(sizeof(Entry) + entry->key.size() * sizeof(InputShape));
  for (const InputShape& input : entry->key) bytes += input.elements.bytes();
  bytes += static_cast<int64_t>(entry->layouts.size() * sizeof(Layout));
  if (entry->executable) bytes += HeldBytes(*entry->executable);
  context_.cache.Put(CacheKey<InputShape>(entry->key), entry, {bytes, constant_bytes},
                     keeping == Keeping::kOnTrial);
}

absl::StatusOr<std::shared_ptr<Specialization>> Compiler::Specialized(const Key& key) {
  const auto key_of = [&](const Specialization* own) {
    return ShapeCache::Key{&specializations_, absl::HashOf(own)};
  };
  std::erase_if(specializations_, [](const auto& each) { return each.expired(); });
  std::shared_ptr<Specialization> found;
  for (auto each = specializations_.begin(); each != specializations_.end(); ++each) {
    found = each->lock();
    if (found != nullptr && found->Reshape(key)) {
      specializations_.erase(each);
      break;
    }
    found = nullptr;
  }
  if (found == nullptr) {
    BRAID_ASSIGN_OR_RETURN(found,
                           Specialization::Create(model_, source_, key, context_.ForPasses(role_)));
  }
  specializations_.push_front(found);
  context_.cache.Put(key_of(found.get()), found, found->cost());
  if (specializations_.size() > kMaxSpecializations) {
    const Specialization* oldest = specializations_.back().lock().get();
    specializations_.pop_back();
    context_.cache.Remove(key_of(oldest), oldest);
  }
  return found;
}

absl::StatusOr<Program> Compiler::Revised(const Key& key, const Layouts& layouts) {
  BRAID_ASSIGN_OR_RETURN(const std::shared_ptr<Specialization> specialization, Specialized(key));
  std::unique_ptr<ProgramReviser> reviser = std::move(reviser_);
  if (latest_ != nullptr) latest_->is_latest = false;
  std::vector<char> changed = specialization->TakeChanges();
  // If it is spoiled, it still keeps the packed weights until the next has them.
  Program program;
  if (reviser != nullptr && specialization == current_ && latest_->layouts == layouts) {
    program = TakeLatest();
    if (reviser->Revise(program, std::move(changed))) {
      reviser_ = std::move(reviser);
      return program;
    }
  }
  reviser = nullptr;
  current_ = specialization;
  return LowerGraph(specialization->graph(), layouts, &reviser_);
}

// A KV cache passes through each length once, so its program is not copied unless it is in use or
// its shapes have come again.
Program Compiler::TakeLatest() {
  const std::shared_ptr<Entry> entry = std::move(latest_);
  // The cache holds it too.
  if (buckets_.has_caches() && !entry->came_again && entry.use_count() == 2) {
    context_.cache.Remove(CacheKey<InputShape>(entry->key), entry.get());
    // Another thread may have found it meanwhile.
    if (entry.use_count() == 1 && !entry->came_again) {
      Program program = std::move(entry->executable.value().program);
      Keep(std::make_shared<Entry>(std::move(entry->key), std::move(entry->layouts), std::nullopt,
                                   false),
           0, Keeping::kOnTrial);
      return program;
    }
  }
  return entry->executable.value().program;
}

absl::StatusOr<Executable> Compiler::Arranged(const Key& key, const Layouts& layouts,
                                              Program program, bool keeps_bucket) {
  const auto has_grown = [](const InputShape& now, const InputShape& before) {
    return std::ranges::equal(now.shape, before.shape, std::greater_equal<>());
  };
  // Shapes that have grown within a bucket are still in it.
  if (envelope_ != nullptr && buckets_.AreByExtents() &&
      std::ranges::equal(key, enveloped_, has_grown) && envelope_->Holds(program.workload)) {
    return Executable(std::move(program), envelope_->arrangement());
  }
  envelope_ = nullptr;
  if (shapes_vary_) {
    const auto lower = [&](const ShapeMap& shapes) -> absl::StatusOr<Program> {
      Key bound;
      for (ValueId id : model_.inputs)
        bound.push_back({ToShape(shapes.at(model_.values[id].name))});
      BRAID_ASSIGN_OR_RETURN(const std::shared_ptr<Specialization> widest, Specialized(bound));
      return LowerGraph(widest->graph(), layouts, nullptr);
    };
    const auto arrange = [&](const Workload& workload) -> absl::StatusOr<Buckets::Shared> {
      BRAID_ASSIGN_OR_RETURN(std::shared_ptr<const Arrangement> arrangement, BuildPlan(workload));
      return std::make_shared<const Envelope>(workload, std::move(arrangement), device_);
    };
    enveloped_ = key;
    envelope_ =
        buckets_.AreByExtents()
            ? buckets_.For(NameShapes(model_, key), layouts, program, lower, arrange, keeps_bucket)
            : buckets_.ForSteps(program.workload, arrange, keeps_bucket);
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
