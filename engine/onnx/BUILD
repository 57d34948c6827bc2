cc_library(
    name = "onnx",
    srcs = [
        "external_data.cc",
        "external_data.h",
        "file.cc",
        "file.h",
        "model_export.cc",
        "model_export.h",
        "model_import.cc",
        "model_import.h",
        "onnx.cc",
        "opsets.cc",
        "opsets.h",
        "source.cc",
        "source.h",
        "tensor_import.cc",
        "tensor_import.h",
        "wire.cc",
        "wire.h",
    ],
    implementation_deps = [
        ":functions",
        "//engine/core:deferred",
        "//engine/core:whole_file",
    ],
    visibility = [
        "//:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//engine/api:graph",
        "//engine/core",
        "//engine/graph",
        "//engine/graph:bodies",
        "//engine/ops",
        "@deps//:absl",
        "@deps//:onnx",
    ],
)

cc_library(
    name = "functions",
    srcs = ["functions.cc"],
    hdrs = ["functions.h"],
    deps = [
        "//engine/core",
        "@deps//:absl",
        "@deps//:onnx",
    ],
)
