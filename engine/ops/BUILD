cc_library(
    name = "ops",
    srcs = [
        "elementwise.cc",
        "families.h",
        "infer.cc",
        "infer_context.cc",
        "infer_context.h",
        "matmul.cc",
        "normalization.cc",
        "registry.cc",
        "reshaping.cc",
        "selection.cc",
        "window.cc",
    ],
    hdrs = [
        "infer.h",
        "registry.h",
        "schema.h",
    ],
    visibility = [
        "//engine:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//engine/core",
        "//engine/graph",
        "@deps//:absl",
    ],
)
