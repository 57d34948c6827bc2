# The library: the engine, the ONNX loader, and every back end of this build.
cc_library(
    name = "braid",
    visibility = ["//visibility:public"],
    deps = [
        "//comm:transports",
        "//engine/api:graph",
        "//engine/api:session",
        "//engine/include:headers",
        "//engine/onnx",
        "//kernels:backends",
    ],
)

exports_files(
    ["README.md"],
    visibility = ["//tests/examples:__pkg__"],
)

exports_files(
    ["docs/operators.md"],
    visibility = ["//tests/operators:__pkg__"],
)
