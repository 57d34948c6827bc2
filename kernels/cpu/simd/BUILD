load("//tools/build:cc.bzl", "cc_library")

# To catch a use after return, ASan moves locals to frames that GCC 14 misaligns for AVX-512.
COPTS = ["--param=asan-use-after-return=0"]

# The other targets add no instruction that these loops use.
DEFINES = [
    "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL|HWY_AVX3_ZEN4|HWY_AVX3_SPR|HWY_AVX10_2)",
]

# The float32 loops, compiled once for each of AVX-512, AVX2 and SSE2 and chosen at run time.
cc_library(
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
    batch = False,
    copts = COPTS,
    local_defines = DEFINES,
    # Highway includes each source from itself.
    textual_hdrs = [
        "gradients.cc",
        "elementary.cc",
        "map-inl.h",
        "sums-inl.h",
        "tile-inl.h",
        "transpose-inl.h",
        "map.cc",
        "math-inl.h",
        "rows.cc",
        "tile.cc",
        "winograd.cc",
    ],
    visibility = [
        "//kernels/cpu:__subpackages__",
        "//tests/kernels:__pkg__",
    ],
    deps = [
        "//kernels/portable",
        "//kernels/portable:attention",
        "@deps//:hwy",
    ],
)

# The loops of the operators that index, search and sort.
cc_library(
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
    batch = False,
    copts = COPTS,
    local_defines = DEFINES,
    textual_hdrs = [
        "draws.cc",
        "extremes.cc",
        "filters.cc",
        "keys-inl.h",
        "math-inl.h",
        "totals.cc",
    ],
    visibility = ["//kernels/cpu:__subpackages__"],
    deps = [
        "//kernels/portable:device_code",
        "@deps//:hwy",
        "@deps//:hwy_sort",
    ],
)

# The loops that take a generic kernel's settings, apart so that the others do not depend on those.
cc_library(
    name = "generic",
    srcs = [
        "gates.cc",
        "resample.cc",
    ],
    hdrs = [
        "gates.h",
        "resample.h",
    ],
    batch = False,
    copts = COPTS,
    local_defines = DEFINES,
    textual_hdrs = [
        "gates.cc",
        "math-inl.h",
        "resample.cc",
    ],
    visibility = ["//kernels/cpu:__subpackages__"],
    deps = [
        ":simd",
        "//kernels/generic:bodies",
        "@deps//:hwy",
    ],
)

cc_library(
    name = "patch",
    hdrs = ["patch.h"],
)

# The loops that pool and sample images.
cc_library(
    name = "images",
    srcs = [
        "pooling.cc",
        "samples.cc",
    ],
    hdrs = [
        "pooling.h",
        "samples.h",
    ],
    batch = False,
    # Lets the compiler vectorize the generic kernels' coordinates, which have floor() and choices.
    copts = COPTS + ["-fno-trapping-math"],
    local_defines = DEFINES,
    textual_hdrs = [
        "channels-inl.h",
        "math-inl.h",
        "pooling.cc",
        "samples.cc",
    ],
    visibility = ["//kernels/cpu:__subpackages__"],
    deps = [
        ":patch",
        "//kernels/generic:bodies",
        "//kernels/portable:device_code",
        "@deps//:hwy",
    ],
)

cc_library(
    name = "butterflies",
    srcs = ["butterflies.cc"],
    hdrs = ["butterflies.h"],
    batch = False,
    copts = COPTS,
    local_defines = DEFINES,
    textual_hdrs = ["butterflies.cc"],
    visibility = ["//kernels/cpu:__subpackages__"],
    deps = ["@deps//:hwy"],
)

# The loops for weights and activations of fewer than 32 bits.
cc_library(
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
    batch = False,
    copts = COPTS,
    local_defines = DEFINES,
    textual_hdrs = [
        "bytes.cc",
        "bytes-inl.h",
        "integer.cc",
        "narrow.cc",
    ],
    visibility = ["//kernels/cpu:__subpackages__"],
    deps = [
        ":patch",
        ":simd",
        "//kernels/portable",
        "@deps//:hwy",
    ],
)

# The element-wise loops of the other types, which the compiler vectorizes.
cc_library(
    name = "typed",
    srcs = ["typed.cc"],
    hdrs = ["typed.h"],
    batch = False,
    copts = COPTS + [
        "-fvect-cost-model=dynamic",
        "-fno-math-errno",
        "-fno-trapping-math",
    ],
    local_defines = DEFINES,
    textual_hdrs = ["typed.cc"],
    visibility = ["//kernels/cpu:__subpackages__"],
    deps = [
        ":simd",
        "//engine/core",
        "//engine/core:visit_type",
        "//kernels/portable",
        "@deps//:hwy",
    ],
)

# Float32 depthwise convolution.
cc_library(
    name = "depthwise",
    srcs = ["depthwise.cc"],
    hdrs = ["depthwise.h"],
    batch = False,
    copts = COPTS,
    local_defines = DEFINES,
    textual_hdrs = ["depthwise.cc"],
    visibility = ["//kernels/cpu:__subpackages__"],
    deps = [
        ":simd",
        "@deps//:hwy",
    ],
)

# Reductions and normalizations along other axes than the innermost.
cc_library(
    name = "columns",
    srcs = ["columns.cc"],
    hdrs = ["columns.h"],
    batch = False,
    copts = COPTS,
    local_defines = DEFINES,
    textual_hdrs = ["columns.cc"],
    visibility = ["//kernels/cpu:__subpackages__"],
    deps = [
        ":simd",
        "@deps//:hwy",
    ],
)

# Transposes of elements of any size.
cc_library(
    name = "shuffles",
    srcs = ["shuffles.cc"],
    hdrs = ["shuffles.h"],
    batch = False,
    copts = COPTS,
    local_defines = DEFINES,
    textual_hdrs = ["shuffles.cc"],
    visibility = ["//kernels/cpu:__subpackages__"],
    deps = [
        ":simd",
        "@deps//:hwy",
    ],
)

# Matmuls of doubles and of wide integers.
cc_library(
    name = "wide_tile",
    srcs = ["wide_tile.cc"],
    hdrs = ["wide_tile.h"],
    batch = False,
    copts = COPTS,
    local_defines = DEFINES,
    textual_hdrs = ["wide_tile.cc"],
    visibility = ["//kernels/cpu:__subpackages__"],
    deps = [
        ":simd",
        "//engine/core",
        "//kernels/portable",
        "@deps//:hwy",
    ],
)
