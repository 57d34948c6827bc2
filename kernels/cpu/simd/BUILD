load("//tools/build:cc.bzl", "cc_library")
load(":simd.bzl", "simd_library")

package(default_visibility = ["//kernels/cpu:__subpackages__"])

# The float32 loops that most kernels use.
simd_library(
    name = "simd",
    srcs = [
        "elementary.cc",
        "gradients.cc",
        "map.cc",
        "rows.cc",
        "tile.cc",
        "winograd.cc",
    ],
    hdrs = [
        "bounds.h",
        "gradients.h",
        "map.h",
        "rows.h",
        "tile.h",
        "winograd.h",
    ],
    textual_hdrs = [
        "map-inl.h",
        "sums-inl.h",
        "tile-inl.h",
        "transpose-inl.h",
        "math-inl.h",
    ],
    visibility = [
        "//kernels/cpu:__subpackages__",
        "//tests/kernels:__pkg__",
    ],
    deps = [
        "//kernels/portable",
        "//kernels/portable:attention",
    ],
)

# The loops of the operators that index, search and sort.
simd_library(
    name = "indexing",
    srcs = [
        "draws.cc",
        "extremes.cc",
        "filters.cc",
        "totals.cc",
    ],
    hdrs = [
        "draws.h",
        "extremes.h",
        "filters.h",
        "sort.h",
        "totals.h",
    ],
    textual_hdrs = ["keys-inl.h"],
    deps = [
        ":simd",
        "//kernels/portable:device_code",
        "@deps//:hwy_sort",
    ],
)

# The loops that take a generic kernel's settings, apart so that the others do not depend on those.
simd_library(
    name = "generic",
    srcs = [
        "gates.cc",
        "resample.cc",
    ],
    hdrs = [
        "gates.h",
        "resample.h",
    ],
    deps = [
        ":simd",
        "//kernels/generic:bodies",
    ],
)

cc_library(
    name = "patch",
    hdrs = ["patch.h"],
)

# The loops that pool and sample images.
simd_library(
    name = "images",
    srcs = [
        "pooling.cc",
        "samples.cc",
    ],
    hdrs = [
        "pooling.h",
        "samples.h",
    ],
    # Lets the compiler vectorize the generic kernels' coordinates, which have floor() and choices.
    copts = ["-fno-trapping-math"],
    textual_hdrs = ["channels-inl.h"],
    deps = [
        ":patch",
        ":simd",
        "//kernels/generic:bodies",
        "//kernels/portable:device_code",
    ],
)

simd_library(
    name = "butterflies",
    srcs = ["butterflies.cc"],
    hdrs = ["butterflies.h"],
)

# The loops for weights and activations of fewer than 32 bits.
simd_library(
    name = "narrow",
    srcs = [
        "bytes.cc",
        "integer.cc",
        "narrow.cc",
    ],
    hdrs = [
        "bytes.h",
        "integer.h",
        "narrow.h",
    ],
    textual_hdrs = ["bytes-inl.h"],
    deps = [
        ":patch",
        ":simd",
        "//kernels/portable",
    ],
)

# Arithmetic on 8-bit integers.
simd_library(
    name = "byte_sums",
    srcs = ["byte_sums.cc"],
    hdrs = ["byte_sums.h"],
    deps = [":narrow"],
)

# The element-wise loops of the other types, which the compiler vectorizes.
simd_library(
    name = "typed",
    srcs = ["typed.cc"],
    hdrs = ["typed.h"],
    copts = [
        "-fvect-cost-model=dynamic",
        "-fno-math-errno",
        "-fno-trapping-math",
    ],
    deps = [
        ":simd",
        "//engine/core",
        "//engine/core:visit_type",
        "//kernels/portable",
    ],
)

# Float32 depthwise convolution.
simd_library(
    name = "depthwise",
    srcs = ["depthwise.cc"],
    hdrs = ["depthwise.h"],
    deps = [
        ":simd",
    ],
)

# Reductions and normalizations along other axes than the innermost.
simd_library(
    name = "columns",
    srcs = ["columns.cc"],
    hdrs = ["columns.h"],
    deps = [
        ":simd",
    ],
)

simd_library(
    name = "online_softmax",
    srcs = ["online_softmax.cc"],
    hdrs = ["online_softmax.h"],
    deps = [":simd"],
)

# Transposes of elements of any size.
simd_library(
    name = "shuffles",
    srcs = ["shuffles.cc"],
    hdrs = ["shuffles.h"],
    deps = [
        ":simd",
    ],
)

# Matmuls of doubles and of wide integers.
simd_library(
    name = "wide_tile",
    srcs = ["wide_tile.cc"],
    hdrs = ["wide_tile.h"],
    deps = [
        ":simd",
        "//engine/core",
        "//kernels/portable",
    ],
)
