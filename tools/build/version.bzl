"""The version that the library, the command and the package report."""

VERSION = "0.1.0"
