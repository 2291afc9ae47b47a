"""Finished assets from a set of Gaussians: supports, meshes, simulator models and cleanup."""
