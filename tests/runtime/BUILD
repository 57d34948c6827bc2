cc_test(
    name = "runtime_test",
    size = "medium",
    srcs = [
        "bad_input_test.cc",
        "concat_test.cc",
        "concurrency_test.cc",
        "graphs.cc",
        "graphs.h",
        "random_graphs_test.cc",
        "session_test.cc",
        "state_test.cc",
        "unsafe_plans_test.cc",
    ],
    tags = ["sanitize"],
    deps = [
        "//comm:transports",
        "//engine/api:graph",
        "//engine/api:session",
        "//engine/ops",
        "//engine/plan",
        "//engine/plan:planner",
        "//engine/plan:verifier",
        "//engine/runtime",
        "//kernels:backends",
        "//tests/support:helpers",
        "//tests/support:hostile_device",
        "//tests/support:random_graph",
        "@deps//:gtest_main",
        "@deps//:json",
    ],
)

# Replaces operator new, so it is a binary of its own, and no sanitizer runs it.
cc_test(
    name = "allocation_test",
    size = "small",
    srcs = [
        "allocation_test.cc",
        "graphs.cc",
        "graphs.h",
    ],
    linkopts = ["-Wl,--wrap=posix_memalign"],
    deps = [
        "//:braid",
        "//tests/support:helpers",
        "@deps//:gtest_main",
    ],
)
