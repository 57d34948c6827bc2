cc_library(
    name = "passes",
    srcs = [
        "expand_composites.cc",
        "fold_constants.cc",
        "fold_conv_affine.cc",
        "fuse_epilogues.cc",
        "fuse_gelu.cc",
        "fuse_layer_norm.cc",
        "fuse_pointwise.cc",
        "localize.cc",
        "match.cc",
        "match.h",
        "pipeline.cc",
        "remove_dead.cc",
        "remove_identities.cc",
    ],
    hdrs = [
        "localize.h",
        "passes.h",
        "pipeline.h",
    ],
    implementation_deps = [
        "//engine/ops:pointwise_chain",
        "//engine/passes/composites",
    ],
    visibility = [
        "//engine:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//engine/core",
        "//engine/graph",
        "//engine/ops",
        "@deps//:absl",
    ],
)
