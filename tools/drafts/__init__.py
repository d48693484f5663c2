"""Probes that have no recorded run, and so are not yet installed or listed. Each has passed its checks on an H200."""

from pathlib import Path

DRAFTS = {path.stem.replace("_", "-"): str(path) for path in sorted(Path(__file__).parent.glob("[!_]*.py"))}
