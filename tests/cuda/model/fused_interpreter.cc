#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstring>
#include <type_traits>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "kernels/portable/dispatch.h"
#include "tests/cuda/model/fused.h"

namespace braid::cuda::model {
namespace {

// One element of any type, in its first bytes.
using Cell = uint64_t;

struct Step {
  using Function = Cell (*)(const Step& step, const Cell* cells, bool& fault);

  Function function = nullptr;
  std::array<int, 3> operands = {};
  float alpha = 0;
};

template <class T>
T Read(const Cell& cell) {
  T value;
  std::memcpy(&value, &cell, sizeof(T));
  return value;
}

template <class Out, class Functor, class... In>
Cell RunStep(const Step& step, const Cell* cells, bool& fault) {
  Functor functor;
  if constexpr (requires { functor.alpha; }) functor.alpha = step.alpha;
  const Out result = [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    return fusion::Evaluate<Out>(functor, fault, Read<In>(cells[step.operands[kIndex]])...);
  }(std::index_sequence_for<In...>{});
  Cell cell = 0;
  std::memcpy(&cell, &result, sizeof(Out));
  return cell;
}

using engine::VisitType;

template <class Functor, class T, class... Rest>
Step::Function ListedStep() {
  using Wide = portable::ComputeType<T>;
  if constexpr (Functor::template kAccepts<Wide>) {
    using Result = std::invoke_result_t<Functor, Wide, portable::ComputeType<Rest>...>;
    return RunStep<std::conditional_t<std::is_same_v<Result, bool>, bool, T>, Functor, T, Rest...>;
  } else {
    return nullptr;
  }
}

template <class... In, class... Functors>
Step::Function FindListed(portable::FunctorList<Functors...> /*list*/, std::string_view name) {
  for (const auto& [listed, function] :
       {std::pair(Functors::kName, ListedStep<Functors, In...>())...}) {
    if (name == listed) return function;
  }
  return nullptr;
}

// Null if the functor does not take these types.
Step::Function FindStep(std::string_view name, DType result, const std::vector<DType>& operands) {
  return VisitType(operands.back(), [&]<class T>(std::type_identity<T>) -> Step::Function {
    if (name == "Where") return RunStep<T, fusion::Where, bool, T, T>;
    if (name == "Cast") {
      return VisitType(result, []<class To>(std::type_identity<To>) -> Step::Function {
        return RunStep<To, fusion::Cast, T>;
      });
    }
    if (name == "Pow") {
      return VisitType(result, []<class Base>(std::type_identity<Base>) -> Step::Function {
        if constexpr (std::is_same_v<Base, bool> || std::is_same_v<T, bool>) {
          return nullptr;
        } else {
          return RunStep<Base, fusion::Pow, Base, T>;
        }
      });
    }
    return operands.size() == 1 ? FindListed<T>(portable::UnaryFunctors{}, name)
                                : FindListed<T, T>(portable::BinaryFunctors{}, name);
  });
}

// The text after the first `before`, up to one of the characters of `ends`.
std::string_view Field(std::string_view text, std::string_view before, std::string_view ends) {
  const size_t start = text.find(before);
  if (start == std::string_view::npos) return {};
  text.remove_prefix(start + before.size());
  return text.substr(0, text.find_first_of(ends));
}

absl::StatusOr<DType> ParseType(std::string_view name) {
  constexpr std::pair<std::string_view, DType> kTypes[] = {
      {"bool", kBool},         {"signed char", kInt8},      {"unsigned char", kUInt8},
      {"short", kInt16},       {"unsigned short", kUInt16}, {"int", kInt32},
      {"uint32_t", kUInt32},   {"int64_t", kInt64},         {"uint64_t", kUInt64},
      {"Float16", kFloat16},   {"float", kFloat32},         {"double", kFloat64},
      {"BFloat16", kBFloat16},
  };
  for (const auto& [spelling, dtype] : kTypes) {
    if (name == spelling) return dtype;
  }
  return engine::Invalid("unknown type ", name);
}

// From a line such as `const auto x2 = Apply<float>(portable::Add{}, fault, x0, x1);`.
absl::StatusOr<Step> ParseStep(std::string_view line, DType result,
                               const std::vector<DType>& earlier) {
  Step step;
  std::vector<DType> operands;
  for (std::string_view number : absl::StrSplit(Field(line, "fault, x", ")"), ", x")) {
    size_t value = 0;
    if (!absl::SimpleAtoi(number, &value) || value >= earlier.size() ||
        operands.size() == step.operands.size()) {
      return engine::Invalid("bad operands in ", line);
    }
    step.operands[operands.size()] = static_cast<int>(value);
    operands.push_back(earlier[value]);
  }
  if (uint32_t bits = 0; absl::SimpleAtoi(Field(line, "BitCast<float>(", "U"), &bits)) {
    step.alpha = std::bit_cast<float>(bits);
  }
  const std::string_view functor = Field(line, ">(", "{");
  step.function = FindStep(absl::StripPrefix(functor, "portable::"), result, operands);
  if (step.function == nullptr) return engine::Invalid("no such functor in ", line);
  return step;
}

struct Program {
  void operator()(const fusion::Args& args) const {
    const size_t inputs = element_bytes.size() - 1;
    std::vector<Cell> cells(inputs + steps.size());
    bool fault = false;
    for (int64_t item = args.items; item-- > 0;) {
      const fusion::Site site = fusion::Locate(args, width, item);
      for (int lane = 0; lane < site.count; ++lane) {
        const auto element = [&](size_t i) {
          return static_cast<std::byte*>(args.data[i]) +
                 (site.offsets[i] + lane * args.axes[0].strides[i]) * element_bytes[i];
        };
        for (size_t i = 1; i <= inputs; ++i) {
          const bool truth = *element(i) != std::byte{0};
          const void* loaded = input_is_bool[i - 1] ? static_cast<const void*>(&truth) : element(i);
          std::memcpy(&cells[i - 1], loaded, element_bytes[i]);
        }
        for (size_t i = 0; i < steps.size(); ++i) {
          cells[inputs + i] = steps[i].function(steps[i], cells.data(), fault);
        }
        std::memcpy(element(0), &cells.back(), element_bytes[0]);
      }
    }
    uint32_t none = 0;
    if (fault) std::atomic_ref(*args.fault_word).compare_exchange_strong(none, args.fault_code);
  }

