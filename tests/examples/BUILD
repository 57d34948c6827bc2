load("//tools/build:cc.bzl", "cc_test")

cc_test(
    name = "examples_test",
    size = "small",
    srcs = ["examples_test.cc"],
    data = [
        "//:README.md",
        "//examples:custom_operator",
        "//examples:generate",
        "//examples:quickstart",
        "//examples:quickstart.cc",
        "//examples:ranks",
        "//examples:serve",
        "//examples:train",
    ],
    deps = [
        "//tests/generation:language_model",
        "//tests/onnx:fixtures",
        "@deps//:gtest_main",
    ],
)
