#include "tools/benchmarks/tasks.h"

#include <algorithm>
#include <numeric>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "tools/benchmarks/measure.h"

namespace braid::benchmarks {
namespace {

void Require(bool condition, const std::string& message) {
  if (!condition) Check(Status(StatusCode::kInvalidArgument, message));
}

class RepeatTask final : public Task {
 public:
  RepeatTask(const Session& session, TensorMap inputs)
      : session_(session), inputs_(std::move(inputs)), outputs_(Must(session.Run(inputs_))) {}

  double Turn(double seconds) override {
    constexpr double kWarmUpShare = 0.15;
    const double warm_up_ms = MedianMs(seconds * kWarmUpShare, 1);
    return warm_up_ms > seconds * 1e3 ? warm_up_ms : MedianMs(seconds, 2);
  }

  TensorMap outputs() const override { return outputs_; }

 private:
  double MedianMs(double seconds, size_t least_runs) {
    std::vector<double> times;
    const Clock::time_point begin = Clock::now();
    while (times.size() < least_runs || MsSince(begin) < seconds * 1e3) {
      const Clock::time_point start = Clock::now();
      Check(session_.RunInto(inputs_, outputs_));
      times.push_back(MsSince(start));
    }
    std::ranges::sort(times);
    return std::midpoint(times[(times.size() - 1) / 2], times[times.size() / 2]);
  }

  const Session& session_;
  TensorMap inputs_;
  TensorMap outputs_;
};

class RequestsTask final : public Task {
 public:
  RequestsTask(const Session& session, std::vector<TensorMap> requests)
      : session_(session), requests_(std::move(requests)) {}

  double Turn(double /*seconds*/) override {
    const Clock::time_point start = Clock::now();
    for (const TensorMap& request : requests_) outputs_ = Must(session_.Run(request));
    return MsSince(start) / static_cast<double>(requests_.size());
  }

  TensorMap outputs() const override { return outputs_; }

 private:
  const Session& session_;
  std::vector<TensorMap> requests_;
  TensorMap outputs_;
};

// The cache grows in place, as in docs/guide/kv-cache.md.
class DecodeTask final : public Task {
 public:
  DecodeTask(const Session& session, std::span<const int64_t> ids, const Decoding& decoding)
      : session_(session),
        tokens_per_turn_(decoding.tokens_per_turn),
        has_positions_(decoding.has_positions),
        vocabulary_(Extent(session.outputs().front(), 2)) {
    Require(decoding.prompt > 0 && decoding.prompt <= std::ssize(ids), "the prompt does not fit");
    for (const auto& [name, empty] : decoding.caches) {
      caches_.Set(name, Must(session.Allocate(
                            kFloat32, {empty.at(0), empty.at(1), decoding.capacity, empty.at(3)})));
    }
    const int64_t steps = std::ssize(ids) - decoding.prompt + 1;
    checked_ = Must(Tensor::Allocate(kFloat32, {1, steps, vocabulary_}));
    float* next_row =
        std::ranges::copy(Step(ids.first(decoding.prompt)), checked_.values<float>().data()).out;
    for (const int64_t id : ids.subspan(decoding.prompt)) {
      next_row = std::ranges::copy(Step(std::vector{id}), next_row).out;
    }
  }

  double Turn(double /*seconds*/) override {
    Step(std::vector{next_});
    const Clock::time_point start = Clock::now();
    for (int64_t i = 0; i < tokens_per_turn_; ++i) Step(std::vector{next_});
    return MsSince(start) / static_cast<double>(tokens_per_turn_);
  }

  TensorMap outputs() const override { return {{"logits", checked_}}; }

 private:
  static constexpr std::string_view kPast = "past_key_values";
  static constexpr int kTokenAxis = 2;

  static int64_t Extent(const ValueInfo& value, size_t axis) {
    const bool has_axis = value.shape && axis < value.shape->size();
    const int64_t extent = has_axis ? (*value.shape)[axis].extent().value_or(0) : 0;
    Require(extent > 0, value.name + " has no fixed extent on axis " + std::to_string(axis));
    return extent;
  }

  static Tensor Row(const std::vector<int64_t>& values) {
    return Must(Tensor::FromValues({1, std::ssize(values)}, values));
  }

  // Returns the last token's logits, which are valid until the next step.
  std::span<const float> Step(std::span<const int64_t> ids) {
    const int64_t count = std::ssize(ids);
    TensorMap inputs = {{"input_ids", Row({ids.begin(), ids.end()})},
                        {"attention_mask", Row(std::vector<int64_t>(past_ + count, 1))}};
    if (has_positions_) {
      std::vector<int64_t> positions(count);
      std::iota(positions.begin(), positions.end(), past_);
      inputs.Set("position_ids", Row(positions));
    }
    if (!logits_.has_value() || logits_.size() != count * vocabulary_) {
      logits_ = Must(Tensor::Allocate(kFloat32, {1, count, vocabulary_}));
    }
    TensorMap outputs = {{"logits", logits_}};
    for (const auto& [name, cache] : caches_) {
      inputs.Set(name, Must(cache.Slice(kTokenAxis, 0, past_)));
      outputs.Set("present" + name.substr(kPast.size()),
                  Must(cache.Slice(kTokenAxis, 0, past_ + count)));
    }
    Check(session_.RunInto(inputs, outputs));
    const std::span<float> last = logits_.values<float>().last(vocabulary_);
    next_ = std::ranges::max_element(last) - last.begin();
    past_ += count;
    return last;
  }

  const Session& session_;
  int64_t tokens_per_turn_;
  bool has_positions_;
  int64_t vocabulary_;
  TensorMap caches_;
  Tensor checked_;
  Tensor logits_;
  int64_t past_ = 0;
  int64_t next_ = 0;
};

}  // namespace

std::unique_ptr<Task> Repeat(const Session& session, TensorMap inputs) {
  return std::make_unique<RepeatTask>(session, std::move(inputs));
}

std::unique_ptr<Task> Requests(const Session& session, std::vector<TensorMap> requests) {
  return std::make_unique<RequestsTask>(session, std::move(requests));
}

std::unique_ptr<Task> Decode(const Session& session, const Tensor& ids, const Decoding& decoding) {
  return std::make_unique<DecodeTask>(session, ids.values<int64_t>(), decoding);
}

}  // namespace braid::benchmarks
