"""Cameras, distortion, transforms, prompts, the up axis, boxes and hulls. No file parsing."""
