"""The GPU bundle's script. The bundle holds it under another name, so its imports are relative."""
