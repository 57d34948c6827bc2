// Where a function has a corner, the rules take the side that PyTorch takes.

#include <algorithm>
#include <numbers>

#include "engine/core/first_real.h"
#include "engine/training/gradients/backward.h"

namespace braid::engine {
namespace {

Term IsPositive(const Term& x) { return x.Test("Greater", {0}); }

struct Unary {
  std::string_view op;
  Term (*gradient)(const Term& g, const Term& x, const Term& y, const Node& node);
};

// NOLINTBEGIN(readability-named-parameter): each formula names what it needs.
using In = const Term&;
constexpr Unary kUnaries[] = {
    {"Cast", [](In g, In, In, const Node&) { return g; }},
    {"Neg", [](In g, In, In, const Node&) { return g.Op("Neg"); }},
    {"Abs", [](In g, In x, In, const Node&) { return g * x.Op("Sign"); }},
    {"Relu", [](In g, In, In y, const Node&) { return Where(IsPositive(y), g, 0); }},
    {"LeakyRelu",
     [](In g, In x, In, const Node& n) { return Where(IsPositive(x), g, g * n.Float("alpha")); }},
    {"Elu", [](In g, In x, In y,
               const Node& n) { return Where(IsPositive(x), g, g * (y + n.Float("alpha"))); }},
    {"Gelu", [](In g, In x, In, const Node& n) { return g.Op("GeluGrad", {x}, n.attributes); }},
    {"Sigmoid", [](In g, In, In y, const Node&) { return g * y * (1 - y); }},
    {"Tanh", [](In g, In, In y, const Node&) { return g * (1 - y * y); }},
    {"Softplus", [](In g, In x, In, const Node&) { return g * x.Op("Sigmoid"); }},
    {"Softsign", [](In g, In x, In, const Node&) { return g / (x.Op("Abs") + 1).Op("Pow", {2}); }},
    {"Erf",
     [](In g, In x, In, const Node&) {
       return g * (2 * std::numbers::inv_sqrtpi) * (x * x).Op("Neg").Op("Exp");
     }},
    {"Exp", [](In g, In, In y, const Node&) { return g * y; }},
    {"Log", [](In g, In x, In, const Node&) { return g / x; }},
    // A norm of 0 that nothing depends on, as in normalizing a row of zeros, must not give NaN.
    {"Sqrt",
     [](In g, In, In y, const Node&) { return Where(g.Test("Equal", {0}), 0, g / (y * 2)); }},
    {"Reciprocal", [](In g, In, In y, const Node&) { return g.Op("Neg") * y * y; }},
    {"Sin", [](In g, In x, In, const Node&) { return g * x.Op("Cos"); }},
    {"Cos", [](In g, In x, In, const Node&) { return g.Op("Neg") * x.Op("Sin"); }},
    {"Tan", [](In g, In, In y, const Node&) { return g * (1 + y * y); }},
    {"Asin", [](In g, In x, In, const Node&) { return g / (1 - x * x).Op("Sqrt"); }},
    {"Acos", [](In g, In x, In, const Node&) { return g.Op("Neg") / (1 - x * x).Op("Sqrt"); }},
    {"Atan", [](In g, In x, In, const Node&) { return g / (1 + x * x); }},
    {"Sinh", [](In g, In x, In, const Node&) { return g * x.Op("Cosh"); }},
    {"Cosh", [](In g, In x, In, const Node&) { return g * x.Op("Sinh"); }},
    {"Asinh", [](In g, In x, In, const Node&) { return g / (x * x + 1).Op("Sqrt"); }},
    {"Acosh", [](In g, In x, In, const Node&) { return g / (x * x - 1).Op("Sqrt"); }},
    {"Atanh", [](In g, In x, In, const Node&) { return g / (1 - x * x); }},
};
// NOLINTEND(readability-named-parameter)

absl::Status OfUnary(Backward& back) {
  const Unary& unary = *std::ranges::find(kUnaries, back.node().op, &Unary::op);
  back.Give(0, unary.gradient(back.g(), back.x(), back.y(), back.node()));
  return absl::OkStatus();
}

absl::Status OfSum(Backward& back) {
  if (back.Wants(0)) back.GiveBroadcast(0, back.g());
  if (back.Wants(1)) back.GiveBroadcast(1, back.node().op == "Sub" ? back.g().Op("Neg") : back.g());
  return absl::OkStatus();
}

absl::Status OfMul(Backward& back) {
  for (int input : {0, 1}) {
    if (back.Wants(input)) back.GiveBroadcast(input, back.g() * back.x(1 - input));
  }
  return absl::OkStatus();
}

absl::Status OfDiv(Backward& back) {
  const Term share = back.g() / back.x(1);
  if (back.Wants(0)) back.GiveBroadcast(0, share);
  // Not from the result, which may have been rounded to 16 bits.
  if (back.Wants(1)) back.GiveBroadcast(1, (share * (back.x(0) / back.x(1))).Op("Neg"));
  return absl::OkStatus();
}

absl::Status OfPow(Backward& back) {
  const Term g = back.g();
  const Term base = back.x(0);
  const Term exponent = back.x(1).As(base.dtype());
  const Tensor fixed = back.decomposer().facts(1).constant;
  if (!back.Wants(1) && fixed.has_value() && fixed.size() == 1 && IsFloat(fixed.dtype()) &&
      FirstReal(fixed) == 2) {
    back.GiveBroadcast(0, g * base * 2);
    return absl::OkStatus();
  }
  if (back.Wants(0)) {
    const Term slope = exponent * base.Op("Pow", {exponent - 1});
    back.GiveBroadcast(0, g * Where(exponent.Test("Equal", {0}), 0, slope));
  }
  if (back.Wants(1)) {
    const Term flat = base.Test("Equal", {0}).Op("And", {exponent.Test("GreaterOrEqual", {0})});
    back.GiveBroadcast(1, g * Where(flat, 0, base.Op("Pow", {exponent}) * base.Op("Log")));
  }
  return absl::OkStatus();
}

// Equal operands get a half each.
absl::Status OfExtreme(Backward& back) {
  const Term g = back.g();
  const Term share = Where(back.x(0).Test("Equal", {back.x(1)}), g * 0.5, g);
  for (int input : {0, 1}) {
    if (!back.Wants(input)) continue;
    const Term loses =
        back.x(input).Test(back.node().op == "Max" ? "Less" : "Greater", {back.x(1 - input)});
    back.GiveBroadcast(input, Where(loses, 0, share));
  }
  return absl::OkStatus();
}

absl::Status OfWhere(Backward& back) {
  if (back.Wants(1)) back.GiveBroadcast(1, Where(back.x(0), back.g(), 0));
  if (back.Wants(2)) back.GiveBroadcast(2, Where(back.x(0), 0, back.g()));
  return absl::OkStatus();
}

}  // namespace

std::vector<GradientRule> ElementwiseRules() {
  std::vector<GradientRule> rules = {{"Add", OfSum},     {"Sub", OfSum},    {"Mul", OfMul},
                                     {"Div", OfDiv},     {"Pow", OfPow},    {"Min", OfExtreme},
                                     {"Max", OfExtreme}, {"Where", OfWhere}};
  for (const Unary& unary : kUnaries) rules.push_back({unary.op, OfUnary});
  return rules;
}

}  // namespace braid::engine
