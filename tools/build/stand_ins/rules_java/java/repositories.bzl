"""Bazel calls these after reading WORKSPACE. Braid has no Java, so they register nothing."""

def rules_java_dependencies():
    pass

def rules_java_toolchains():
    pass
