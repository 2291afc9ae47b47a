"""Gaussians, their spatial index and their transforms."""

from sago_ros.scene.gaussians import Scene

__all__ = ["Scene"]
