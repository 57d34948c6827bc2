load("//tools/build:cc.bzl", "cc_library", "cc_test")

cc_library(
    name = "graphs",
    testonly = True,
    srcs = ["graphs.cc"],
    hdrs = ["graphs.h"],
    deps = [
        "//engine/api:graph",
        "//tests/support:helpers",
    ],
)

cc_test(
    name = "session_test",
    size = "medium",
    srcs = [
        "bad_input_test.cc",
        "concat_test.cc",
        "concurrency_test.cc",
        "device_failures_test.cc",
        "random_graphs_test.cc",
        "serving_test.cc",
        "session_test.cc",
        "soak_test.cc",
        "state_test.cc",
        "unsafe_plans_test.cc",
    ],
    tags = ["sanitize"],
    deps = [
        ":graphs",
        "//comm:transports",
        "//engine/api:graph",
        "//engine/api:session",
        "//engine/ops",
        "//engine/passes",
        "//engine/passes/partition",
        "//engine/plan",
        "//engine/plan:planner",
        "//engine/plan:verifier",
        "//engine/session",
        "//kernels:backends",
        "//tests/support:forwarding_device",
        "//tests/support:helpers",
        "//tests/support:hostile_device",
        "//tests/support:random_graph",
        "@deps//:gtest_main",
        "@deps//:json",
    ],
)

cc_test(
    name = "outputs_test",
    size = "small",
    srcs = [
        "outputs_test.cc",
        "traffic_test.cc",
    ],
    tags = ["sanitize"],
    deps = [
        "//:braid",
        "//tests/processes:support",
        "//tests/support:helpers",
        "@deps//:gtest_main",
    ],
)

# Replaces operator new, so it is a binary of its own, and no sanitizer runs it.
cc_test(
    name = "allocation_test",
    size = "small",
    srcs = [
        "allocation_test.cc",
    ],
    linkopts = ["-Wl,--wrap=posix_memalign,--wrap=mmap"],
    deps = [
        ":graphs",
        "//:braid",
        "//tests/support:helpers",
        "@deps//:gtest_main",
    ],
)

cc_test(
    name = "narrow_weights_test",
    size = "small",
    srcs = ["narrow_weights_test.cc"],
    deps = [
        "//:braid",
        "//tests/support:helpers",
        "//tests/support:random_graph",
        "@deps//:gtest_main",
    ],
)
