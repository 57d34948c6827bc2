load("//tools/build:cc.bzl", "cc_test")

cc_test(
    name = "passes_test",
    size = "small",
    srcs = [
        "activations_test.cc",
        "attention_test.cc",
        "composites_test.cc",
        "fixture.h",
        "fusion_test.cc",
        "pointwise_test.cc",
        "quantized_test.cc",
        "rewritten.cc",
        "rewritten.h",
        "rotary_test.cc",
        "separable_convs_test.cc",
    ],
    deps = [
        "//comm:transports",
        "//engine/api:graph",
        "//engine/api:session",
        "//engine/ops",
        "//engine/passes",
        "//engine/session",
        "//kernels:backends",
        "//tests/support:forwarding_device",
        "//tests/support:helpers",
        "//tests/support:random_graph",
        "@deps//:absl",
        "@deps//:gtest_main",
    ],
)

cc_test(
    name = "legalize_test",
    size = "small",
    srcs = ["legalize_test.cc"],
    deps = [
        "//:braid",
        "//engine/api:graph",
        "//engine/session",
        "//tests/support:forwarding_device",
        "//tests/support:helpers",
        "@deps//:absl",
        "@deps//:gtest_main",
    ],
)

cc_test(
    name = "shared_weights_test",
    size = "small",
    srcs = ["shared_weights_test.cc"],
    deps = [
        "//engine/core",
        "//engine/core:deferred",
        "//engine/ops",
        "//engine/passes",
        "//tests/support:helpers",
        "@deps//:gtest_main",
    ],
)
