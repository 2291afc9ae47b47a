"""The serving end of the `Renderer` methods of `MapClient`."""

from __future__ import annotations

import numpy as np
from sago_msgs.srv import GetGaussians, LiftMasks, RenderViews

from sago_ros.geometry.region import ConvexRegion
from sago_ros.interfaces import Renderer
from sago_ros.nodes.rpc import messages
from sago_ros.nodes.rpc.messages import decode_array, encode_array


def get_gaussians(renderer: Renderer, request: GetGaussians.Request) -> GetGaussians.Response:
    if (indices := messages.decode_optional_indices(request.indices)) is not None:
        gaussians = renderer.gather(indices)
    else:
        region = ConvexRegion(
            decode_array(request.region_normals), decode_array(request.region_offsets)
        )
        gaussians = renderer.crop(region)
    return GetGaussians.Response(
        indices=messages.encode_indices(gaussians.indices),
        means=encode_array(gaussians.means),
        scales=encode_array(gaussians.scales),
        quaternions=encode_array(gaussians.quaternions),
        alphas=encode_array(gaussians.alphas),
        colors=encode_array(gaussians.colors),
    )


def render_views(renderer: Renderer, request: RenderViews.Request) -> RenderViews.Response:
    views = list(map(messages.decode_view, request.views))
    response = RenderViews.Response()
    empty = np.empty((0, 0), np.float32)
    for view, image in zip(views, renderer.render(views), strict=True):
        response.colors.append(encode_array(image.colour))
        response.alphas.append(encode_array(empty if view.color_only else image.alpha))
        response.depths.append(encode_array(empty if view.color_only else image.depth))
    return response


def lift_masks(renderer: Renderer, request: LiftMasks.Request) -> LiftMasks.Response:
    (weights,) = renderer.lift([messages.decode_view(request.view)], [decode_array(request.masks)])
    return LiftMasks.Response(
        indices=messages.encode_indices(weights.indices),
        means=encode_array(weights.means),
        max_scales=encode_array(weights.max_scales),
        total_weights=encode_array(weights.total_weights),
        mask_fractions=encode_array(weights.mask_fractions),
    )
