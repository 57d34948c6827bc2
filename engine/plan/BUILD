load("//tools/build:cc.bzl", "cc_library")

package(default_visibility = [
    "//engine:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "plan",
    srcs = [
        "chain.cc",
        "critical_path.cc",
        "merge.cc",
        "plan_json.cc",
        "plan_text.cc",
    ],
    hdrs = [
        "chain.h",
        "critical_path.h",
        "merge.h",
        "plan.h",
        "plan_json.h",
        "plan_text.h",
    ],
    implementation_deps = ["//engine/core:printable"],
    deps = [
        "//engine/core",
        "@deps//:absl",
        "@deps//:json",
    ],
)

cc_library(
    name = "planner",
    srcs = [
        "cost_model.cc",
        "memory_planner.cc",
        "ordering.cc",
        "planner.cc",
        "scheduler.cc",
        "sorted_by.h",
        "sweep.cc",
        "sweep.h",
        "task_graph.cc",
        "workload.cc",
    ],
    hdrs = [
        "cost_model.h",
        "flat_lists.h",
        "memory_planner.h",
        "ordering.h",
        "planner.h",
        "scheduler.h",
        "task_graph.h",
        "workload.h",
    ],
    implementation_deps = ["//engine/core:prefetch"],
    deps = [
        ":plan",
        "//engine/core",
        "//engine/device",
        "@deps//:absl",
    ],
)

# Must not depend on the planner: a fault that both shared would go unseen.
cc_library(
    name = "verifier",
    srcs = [
        "followed_bytes.cc",
        "followed_bytes.h",
        "verifier.cc",
        "verify_ranks.cc",
    ],
    hdrs = [
        "verifier.h",
        "verify_ranks.h",
    ],
    deps = [
        ":plan",
        "//engine/core",
        "@deps//:absl",
    ],
)
