"""In a checkout, this points at the repository's `programs/`. A wheel holds that folder in place of this one."""

from pathlib import Path

__path__ = [str(Path(__file__).parents[2] / "programs")]
