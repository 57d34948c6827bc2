load("//tools/build:cc.bzl", "cc_test")

cc_test(
    name = "adapters_test",
    size = "small",
    srcs = ["adapters_test.cc"],
    tags = ["asan"],
    deps = [
        "//engine/core",
        "//engine/include:adapters",
        "//tests/support:helpers",
        "@deps//:dlpack",
        "@deps//:eigen",
        "@deps//:gtest_main",
    ],
)
