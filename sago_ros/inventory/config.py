"""The thresholds of an inventory."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class InventoryConfig:
    """A score is the detector's logit for a box, plus weighted measures of the box's mask."""

    # The views.
    detection_side: int = 768
    """The longer side of the detector's image, in pixels."""
    mask_side: int = 640
    """The side of SAM2's image, which is the view resampled to a square."""
    mask_stride: int = 4
    """Masks are compared and lifted at this stride, which is that of SAM2's logits."""

    # The proposals of one view.
    mask_score_weight: float = 8.0
    """The weight of SAM2's predicted IoU minus 1 in a score."""
    box_iou_weight: float = 2.0
    """The weight of the IoU of the mask's box with the detector's, minus 1."""
    area_weight: float = 0.5
    """The weight of the logarithm of the mask's fraction of the image: it favors whole objects."""
    truncation_penalty: float = 2.5
    """Subtracted from the score of a mask that touches the image's border."""
    min_score: float = -9.0
    """A mask with a lower score is not proposed."""
    min_area: float = 0.002
    """Nor is one that covers a smaller fraction of the image."""
    min_alpha: float = 0.5
    """Nor is one in which the mean opacity is lower."""
    max_overlap: float = 0.5
    """Nor is one that has a larger fraction of its area in better masks."""
    max_border_fraction: float = 0.25
    """Nor is one that covers more of the image's border."""
    part_margin: float = 2.0
    """A mask is preferred to the parts that it contains unless they score this much higher."""
    min_part_overlap: float = 0.85
    """A smaller mask is a part of a mask that covers this fraction of it."""
    min_group_coverage: float = 0.7
    """A mask is a group of objects if several good parts cover this fraction, and none alone."""
    group_margin: float = 0.5
    """A part is good if it scores at most this much lower, or if the mask is disconnected."""
    min_extensive_area: float = 0.2
    """A mask that covers more of the image, or touches its border, may be furniture or a wall."""
    min_support_ratio: float = 4.0
    """Such a mask may include objects whose masks are this many times smaller."""

    # Floors, walls and ceilings. Lengths are in standard deviations along a surface's longest axis.
    scene_sample_count: int = 20_000
    """The number of Gaussians that represent the scene, here and in view planning."""
    max_plane_thickness: float = 0.3
    """A surface is a plane if its smallest standard deviation is this fraction of the next."""
    plane_neighborhood: float = 5.0
    """The radius around a plane's center in which Gaussians are counted."""
    plane_tolerance: float = 0.5
    """The distance from which a Gaussian is behind the plane."""
    max_behind_fraction: float = 0.05
    """A plane bounds the scene if at most this fraction of those Gaussians is behind it."""

    # The order of the proposals.
    min_immediate_score: float = -5.5
    """A proposal with a lower score is deferred, since another view may show its object better."""
    max_enclosed_deficit: float = 1.5
    """An enclosed proposal whose score is this far below its host's is a part of the host."""
    views_per_batch: int = 24
    """Deferred proposals are segmented after this many views, which bounds their memory."""

    # The objects.
    max_labeled_fraction: float = 0.4
    """A proposal is skipped if earlier results cover a larger fraction of its mask."""
    min_reused_side: int = 40
    """A mask whose box is smaller on both sides, in pixels, is predicted again in a zoomed view."""
    max_drone_views: int = 2
    """An object's largest number of drone views. Below `min_immediate_score`, one fewer."""
    min_covered_fraction: float = 0.4
    """A result is dropped if its unlabeled Gaussians cover less of its proposal's mask."""
    min_confidence: float = 0.15
    """A result with a lower confidence is dropped."""
    min_flat_confidence: float = 0.6
    """The same for a mask in a floor or a wall, such as a picture or a patch of tiles."""


CONFIG = InventoryConfig()
