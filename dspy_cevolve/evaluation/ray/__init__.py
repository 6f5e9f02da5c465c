"""Rollouts on a Ray cluster. Ray itself is imported when a run starts."""

from .executor import RayExecutor

__all__ = ["RayExecutor"]
