load("//tools/build:cc.bzl", "cc_library", "cc_test")

# What every transport must do. The suite is compiled once, and linked with a source that defines
# TransportUnderTest() for each.

cc_library(
    name = "harness",
    testonly = True,
    srcs = ["suite.cc"],
    hdrs = ["suite.h"],
    visibility = ["//tests:__subpackages__"],
    deps = ["//engine/device"],
)

cc_library(
    name = "suite",
    testonly = True,
    srcs = [
        "collectives_test.cc",
        "faults_test.cc",
    ],
    hdrs = ["suite.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        ":harness",
        "//engine/core",
        "//engine/device",
        "//tests/support:helpers",
        "@deps//:absl",
        "@deps//:gtest",
    ],
    alwayslink = True,
)

cc_test(
    name = "local_test",
    size = "medium",
    srcs = ["local_test.cc"],
    tags = ["sanitize"],
    deps = [
        ":suite",
        "//comm/local",
        "//tests/support:helpers",
        "@deps//:gtest_main",
    ],
)

cc_library(
    name = "job",
    testonly = True,
    srcs = ["job.cc"],
    hdrs = ["job.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "@deps//:absl",
        "@deps//:gtest",
        "@mpi//:mpiexec",
    ],
)

cc_library(
    name = "on_mpi",
    testonly = True,
    srcs = ["mpi_test.cc"],
    deps = [
        ":suite",
        "//comm/mpi",
        "//tests/support:helpers",
        "@deps//:gtest",
        "@mpi",
        "@mpi//:mpiexec",
    ],
    alwayslink = True,
)

# Each starts itself again under mpiexec. MPIR_CVAR_NOLOCAL treats the ranks as if on other machines.
[cc_test(
    name = "mpi_%s_test" % name,
    size = "medium",
    env = env,
    deps = [":on_mpi"],
) for name, env in {
    "2": {"RANKS": "2"},
    "3": {"RANKS": "3"},
    "3_tcp": {
        "MPIR_CVAR_NOLOCAL": "1",
        "RANKS": "3",
        "UCX_NET_DEVICES": "lo",
        "UCX_TLS": "tcp,self",
    },
}.items()]

# Links no MPI, and replaces operator new.
cc_test(
    name = "processes_test",
    size = "medium",
    srcs = ["processes_test.cc"],
    deps = [
        ":harness",
        ":job",
        "//comm/local",
        "//comm/mpi",
        "//tests/support:helpers",
        "@deps//:gtest_main",
    ],
)

# Sessions and the command, under mpiexec.
cc_test(
    name = "jobs_test",
    size = "medium",
    srcs = [
        "command_test.cc",
        "session_test.cc",
        "training_test.cc",
    ],
    data = ["//tools:braid"],
    deps = [
        ":job",
        "//:braid",
        "//tests/onnx:fixtures",
        "//tests/support:helpers",
        "//tests/training:models",
        "@deps//:gtest_main",
        "@mpi//:mpiexec",
    ],
)
