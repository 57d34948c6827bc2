load("//tools/build:cc.bzl", "cc_binary")

package(default_visibility = ["//tests/examples:__pkg__"])

exports_files(
    ["quickstart.cc"],
    visibility = ["//tests/examples:__pkg__"],
)

cc_binary(
    name = "quickstart",
    srcs = ["quickstart.cc"],
    deps = ["//:braid"],
)

cc_binary(
    name = "custom_operator",
    srcs = ["custom_operator.cc"],
    deps = ["//:braid"],
)

cc_binary(
    name = "embed",
    srcs = ["embed.cc"],
    deps = ["//:braid"],
)

cc_binary(
    name = "serve",
    srcs = ["serve.cc"],
    deps = ["//:braid"],
)

cc_binary(
    name = "generate",
    srcs = ["generate.cc"],
    deps = ["//:braid"],
)

cc_binary(
    name = "ranks",
    srcs = ["ranks.cc"],
    deps = ["//:braid"],
)

cc_binary(
    name = "train",
    srcs = ["train.cc"],
    deps = ["//:braid"],
)
