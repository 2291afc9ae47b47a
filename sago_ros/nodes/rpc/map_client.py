"""The client of `map_server`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from rclpy.node import Node
from sago_msgs import srv
from sago_msgs.msg import OtherMatch

from sago_ros.geometry.region import ConvexRegion
from sago_ros.geometry.similarity import Similarity
from sago_ros.geometry.up import DominantPlanes
from sago_ros.interfaces import GaussianSelection
from sago_ros.nodes.rpc import messages
from sago_ros.nodes.rpc.client import RpcClient
from sago_ros.nodes.rpc.messages import decode_array, decode_indices, encode_array
from sago_ros.render import GaussianSubset, MaskWeights, RenderedImage, View
from sago_ros.utils.indices import IndexArray


@dataclass(frozen=True)
class SceneInfo:
    size: int
    revision: int
    frame_id: str
    placement: Similarity  # from the scene file into that frame
    extent: float
    planes: DominantPlanes
    up: np.ndarray | None  # [3], the frame's +z if the scene is placed
    scene_id: str  # changes whenever a scene is loaded
    object_poses: dict[str, np.ndarray]  # [4, 4], by name


class MapClient(RpcClient):
    """A `Renderer`, and the map's results and objects. Coordinates are the scene file's."""

    def __init__(self, node: Node, get_timeouts: Callable[[], tuple[float, float]]) -> None:
        super().__init__(node, "map_server", get_timeouts)
        self._describe = self._create_service_client(srv.DescribeScene, "describe_scene")
        self._get_gaussians = self._create_service_client(srv.GetGaussians, "get_gaussians")
        self._render = self._create_service_client(srv.RenderViews, "render_views")
        self._lift = self._create_service_client(srv.LiftMasks, "lift_masks")
        self._record = self._create_service_client(srv.RecordResults, "record_results")
        self._keep_all = self._create_service_client(srv.KeepAll, "keep_all")
        self._recall = self._create_service_client(srv.RecallSelection, "recall_selection")
        self._download = self._create_service_client(srv.Download, "download")

    def describe_scene(self) -> SceneInfo:
        response = self._call(self._describe, srv.DescribeScene.Request())
        return SceneInfo(
            size=response.size,
            revision=response.revision,
            frame_id=response.frame_id,
            placement=Similarity(messages.decode_matrix(response.placement)),
            extent=response.extent,
            planes=DominantPlanes(
                decode_array(response.plane_normals), decode_array(response.plane_scores)
            ),
            up=decode_array(response.up) if response.up.dtype else None,
            scene_id=response.scene_id,
            object_poses=dict(
                zip(response.object_names, decode_array(response.object_poses), strict=True)
            ),
        )

    def crop(self, region: ConvexRegion) -> GaussianSubset:
        request = srv.GetGaussians.Request(
            region_normals=encode_array(region.normals), region_offsets=encode_array(region.offsets)
        )
        return self._request_gaussians(request)

    def gather(self, indices: IndexArray) -> GaussianSubset:
        request = srv.GetGaussians.Request(indices=messages.encode_indices(indices))
        return self._request_gaussians(request)

    def render(self, views: Sequence[View]) -> list[RenderedImage]:
        request = srv.RenderViews.Request(views=list(map(messages.encode_view, views)))
        response = self._call(self._render, request)
        return [
            RenderedImage(decode_array(color), decode_array(alpha), decode_array(depth))
            for color, alpha, depth in zip(
                response.colors, response.alphas, response.depths, strict=True
            )
        ]

    def lift(self, views: Sequence[View], masks: Sequence[np.ndarray]) -> list[MaskWeights]:
        return [self._lift_view(*pair) for pair in zip(views, masks, strict=True)]

    def record_results(
        self,
        results: Sequence[GaussianSelection],
        *,
        name: str = "",
        if_taken: str = "refuse",
        take_overlaps: bool = False,
        replaced: GaussianSelection | None = None,
        shape_transform: Similarity | None = None,
        brief: bool = False,
    ) -> list[OtherMatch]:
        """Give each result an id. With a `name`, keep all of them or none: see `Objects.keep`.

        `replaced` is the object of that name as it was when the goal began. The shapes are
        transformed by `shape_transform`, and have no hull or surface if `brief`.
        """
        request = srv.RecordResults.Request(
            results=list(map(messages.encode_selection, results)),
            name=name,
            if_taken=if_taken,
            take_overlaps=take_overlaps,
            replaced=[messages.encode_selection(replaced)] if replaced else [],
            shape_transform=messages.encode_matrix((shape_transform or Similarity()).matrix),
            brief=brief,
        )
        return list(self._call(self._record, request).matches)

    def keep_all(self, results: Sequence[GaussianSelection], name: str) -> list[str]:
        """Keep the results that are no object yet. Return their names, and "" for the others."""
        request = srv.KeepAll.Request(
            results=list(map(messages.encode_selection, results)), name=name
        )
        return list(self._call(self._keep_all, request).names)

    def revert_results(self) -> None:
        """Revert what this goal has kept, without waiting. It follows the record call in order."""
        with self._lock:
            self._send(self._record, srv.RecordResults.Request(revert=True))

    def recall_selection(self, key: str) -> GaussianSelection:
        """Return a result by its id, or an object by its name."""
        response = self._call(self._recall, srv.RecallSelection.Request(key=key))
        return messages.decode_selection(response.selection)

    def download(self, key: str, suffix: str, trim: bool = False) -> bytes:
        """Return an export in the frame. `key` is as in `recall_selection`, or empty for all."""
        return self._read_chunks(srv.Download.Request(key=key, suffix=suffix, trim=trim))

    def download_model(self, name: str, suffix: str, scale: float) -> bytes:
        """Return the ZIP archive of `Objects.encode_model`. A placed scene ignores `scale`."""
        request = srv.Download.Request(key=name, suffix=suffix, model=True, scale=float(scale))
        return self._read_chunks(request)

    def _read_chunks(self, request: srv.Download.Request) -> bytes:
        content = bytearray()
        while len(chunk := self._call(self._download, request).chunk):
            content += chunk
            request.offset = len(content)
        return bytes(content)

    def _request_gaussians(self, request: srv.GetGaussians.Request) -> GaussianSubset:
        response = self._call(self._get_gaussians, request)
        return GaussianSubset(
            indices=decode_indices(response.indices),
            means=decode_array(response.means),
            scales=decode_array(response.scales),
            quaternions=decode_array(response.quaternions),
            alphas=decode_array(response.alphas),
            colors=decode_array(response.colors),
        )

    def _lift_view(self, view: View, masks: np.ndarray) -> MaskWeights:
        request = srv.LiftMasks.Request(view=messages.encode_view(view), masks=encode_array(masks))
        response = self._call(self._lift, request)
        return MaskWeights(
            indices=decode_indices(response.indices),
            means=decode_array(response.means),
            max_scales=decode_array(response.max_scales),
            total_weights=decode_array(response.total_weights),
            mask_fractions=decode_array(response.mask_fractions),
        )


@dataclass(frozen=True)
class KeptObjects:
    """The map's objects as `NamedSelections`. Each is fetched only when it is looked up."""

    map_client: MapClient
    scene: SceneInfo

    def __iter__(self) -> Iterator[str]:
        return iter(self.scene.object_poses)

    def __getitem__(self, name: str) -> GaussianSelection:
        return self.map_client.recall_selection(name)
