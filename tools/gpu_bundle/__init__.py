"""The GPU bundle's script. The bundle holds it in another package, so its imports are relative."""
