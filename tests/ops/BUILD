cc_test(
    name = "ops_test",
    size = "small",
    srcs = ["infer_test.cc"],
    deps = [
        "//engine/onnx",
        "//tests/onnx:fixtures",
        "@deps//:gtest_main",
    ],
)
