load("@mpi//:config.bzl", MPICH = "PREFIX")
load("@openmpi//:config.bzl", OPEN_MPI = "PREFIX")
load("//tools/build:cc.bzl", "cc_binary", "cc_library", "cc_test")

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
    name = "mpiexec",
    testonly = True,
    srcs = ["mpiexec.cc"],
    hdrs = ["mpiexec.h"],
    local_defines = [
        "BRAID_MPICH_MPIEXEC='\"%s/bin/mpiexec\"'" % MPICH,
        "BRAID_OPENMPI_MPIEXEC='\"%s/bin/mpiexec\"'" % OPEN_MPI,
    ],
)

cc_library(
    name = "job",
    testonly = True,
    srcs = ["job.cc"],
    hdrs = ["job.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        ":mpiexec",
        "@deps//:absl",
        "@deps//:gtest",
    ],
)

MPIS = {
    "mpich": "@mpi",
    "openmpi": "@openmpi//:mpi",
}

# Each of these starts itself again under mpiexec.
[cc_binary(
    name = "on_" + mpi,
    testonly = True,
    srcs = ["mpi_test.cc"],
    deps = [
        library,
        ":mpiexec",
        ":suite",
        "//comm/mpi",
        "//tests/support:helpers",
        "@deps//:gtest",
    ],
) for mpi, library in MPIS.items()]

# Links no MPI, and replaces operator new.
cc_binary(
    name = "processes",
    testonly = True,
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
cc_binary(
    name = "jobs",
    testonly = True,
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
    ],
)

cc_binary(
    name = "cuts",
    testonly = True,
    srcs = ["hosts_test.cc"],
    deps = [
        ":job",
        "//:braid",
        "//tests/support:helpers",
        "@deps//:absl",
        "@deps//:gtest_main",
    ],
)

[sh_test(
    name = "%s_%s_test" % (mpi, name),
    size = "medium",
    srcs = ["hosts.sh"],
    args = [
        str(hosts),
        "$(location %s)" % program,
    ],
    data = [program],
    env = {
        "HOME": "/absent",  # Open MPI needs one, and would read its settings.
        "RANKS": str(ranks),
        "TEST_MPI": mpi,
    },
) for mpi in MPIS for name, program, hosts, ranks in [
    (
        "2",
        ":on_" + mpi,
        0,
        2,
    ),
    (
        "3",
        ":on_" + mpi,
        0,
        3,
    ),
    (
        "3_hosts",
        ":on_" + mpi,
        3,
        3,
    ),
    ("processes", ":processes", 0, 0),
    ("jobs", ":jobs", 0, 0),
    ("cuts", ":cuts", 3, 0),
]]
