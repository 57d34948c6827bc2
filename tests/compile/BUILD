load("//tools/build:cc.bzl", "cc_test")

cc_test(
    name = "compile_test",
    size = "medium",
    srcs = [
        "cache_test.cc",
        "guards_test.cc",
        "ranks_test.cc",
    ],
    tags = ["sanitize"],
    deps = [
        "//:braid",
        "//engine/api:graph",
        "//engine/compile",
        "//engine/session",
        "//tests/passes/parallel:models",
        "//tests/support:helpers",
        "@deps//:absl",
        "@deps//:gtest_main",
    ],
)
