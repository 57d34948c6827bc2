load("//tools/build:cc.bzl", "cc_test")

cc_test(
    name = "cli_test",
    srcs = [
        "command_test.cc",
        "data_test.cc",
        "fixture.h",
        "forgiving_test.cc",
        "generate_test.cc",
        "inputs_test.cc",
        "limits_test.cc",
    ],
    data = ["//tools:braid"],
    deps = [
        "//:braid",
        "//tests/generation:language_model",
        "//tests/onnx:fixtures",
        "//tools/cli",
        "@deps//:absl",
        "@deps//:gtest_main",
        "@deps//:json",
        "@deps//:onnx",
    ],
)