  int width = 0;
  std::vector<int> element_bytes = {0};
  std::vector<bool> input_is_bool;
  std::vector<Step> steps;
};

}  // namespace

absl::StatusOr<Interpreted> Interpret(std::string_view source) {
  const std::string_view kernel =
      source.substr(std::min(source.rfind("__global__"), source.size()));
  Program program;
  std::vector<DType> types;
  for (std::string_view line : absl::StrSplit(kernel, '\n')) {
    if (!absl::StrContains(line, absl::StrCat("const auto x", types.size(), " = "))) continue;
    BRAID_ASSIGN_OR_RETURN(const DType dtype, ParseType(Field(line, "<", ",>")));
    if (absl::StrContains(line, "= Load<")) {
      program.element_bytes.push_back(DTypeSize(dtype));
      program.input_is_bool.push_back(dtype == kBool);
    } else {
      BRAID_ASSIGN_OR_RETURN(program.steps.emplace_back(), ParseStep(line, dtype, types));
    }
    types.push_back(dtype);
  }
  if (program.steps.empty() || !absl::SimpleAtoi(Field(kernel, "kWidth = ", ";"), &program.width) ||
      Field(kernel, "Store(args, site, x", ")") != absl::StrCat(types.size() - 1)) {
    return engine::Invalid("this is not the source of a fused kernel");
  }
  program.element_bytes[0] = DTypeSize(types.back());
  return Interpreted{program.element_bytes, program};
}

}  // namespace braid::cuda::model
