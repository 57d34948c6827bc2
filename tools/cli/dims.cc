#include "tools/cli/dims.h"

#include <algorithm>
#include <iterator>
#include <random>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "tools/cli/elements.h"
#include "tools/cli/errors.h"

namespace braid::cli {
namespace {

// Above any extent, and low enough that a sum of them does not overflow.
constexpr int64_t kLargestDim = int64_t{1} << 48;

bool ParseExtent(std::string_view text, int64_t& extent) {
  return absl::SimpleAtoi(text, &extent) && extent >= 0 && extent <= kLargestDim;
}

// The library quotes a name that is no identifier.
std::string_view NameOf(const Dimension& dimension) {
  return absl::StripSuffix(absl::StripPrefix(dimension.symbol(), "`"), "`");
}

std::vector<std::string> TermsOf(std::string_view name) {
  std::vector<std::string> terms = absl::StrSplit(name, '+');
  for (std::string& term : terms) absl::StripAsciiWhitespace(&term);
  return terms;
}

StatusOr<int64_t> ExtentUnder(const DimRanges& dims, const Dimension& dimension) {
  if (dimension.extent()) return *dimension.extent();
  const std::string_view name = NameOf(dimension);
  if (name.empty()) return Invalid("a dimension has no name, so pass --shape");
  if (const auto set = dims.find(name); set != dims.end()) return set->second.most;
  int64_t sum = 0;
  for (const std::string& term : TermsOf(name)) {
    int64_t extent = 0;
    if (const auto set = dims.find(term); set != dims.end()) {
      extent = set->second.most;
    } else if (!ParseExtent(term, extent)) {
      return Invalid("also pass --dim ", term, "=N");
    }
    sum += extent;
  }
  return sum;
}

}  // namespace

StatusOr<std::pair<std::string, DimRange>> ParseDim(std::string_view text) {
  const size_t equals = text.rfind('=');
  const std::vector<std::string_view> bounds = absl::StrSplit(text.substr(equals + 1), ':');
  DimRange range{.is_drawn = bounds.size() == 2};
  if (equals == std::string_view::npos || equals == 0 || bounds.size() > 2 ||
      !ParseExtent(bounds.front(), range.least) || !ParseExtent(bounds.back(), range.most) ||
      range.least > range.most) {
    return Invalid("expected a dimension's name and its extent or range, as in seq=128 or ",
                   "seq=4:256, not \"", text, "\"");
  }
  return std::pair(std::string(text.substr(0, equals)), range);
}

std::vector<std::string> DimNames(const ValueInfo& input) {
  std::vector<std::string> names;
  if (!input.shape) return names;
  for (const Dimension& dimension : *input.shape) {
    if (dimension.symbol().empty()) continue;
    names.emplace_back(NameOf(dimension));
    std::ranges::copy(TermsOf(NameOf(dimension)), std::back_inserter(names));
  }
  return names;
}

StatusOr<std::vector<int64_t>> ShapeUnder(const DimRanges& dims, const ValueInfo& input) {
  const std::string label = absl::StrCat("input \"", input.name, "\" is ", input.ShapeText());
  if (!input.shape) return Invalid(label, ": pass --shape");
  std::vector<int64_t> shape;
  for (const Dimension& dimension : *input.shape) {
    BRAID_ASSIGN_OR_RETURN(shape.emplace_back(), Annotate(label, ExtentUnder(dims, dimension)));
  }
  return shape;
}

InputDraws::InputDraws(DimRanges dims, const std::vector<ValueInfo>& generated, uint64_t seed)
    : dims_(std::move(dims)), seed_(seed) {
  const auto is_drawn = [&](const std::string& name) {
    const auto set = dims_.find(name);
    return set != dims_.end() && set->second.is_drawn;
  };
  for (const ValueInfo& input : generated) {
    if (std::ranges::any_of(DimNames(input), is_drawn)) varying_.push_back(input);
  }
}

StatusOr<TensorMap> InputDraws::ForRun(int64_t run, TensorMap inputs) const {
  const std::string seed = absl::StrCat(seed_, "/", run, "/");
  std::seed_seq sequence(seed.begin(), seed.end());
  std::mt19937_64 engine(sequence);
  DimRanges drawn = dims_;
  for (auto& [name, range] : drawn) {
    if (!range.is_drawn) continue;
    const auto choices = static_cast<uint64_t>(range.most - range.least + 1);
    range.most = range.least + static_cast<int64_t>(engine() % choices);
  }
  for (const ValueInfo& input : varying_) {
    BRAID_ASSIGN_OR_RETURN(std::vector<int64_t> shape, ShapeUnder(drawn, input));
    BRAID_ASSIGN_OR_RETURN(Tensor tensor,
                           RandomTensor(input.dtype, std::move(shape), seed + input.name));
    inputs.Set(input.name, std::move(tensor));
  }
  return inputs;
}

}  // namespace braid::cli
