"""This process's memory."""

from pathlib import Path


def peak_bytes() -> int:
    """Resident. getrusage would count what the parent held when it forked."""
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(fields["VmHWM"].split()[0]) * 1024
