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
