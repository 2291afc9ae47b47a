"""The thresholds of the `evidence` method. Lengths are in object radii unless stated otherwise."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class EvidenceConfig:
    """The models in `weights.npz` were fitted with these values: refit them after a change."""

    # The prompt view. A window is the half side of a square in the user's image.
    box_window: float = 0.7
    """The window for a box, as a fraction of its longer side."""
    click_window: float = 0.45
    """The first window for one click, as a fraction of the image's shorter side."""
    click_resolution_factor: float = 1.5
    """The factor on the resolution of that first view, in which the object is small."""
    min_clicks_window: float = 0.14
    """The smallest first window for several clicks, in the same unit."""
    clicks_window: float = 1.1
    """The first window for several clicks, as a fraction of their span."""
    sufficient_mask_iou: float = 0.85
    """Above this predicted IoU of their first mask, several clicks need no second view."""
    min_mask_margin: float = 0.1
    """That mask must also keep this fraction of the view from its border."""
    refined_window: float = 0.8
    """The second window for clicks, as a fraction of the first mask's longer side."""
    click_boxes: tuple[float, ...] = (0.1, 0.2, 0.36)
    """The half sides of the boxes that are tried around a click, as fractions of the view."""
    plausible_iou_margin: float = 0.12
    """The second window also frames the masks whose predicted IoU is this close to the best."""
    enlarged_box_margin: float = 0.15
    """The second view also tries the first mask's box with this margin, as a fraction of it."""
    max_border_fraction: float = 0.04
    """A mask that covers more of a view's border is truncated, and needs a wider window."""
    truncated_margin: float = 0.5
    """A box that touches the image border is extended by this fraction of its size."""
    floater_angle: float = 0.5
    """A Gaussian is a floater if its largest scale is more than this fraction of its depth."""
    near_fraction: float = 0.35
    """The near plane, as a fraction of the depth of the nearest surface at the prompt."""
    max_surface_probability: float = 0.8
    """Above this probability of a click being on a floor, wall or table, nothing is found."""
    min_surface_probability: float = 0.2
    """Above this one, nothing is found if the result also has less than `min_confidence`."""
    min_confidence: float = 0.1
    """Below this confidence, the views are not consistent with any object."""

    # The cluster graph.
    crop_extent: float = 2.0
    """The half side of the cube whose Gaussians are classified."""
    voxels_per_radius: int = 24
    """The resolution at which Gaussians are merged into clusters."""
    fine_extent: float = 1.3
    """Beyond this distance from the center, voxels are twice as large."""
    color_split: float = 0.25
    """Gaussians of one voxel form two clusters if their RGB distance (0 to 1) is larger."""
    neighbor_count: int = 8
    """The number of edges of each cluster."""
    max_crop_fraction: float = 0.9
    """The first estimate counts as cropped if it extends beyond this fraction of the crop."""
    max_frame_change: float = 0.3
    """The graph is rebuilt when the estimate's center or radius changes by more."""

    # The drone views.
    consensus_temperature: float = 0.06
    """The temperature of the softmax over predicted IoUs that weights the candidate masks."""
    possible_probability: float = 0.12
    """Clusters above this probability are framed, and prompted with a second box."""
    missed_click_factor: float = 0.4
    """The factor on the predicted IoU of a drone's mask that covers none of the clicked points."""
    occluder_margin: float = 0.08
    """A background cluster is not drawn if it is this far in front of the estimate."""

    # The result.
    foreground_probability: float = 0.45
    """Clusters above this probability are selected."""
    max_overhang: float = 0.25
    """A cluster that is visible this far outside the prompt view's mask is never selected."""
    mask_margin: float = 0.05
    """A cluster counts as outside a mask if its center is this far from the frustum."""
    component_voxel_size: float = 0.125
    """Selected clusters are connected if they touch adjacent voxels of this size."""
    min_object_fraction: float = 0.15
    """A connected component without a click is dropped if it has more of the selected area."""
    min_visibility: float = 0.1
    """A cluster is occluded in a view if a smaller fraction of its area is drawn."""

    # Corrections.
    click_radius: float = 0.003
    """The half side of the area that a click covers, as a fraction of the image's shorter side."""
    min_clicked_fraction: float = 0.25
    """A negative click has no effect if the result draws less of that area."""
    min_mask_alpha: float = 0.75
    """Where the result is less opaque, a negative click removes only the clicked Gaussians."""
    min_color_odds: float = 5
    """A negative click also removes colors that are this much more frequent in its mask."""
    max_part_gap: float = 0.5
    """A positive click this close to the result is segmented together with it."""
    min_superset_fraction: float = 0.9
    """A new segment that has this fraction of the corrected result determines its confidence."""


CONFIG = EvidenceConfig()
