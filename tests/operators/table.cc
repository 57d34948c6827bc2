#include <cstdlib>
#include <fstream>
#include <iostream>
#include <sstream>
#include <string>
#include <string_view>

#include "engine/ops/listing.h"
#include "engine/ops/registry.h"
#include "engine/ops/schema.h"
#include "gtest/gtest.h"
#include "kernels/cpu/backend.h"
#include "kernels/cuda/backend.h"
#include "tests/support/has_kernel.h"

namespace braid::engine {
namespace {

constexpr char kPath[] = "docs/reference/operators.md";
constexpr std::string_view kCommand = "tools/bazel run //tests/operators:table -- --write";

constexpr std::string_view kLegend = R"(
| Entry | Means |
|---|---|
| kernel | The back end computes it. Conv on CUDA needs cuDNN. A [composite](composites.md) is rewritten in the forms that its kernel lacks. |
| rewritten | It becomes other operators of this table, or [internal ones](../internals/kernels.md), before it runs. |
| view | It changes how its input is seen, and moves nothing until a reader needs a dense copy. |
| copies | Each input is copied into its place. |
| planned | Its result is known from shapes, when the plan is made. |
| segments | The host runs [it, and its bodies' plans](../guide/control-flow.md) on the back end. A sequence of known length is resolved before that. |
| none | The back end has no kernel. |

| Operator | CPU | CUDA |
|---|---|---|
)";

std::string_view Entry(const Schema& schema, const Device& device) {
  if (schema.kind == Schema::kComposite) {
    for (int rank = 1; rank <= 4; ++rank) {
      if (braid::test::HasKernel(device, schema.op, kFloat32, rank)) return "kernel";
    }
    return "rewritten";
  }
  if (schema.kind == Schema::kView) return "view";
  if (schema.kind == Schema::kConcat) return "copies";
  if (schema.kind == Schema::kShapeOnly) return "planned";
  if (schema.kind == Schema::kControl) return "segments";
  return braid::test::HasKernel(device, schema.op) ? "kernel" : "none";
}

absl::StatusOr<std::string> Page() {
  BRAID_ASSIGN_OR_RETURN(const auto host, cpu::CpuBackend().open(0, {}));
  BRAID_ASSIGN_OR_RETURN(const auto gpu, cuda::CudaBackend().open(0, {}));
  if (!braid::test::HasKernel(*gpu, "Conv"))
    return absl::UnavailableError("the table needs a build with cuDNN");
  std::string page = absl::StrCat(
      "# Operators\n\nEvery operator of Braid's registry that a model may hold. [ONNX "
      "models](onnx.md) "
      "has the limits.\nThis page is generated:\n\n```sh\n",
      kCommand, "\n```\n", kLegend);
  for (std::string_view op : ListOperators()) {
    const Schema& schema = *FindSchema(op);
    if (schema.kind == Schema::kFused || schema.Is(Schema::kInternal) ||
        schema.kind == Schema::kCommunication)
      continue;
    absl::StrAppend(&page, "| ", op, " | ", Entry(schema, *host), " | ", Entry(schema, *gpu),
                    " |\n");
  }
  return page;
}

TEST(OperatorTableTest, IsCurrent) {
  const absl::StatusOr<std::string> page = Page();
  if (absl::IsUnavailable(page.status())) GTEST_SKIP() << page.status().message();
  ASSERT_TRUE(page.ok()) << page.status();
  std::ostringstream held;
  held << std::ifstream(kPath).rdbuf();
  EXPECT_EQ(held.str(), *page) << "To bring it up to date: " << kCommand;
}

absl::Status Write() {
  const char* checkout = std::getenv("BUILD_WORKSPACE_DIRECTORY");
  if (checkout == nullptr) return Invalid("run this as: ", kCommand);
  BRAID_ASSIGN_OR_RETURN(const std::string page, Page());
  std::ofstream file(absl::StrCat(checkout, "/", kPath));
  return file << page << std::flush ? absl::OkStatus() : Invalid("cannot write ", kPath);
}

}  // namespace
}  // namespace braid::engine

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  if (argc < 2 || std::string_view(argv[1]) != "--write") return RUN_ALL_TESTS();
  const absl::Status status = braid::engine::Write();
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
