"""What the benchmarks and model checks share: networks, the reference, errors and timing.

The GPU bundle holds it in another package, so its imports are relative.
"""
