load("//tools/build:cc.bzl", "cc_binary", "cc_library", "cc_test")

# Holds symbolic inference to the shapes that runs produce.

cc_library(
    name = "property",
    testonly = True,
    srcs = ["property.cc"],
    hdrs = ["property.h"],
    deps = [
        "//:braid",
        "//engine/api:graph",
        "//engine/core",
        "//engine/core:list_type",
        "//engine/graph",
        "//engine/ops",
        "@deps//:absl",
    ],
)

cc_test(
    name = "property_test",
    size = "small",
    srcs = ["property_test.cc"],
    data = ["//tests/cases"],
    deps = [
        ":property",
        "//:braid",
        "//engine/api:graph",
        "//engine/ops",
        "//tests/support:helpers",
        "//tests/support:random_graph",
        "@deps//:gtest_main",
    ],
)

# The same on any folders. tools/onnx_tests gives it ONNX's tests.
cc_binary(
    name = "check_inference",
    testonly = True,
    srcs = ["main.cc"],
    deps = [":property"],
)
