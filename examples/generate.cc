// Generates token ids greedily with a decoder that was exported with its key-value cache:
//
//   generate MODEL.onnx COUNT PROMPT_ID...
//
// The model takes input_ids, past_key_values.* and, if it likes, attention_mask and position_ids.
// It gives float32 logits and present.*. The cache stays on the device and grows in place.

#include <braid/braid.h>

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <iostream>
#include <numeric>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace {

constexpr std::string_view kPast = "past_key_values";
constexpr int kTokenAxis = 2;

braid::Status Invalid(const std::string& message) {
  return {braid::StatusCode::kInvalidArgument, message};
}

// Room for `capacity` tokens of one sequence, under the name of each past input.
braid::StatusOr<braid::TensorMap> AllocateCaches(const braid::Session& session, int64_t capacity) {
  braid::TensorMap caches;
  for (const auto& [name, dtype, shape] : session.inputs()) {
    if (!name.starts_with(kPast)) continue;
    const bool suits = shape && shape->size() == 4;
    const int64_t heads = suits ? (*shape)[1].extent().value_or(0) : 0;
    const int64_t size = suits ? (*shape)[3].extent().value_or(0) : 0;
    if (heads == 0 || size == 0) {
      return Invalid(name + " must be [batch, heads, tokens, size], with fixed heads and size");
    }
    BRAID_ASSIGN_OR_RETURN(auto cache, session.Allocate(dtype, {1, heads, capacity, size}));
    caches.Set(name, cache);
  }
  return caches;
}

braid::StatusOr<int64_t> VocabularySize(const braid::Session& session) {
  for (const auto& [name, dtype, shape] : session.outputs()) {
    if (name != "logits" || dtype != braid::kFloat32 || !shape || shape->size() != 3) continue;
    if (const int64_t size = shape->back().extent().value_or(0); size > 0) return size;
  }
  return Invalid("the model must give float32 logits of shape [batch, tokens, vocabulary]");
}

// Feeds the `ids` that follow `past` tokens, and returns the likeliest next one.
braid::StatusOr<int64_t> Step(const braid::Session& session, const braid::TensorMap& caches,
                              int64_t past, const std::vector<int64_t>& ids) {
  const int64_t count = std::ssize(ids);
  braid::TensorMap inputs;
  for (const braid::ValueInfo& input : session.inputs()) {
    std::vector<int64_t> row = ids;
    if (input.name == "attention_mask") {
      row.assign(past + count, 1);
    } else if (input.name == "position_ids") {
      std::iota(row.begin(), row.end(), past);
    } else if (input.name != "input_ids") {
      continue;
    }
    BRAID_ASSIGN_OR_RETURN(auto tensor, braid::Tensor::FromValues({1, std::ssize(row)}, row));
    inputs.Set(input.name, tensor);
  }

  BRAID_ASSIGN_OR_RETURN(const int64_t vocabulary, VocabularySize(session));
  BRAID_ASSIGN_OR_RETURN(auto logits,
                         braid::Tensor::Allocate(braid::kFloat32, {1, count, vocabulary}));
  braid::TensorMap outputs = {{"logits", logits}};
  for (const auto& [name, cache] : caches) {
    // The present starts where the past does, so the run writes only the new tokens.
    BRAID_ASSIGN_OR_RETURN(auto before, cache.Slice(kTokenAxis, 0, past));
    BRAID_ASSIGN_OR_RETURN(auto after, cache.Slice(kTokenAxis, 0, past + count));
    inputs.Set(name, before);
    outputs.Set("present" + name.substr(kPast.size()), after);
  }
  BRAID_RETURN_IF_ERROR(session.RunInto(inputs, outputs));
  const std::span<float> last = logits.values<float>().last(vocabulary);
  return std::ranges::max_element(last) - last.begin();
}

braid::Status Generate(std::span<char*> arguments) {
  if (arguments.size() < 3) return Invalid("usage: generate MODEL.onnx COUNT PROMPT_ID...");
  std::vector<int64_t> ids;
  for (const std::string_view text : arguments.subspan(1)) {
    uint32_t number = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
    if (error != std::errc() || end != text.end()) {
      return Invalid("\"" + std::string(text) + "\" is not a count or a token id");
    }
    ids.push_back(number);
  }
  const int64_t count = ids.front();
  ids.erase(ids.begin());

  BRAID_ASSIGN_OR_RETURN(auto graph, braid::LoadOnnx(arguments[0]));
  BRAID_ASSIGN_OR_RETURN(auto session, braid::Session::Create(graph));
  BRAID_ASSIGN_OR_RETURN(auto caches, AllocateCaches(session, std::ssize(ids) + count));
  for (int64_t made = 0, past = 0; made < count; ++made) {
    BRAID_ASSIGN_OR_RETURN(const int64_t next, Step(session, caches, past, ids));
    std::cout << next << '\n' << std::flush;
    past += std::ssize(ids);
    ids = {next};
  }
  std::cerr << session.plans_built() << " plans\n";
  return {};
}

}  // namespace

int main(int argc, char** argv) {
  const braid::Status status = Generate(std::span(argv, argc).subspan(1));
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
}
