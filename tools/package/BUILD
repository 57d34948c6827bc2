# The parts of //:package. Only that target builds them.

load("//tools/build:cc.bzl", "cc_binary", "cc_library")
load("//tools/build:version.bzl", "VERSION")
load(":package.bzl", "exports_script", "package_archive")

exports_script(
    name = "exports",
    library = "//:braid",
    tags = ["manual"],
)

cc_binary(
    name = "libbraid.so",
    additional_linker_inputs = [":exports"],
    linkopts = [
        "$(location :exports)",
        "-Wl,-soname,libbraid.so",
        "-Wl,-z,defs",
    ],
    linkshared = True,
    tags = ["manual"],
    deps = ["//:braid"],
)

# Linking the shared library shows that the command needs only what that exports.
cc_binary(
    name = "braid",
    srcs = [":libbraid.so"],
    tags = ["manual"],
    deps = ["//tools/cli:main"],
)

package_archive(
    name = "archive",
    command = ":braid",
    headers = ["//engine/include:files"],
    libraries = [
        ":libbraid.so",
        "//comm/mpi:libbraid_mpi.so",
        "//comm/mpi:libbraid_openmpi.so",
    ],
    tags = ["manual"],
    templates = {
        "BraidConfig.cmake": "lib/cmake/Braid",
        "BraidConfigVersion.cmake": "lib/cmake/Braid",
        "braid.pc": "lib/pkgconfig",
    },
    version = VERSION,
    visibility = ["//:__pkg__"],
)

# tools/package/try builds this against the package and the system's libraries. This target is for
# the linter.
cc_library(
    name = "neighbors",
    testonly = True,
    srcs = ["neighbors.cc"],
    deps = [
        "//:braid",
        "@deps//:onnx",
    ],
)

# The projects of docs/guide/install.md.
filegroup(
    name = "consumer_files",
    srcs = glob(["consumer/*"]),
    visibility = ["//tests/docs:__pkg__"],
)
