cc_library(
    name = "ops",
    srcs = [
        "communication.cc",
        "elementwise.cc",
        "families.h",
        "fused_pointwise.cc",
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
        "communication.h",
        "infer.h",
        "registry.h",
        "schema.h",
    ],
    implementation_deps = [":pointwise_chain"],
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

# What the rewrite that makes a FusedPointwise node shares with the kernel that runs it.
cc_library(
    name = "pointwise_chain",
    srcs = ["pointwise_chain.cc"],
    hdrs = ["pointwise_chain.h"],
    visibility = [
        "//engine:__subpackages__",
        "//kernels:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//engine/core",
        "//engine/graph",
        "@deps//:absl",
    ],
)
