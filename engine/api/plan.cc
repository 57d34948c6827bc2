#include "braid/plan.h"

#include <utility>

#include "engine/api/access.h"
#include "engine/plan/html/plan_html.h"
#include "engine/plan/plan.h"
#include "engine/plan/plan_json.h"
#include "engine/plan/plan_text.h"
#include "engine/plan/verifier.h"

namespace braid {

struct Plan::Rep {
  engine::Plan plan;
  std::vector<ValueInfo> outputs;
};

Plan engine::Access::MakePlan(engine::Plan plan, std::vector<ValueInfo> outputs) {
  return braid::Plan(std::make_shared<braid::Plan::Rep>(std::move(plan), std::move(outputs)));
}

const std::vector<ValueInfo>& Plan::outputs() const { return rep_->outputs; }
int Plan::compute_streams() const { return rep_->plan.ComputeStreams(); }
int64_t Plan::arena_bytes() const { return rep_->plan.ArenaBytes(); }
std::string Plan::ToText() const { return engine::PlanToText(rep_->plan); }
std::string Plan::ToJson() const { return engine::PlanToJson(rep_->plan); }
std::string Plan::ToHtml() const { return engine::PlanToHtml(rep_->plan); }
std::string Plan::ToDot() const { return engine::PlanToDot(rep_->plan); }

Status VerifyPlan(std::string_view json) {
  return engine::ToPublic(engine::CatchOutOfMemory([&]() -> absl::Status {
    BRAID_ASSIGN_OR_RETURN(const engine::Plan plan, engine::PlanFromJson(json));
    return engine::Verify(plan);
  }));
}

}  // namespace braid
