cc_binary(
    name = "braid",
    visibility = ["//tests:__subpackages__"],
    deps = ["//tools/cli:main"],
)
