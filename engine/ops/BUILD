load("//tools/build:cc.bzl", "cc_library")

cc_library(
    name = "ops",
    srcs = [
        "arranging.cc",
        "attention.cc",
        "chain_attributes.h",
        "communication.cc",
        "control.cc",
        "custom.cc",
        "einsum.cc",
        "elementwise.cc",
        "embedding_bag.cc",
        "experimental.cc",
        "families.h",
        "fused_pointwise.cc",
        "generation.cc",
        "gradients.cc",
        "indexing.cc",
        "infer.cc",
        "infer_context.cc",
        "infer_context.h",
        "lists.cc",
        "lists.h",
        "losses.cc",
        "matmul.cc",
        "microsoft.cc",
        "microsoft_attention.cc",
        "microsoft_decoders.cc",
        "microsoft_fused.cc",
        "microsoft_nbits.cc",
        "microsoft_quantized.cc",
        "normalization.cc",
        "packing.cc",
        "quantization.cc",
        "quantized_operands.cc",
        "quantized_operands.h",
        "quantized_products.cc",
        "quantized_tables.cc",
        "random.cc",
        "recurrent.cc",
        "registry.cc",
        "reshaping.cc",
        "sampling.cc",
        "searching.cc",
        "selection.cc",
        "separable_conv.cc",
        "sharding.cc",
        "signal.cc",
        "unfolding.cc",
        "window.cc",
    ],
    hdrs = [
        "communication.h",
        "custom.h",
        "infer.h",
        "random.h",
        "registry.h",
        "schema.h",
    ],
    implementation_deps = [
        ":details",
        ":fused_activation",
        ":list_edits",
        ":operands",
        ":pointwise_chain",
        ":settings",
        ":sharding",
        "//engine/core:first_real",
        "//engine/core:list_type",
        "//engine/core:nearest",
        "//engine/graph:bodies",
        "//engine/graph:name_hints",
        "//engine/graph:prefetch_operands",
        "//engine/graph:value_info",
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

cc_library(
    name = "caches",
    srcs = ["caches.cc"],
    hdrs = ["caches.h"],
    visibility = ["//engine:__subpackages__"],
    deps = [
        ":ops",
        "//engine/graph",
    ],
)

cc_library(
    name = "scales",
    srcs = ["scales.cc"],
    hdrs = ["scales.h"],
    implementation_deps = [
        ":ops",
        "//engine/core:deferred",
        "//engine/core:format_of",
        "//engine/core:visit_type",
    ],
    visibility = ["//engine/api:__pkg__"],
    deps = [
        "//engine/core",
        "//engine/graph",
    ],
)

# The operands of the fused operators, for the passes that make them and the kernels that run them.
cc_library(
    name = "operands",
    hdrs = [
        "fused_operands.h",
        "generation.h",
        "separable_conv.h",
    ],
    visibility = [
        "//engine:__subpackages__",
        "//kernels:__subpackages__",
        "//tests:__subpackages__",
    ],
)

cc_library(
    name = "fused_activation",
    hdrs = ["fused_activation.h"],
    visibility = ["//engine/passes/decompose:__pkg__"],
    deps = [
        "//engine/core",
        "//engine/graph",
    ],
)

cc_library(
    name = "list_edits",
    hdrs = ["list_edits.h"],
    visibility = ["//engine:__subpackages__"],
    deps = [
        "//engine/core",
        "//engine/graph",
    ],
)

cc_library(
    name = "per_tensor",
    srcs = ["per_tensor.cc"],
    hdrs = ["per_tensor.h"],
    visibility = [
        "//engine:__subpackages__",
        "//kernels:__subpackages__",
    ],
    deps = ["//engine/graph"],
)

# Headers of :ops that its dependents do not need. Listed there, each would be an input of theirs.
cc_library(
    name = "details",
    hdrs = [
        "listing.h",
        "requirements.h",
        "window.h",
    ],
    visibility = ["//tests/operators:__pkg__"],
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

# Readings of attributes that kernels share with inference or with a decomposition.
cc_library(
    name = "settings",
    hdrs = [
        "cosine_window.h",
        "packing.h",
        "recurrent_activations.h",
        "resize_scale.h",
    ],
    visibility = [
        "//engine/passes/decompose:__pkg__",
        "//kernels/cpu/signal:__pkg__",
        "//kernels/generic:__pkg__",
    ],
    deps = [
        "//engine/graph",
        "@deps//:absl",
    ],
)

# Only the rewrites that shard need this header of :ops.
cc_library(
    name = "sharding",
    hdrs = ["sharding.h"],
    visibility = ["//engine:__subpackages__"],
    deps = ["//engine/graph"],
)
