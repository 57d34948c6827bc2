// Einsum. Inference settles `labels`: a number for each axis of each operand in turn, and then for
// each axis of the result. A letter has its code, and the axes of an ellipsis count up to -1.

#include <algorithm>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "engine/ops/families.h"
#include "engine/ops/infer_context.h"

namespace braid::engine {
namespace {

using Context = InferContext;

using Labels = std::vector<int64_t>;

constexpr char kEllipsis = '.';

// The operands' terms and then the result's, with one character for an ellipsis.
absl::StatusOr<std::vector<std::string>> ParseTerms(const std::string& equation, size_t operands) {
  const std::vector<std::string> sides =
      absl::StrSplit(absl::StrReplaceAll(equation, {{" ", ""}}), "->");
  std::vector<std::string> terms = absl::StrSplit(sides[0], ',');
  if (sides.size() > 2) return Invalid("it has several arrows");
  if (terms.size() != operands) return Invalid("it does not have ", operands, " operands");
  if (sides.size() == 2) {
    terms.push_back(sides[1]);
  } else {
    std::string once;
    std::ranges::copy_if(sides[0], std::back_inserter(once), [&](char letter) {
      return absl::ascii_isalpha(letter) && std::ranges::count(sides[0], letter) == 1;
    });
    std::ranges::sort(once);
    terms.push_back("..." + once);
  }
  for (std::string& term : terms) {
    const size_t dots = term.find("...");
    if (dots != std::string::npos) term.erase(dots, 3);
    if (!std::ranges::all_of(term, absl::ascii_isalpha)) {
      return Invalid("a term may hold only letters and one ellipsis");
    }
    if (dots != std::string::npos) term.insert(dots, 1, kEllipsis);
  }
  return terms;
}

Labels Number(std::string_view term, int64_t ellipsis_axes) {
  Labels labels;
  for (unsigned char letter : term) {
    if (letter != kEllipsis) labels.push_back(letter);
    for (int64_t label = -ellipsis_axes; letter == kEllipsis && label < 0; ++label) {
      labels.push_back(label);
    }
  }
  return labels;
}

absl::Status InferFromEquation(Context& context) {
  BRAID_ASSIGN_OR_RETURN(const std::vector<std::string> terms,
                         ParseTerms(context.node().String("equation"), context.input_count()));
  Labels settled;
  std::map<int64_t, Dim> extents;
  Dims batch;
  for (int index = 0; index < context.input_count(); ++index) {
    const MaybeDims& shape = context.shape(index);
    if (!shape) {
      context.SetOutput(0, context.dtype(0), std::nullopt);
      return absl::OkStatus();
    }
    const Labels labels = Number(terms[index], std::ssize(*shape) - std::ssize(terms[index]) + 1);
    if (labels.size() != shape->size()) {
      return Invalid("term ", index, " does not suit ", context.ShapeText(index));
    }
    Dims own_batch;
    for (size_t axis = 0; axis < labels.size(); ++axis) {
      const Dim& extent = (*shape)[axis];
      if (labels[axis] < 0) {
        own_batch.push_back(extent);
        continue;
      }
      // A letter broadcasts between operands, but not along a diagonal.
      const size_t first = std::ranges::find(labels, labels[axis]) - labels.begin();
      Dim& known = extents.try_emplace(labels[axis], extent).first->second;
      const absl::StatusOr<Dims> both = BroadcastShapes({known}, {extent});
      if (!both.ok() || !context.Unify((*shape)[first], extent)) {
        return Invalid(std::string(1, static_cast<char>(labels[axis])), " is both ",
                       (both.ok() ? (*shape)[first] : known).ToString(), " and ",
                       extent.ToString());
      }
      known = both->front();
    }
    BRAID_ASSIGN_OR_RETURN(batch, BroadcastShapes(batch, own_batch));
    settled.insert(settled.end(), labels.begin(), labels.end());
  }
  Dims shape;
  const Labels result = Number(terms.back(), std::ssize(batch));
  for (int64_t label : result) {
    if (std::ranges::count(result, label) > 1 || (label >= 0 && !extents.contains(label))) {
      return Invalid("the result's letters must differ, and be among the operands'");
    }
    shape.push_back(label < 0 ? batch.end()[label] : extents[label]);
    settled.push_back(label);
  }
  context.Settle("labels", settled);
  context.SetOutput(0, context.dtype(0), shape);
  return absl::OkStatus();
}

absl::Status InferEinsum(Context& context) {
  BRAID_RETURN_IF_ERROR(context.RequireSameType(0, context.input_count() - 1, Context::kNumbers));
  return Annotate(absl::StrCat("equation \"", context.node().String("equation"), "\""),
                  InferFromEquation(context));
}

}  // namespace

std::vector<Schema> EinsumSchemas() {
  return {{.op = "Einsum",
           .kind = Schema::kComposite,
           .max_inputs = Schema::kAnyNumber,
           .attributes = {{"equation", "", AttributeSpec::kRequired},
                          {"labels", Labels(), AttributeSpec::kOptional}},
           .infer = InferEinsum}};
}

}  // namespace braid::engine
