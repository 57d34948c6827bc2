"""The BUILD file that Bazel hands to local_java_repository."""

JDK_BUILD_TEMPLATE = ""
