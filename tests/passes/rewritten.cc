#include "tests/passes/rewritten.h"

#include "absl/strings/str_join.h"
#include "engine/api/access.h"
#include "engine/session/rank_session.h"
#include "tests/support/helpers.h"

namespace braid::test {

Rewritten Rewrite(const GraphBuilder& builder, const TensorMap& inputs) {
  const auto session = Must(engine::RankSession::Create(
      engine::Access::Source(Must(builder.Build())), {.devices = "cpu"}, engine::LinkedBackends()));
  const auto append = [](std::string* out, const engine::Task& task) { *out += task.op; };
  return {absl::StrJoin(Must(session->Compile(inputs))->program.workload.tasks, " ", append),
          Must(session->Run(inputs))};
}

}  // namespace braid::test
