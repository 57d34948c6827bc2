load("//tools/build:cc.bzl", "cc_test")

cc_test(
    name = "plan_test",
    size = "small",
    srcs = [
        "planner_test.cc",
        "ranks_test.cc",
        "verifier_test.cc",
    ],
    data = [
        "plan_v1.json",
        "plan_v1_ranks.json",
    ],
    tags = ["sanitize"],
    deps = [
        "//engine/plan",
        "//engine/plan:planner",
        "//engine/plan:verifier",
        "//tests/support:helpers",
        "@deps//:gtest_main",
    ],
)

exports_files(
    [
        "plan_v1.json",
        "plan_v1_ranks.json",
    ],
    visibility = ["//tests/fuzz:__pkg__"],
)
