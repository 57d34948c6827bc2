load("//tools/build:cc.bzl", "cc_library")

# The ranks of a session, in step.
cc_library(
    name = "distributed",
    srcs = [
        "collective_timer.cc",
        "fingerprint.cc",
        "fingerprint.h",
        "prediction.cc",
        "rank_consensus.cc",
        "rank_threads.cc",
        "rank_topology.cc",
        "rendezvous.cc",
        "run_order.cc",
        "session.cc",
    ],
    hdrs = [
        "collective_timer.h",
        "prediction.h",
        "rank_consensus.h",
        "rank_threads.h",
        "rank_topology.h",
        "recently_used.h",
        "rendezvous.h",
        "run_order.h",
        "session.h",
    ],
    implementation_deps = [
        "//engine/device/cpu",
        "//engine/device/cpu:cpu_budget",
        "//engine/graph",
        "//engine/passes/partition",
        "//engine/plan",
        "//engine/plan:planner",
        "//engine/plan:verifier",
    ],
    visibility = [
        "//engine:__subpackages__",
        "//tests:__subpackages__",
        "//tools/benchmarks:__pkg__",
    ],
    deps = [
        "//engine/compile",
        "//engine/core",
        "//engine/device",
        "//engine/execute",
        "//engine/include:headers",
        "//engine/lower",
        "//engine/session",
        "@deps//:absl",
    ],
)
