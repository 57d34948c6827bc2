load("//tools/build:cc.bzl", "cc_test")

# docs/reference/limits.md says how to run it for longer.
cc_test(
    name = "fuzz_test",
    size = "medium",
    srcs = [
        "fuzz_test.cc",
        "mutate.cc",
        "mutate.h",
        "mutate_model.cc",
    ],
    data = [
        "//tests/cases",
        "//tests/plan:plan_v1.json",
        "//tests/plan:plan_v1_ranks.json",
        "//tests/training:checkpoint_v1.bin",
        "//tests/tuning:tuning_v1.json",
    ],
    tags = ["asan"],
    deps = [
        "//:braid",
        "//engine/compile/choices",
        "//engine/training",
        "//tests/onnx:fixtures",
        "//tools/cli",
        "@deps//:absl",
        "@deps//:gtest_main",
        "@deps//:json",
        "@deps//:onnx",
    ],
)
