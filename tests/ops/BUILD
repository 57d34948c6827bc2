load("//tools/build:cc.bzl", "cc_test")

cc_test(
    name = "ops_test",
    size = "small",
    srcs = [
        "infer_test.cc",
        "view_test.cc",
    ],
    deps = [
        "//engine/api:graph",
        "//engine/onnx",
        "//engine/ops",
        "//tests/onnx:fixtures",
        "@deps//:gtest_main",
    ],
)

cc_test(
    name = "arranging_test",
    size = "small",
    srcs = ["arranging_test.cc"],
    deps = [
        "//:braid",
        "//tests/onnx:fixtures",
        "@deps//:absl",
        "@deps//:gtest_main",
    ],
)
