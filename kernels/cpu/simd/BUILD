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
        "gradients.cc",
        "map.cc",
        "rows.cc",
        "tile.cc",
        "winograd.cc",
    ],
    hdrs = [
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
        "sums-inl.h",
        "tile-inl.h",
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
        "//kernels/portable:attention",
        "@deps//:hwy",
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
        "//kernels/generic:bodies",
        "@deps//:hwy",
    ],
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
        ":simd",
        "//kernels/portable",
        "@deps//:hwy",
    ],
)
