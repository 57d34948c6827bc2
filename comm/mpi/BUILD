load("//tools/build:cc.bzl", "cc_binary", "cc_library")

cc_library(
    name = "module_api",
    hdrs = ["module.h"],
)

MODULES = {
    "libbraid_mpi.so": "@mpi",
    "libbraid_openmpi.so": "@openmpi//:mpi",
}

# The only things that link MPI. One is loaded when a session asks for it.
[cc_binary(
    name = name,
    srcs = [
        "lifetime.cc",
        "lifetime.h",
        "module.cc",
    ],
    copts = ["-fvisibility=hidden"],
    linkshared = True,
    visibility = ["//visibility:public"],
    deps = [
        ":module_api",
        mpi,
    ],
) for name, mpi in MODULES.items()]

cc_library(
    name = "mpi",
    srcs = [
        "collectives.cc",
        "collectives.h",
        "launcher.cc",
        "launcher.h",
        "links.cc",
        "links.h",
        "loader.cc",
        "loader.h",
        "world.cc",
    ],
    hdrs = ["world.h"],
    data = MODULES.keys(),
    visibility = [
        "//comm:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        ":module_api",
        "//comm/host",
        "//engine/core",
        "//engine/device",
        "@deps//:absl",
    ],
)
