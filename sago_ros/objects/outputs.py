"""The methods of `Objects` that measure and export Gaussians, and change nothing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from sago_ros.assets.bounds import fit_shape
from sago_ros.assets.support import find_support
from sago_ros.errors import ObjectError, OutputError
from sago_ros.geometry.camera import Camera
from sago_ros.geometry.shape import Shape
from sago_ros.geometry.similarity import Similarity
from sago_ros.geometry.up import parse_up
from sago_ros.interfaces import Selection
from sago_ros.io import save_scene
from sago_ros.objects.annotation import LABEL_COLUMN, add_columns
from sago_ros.objects.collection import ObjectCollection
from sago_ros.objects.export import ExportSource, render_mask
from sago_ros.objects.history_file import PathLike, resolve_output_path
from sago_ros.objects.measure import select_valid_indices
from sago_ros.objects.state import SceneObject
from sago_ros.render.view import validate_indices
from sago_ros.scene import Scene


class OutputMixin(ObjectCollection):
    def shape(self, result: Selection) -> Shape:
        """Measure a result or an object in the edited scene, without any filled Gaussians.

        Args:
            result: A `Result` or a `SceneObject`.

        Returns:
            Its oriented box, convex hull, surface samples and support plane, in the scene's
            coordinates.

        Raises:
            ObjectError: All its Gaussians have been removed.
            SceneError: Its indices are outside the scene.
        """
        scene = self.scene
        valid_indices = select_valid_indices(scene, validate_indices(result.indices, scene))
        indices = self._select_observed(valid_indices)
        support = find_support(scene, indices, result.up)
        # A kept object's box reaches its base wherever it is now, even if it has been lifted.
        base = result.support if isinstance(result, SceneObject) else None
        shape = fit_shape(scene, indices, result.up, support if base is None else base)
        return replace(shape, support=support)

    def mask(self, camera: Camera, name: str) -> np.ndarray:
        """Render the mask of an object in the edited scene.

        Args:
            camera: The view, in the scene's coordinates.
            name: The object.

        Returns:
            [H, W] bool: the pixels in which the object is not occluded.

        Raises:
            ObjectError: There is no such object.
        """
        return render_mask(self.renderer, camera, self[name].indices)

    def export(
        self,
        path: PathLike,
        name: str | Selection | None = None,
        *,
        rest: bool = False,
        upright: str | ArrayLike | None = None,
        camera: Camera | None = None,
        placement: Similarity | None = None,
        overwrite: bool = False,
        spz_axes: str | None = None,
        trim: bool = False,
    ) -> None:
        """Write an object, a result or the edited scene to a file.

        Args:
            path: Its suffix selects the format: .ply, .spz or .glb for the Gaussians, .npy or
                .txt for their indices, .png for a mask, or .gif for a turntable animation.
            name: An object's name, or a result. The default is the edited scene.
            rest: Write the complement of `name` instead, or of all objects if `name` is None.
            upright: An axis such as "z" or "-y", or a vector [3]. The Gaussians are centered on
                the origin, and rotated so that their up is along it.
            camera: The view of a .png. Other formats take none.
            placement: A transform into another frame and unit, applied before `upright`.
            overwrite: Whether to replace an existing file.
            spz_axes: The axes of an .spz file, such as "RDF".
            trim: Whether to trim the Gaussians that straddle the surface of `name`, and to drop
                its floaters. Without it, a .ply is lossless.

        Raises:
            ObjectError: There is no such object, or the result is of another scene.
            OutputError: An option does not fit the format, no Gaussian is selected, or the file
                exists, is the scene itself or cannot be written.
            SettingsError: `upright` or `spz_axes` is invalid.
        """
        if trim and (name is None or rest):
            raise OutputError("`trim` is for one object or result, not for the scene or the rest.")
        upright = None if upright is None else parse_up(upright)
        source = self._create_export_source(name, rest)
        if placement:
            source = source.transformed(placement)
        source.write_file(
            resolve_output_path(path, self.original),
            upright=upright,
            camera=camera,
            overwrite=overwrite,
            spz_axes=spz_axes,
            trim=trim,
        )

    def gather_gaussians(self, mask: np.ndarray) -> Scene:
        """Return the Gaussians of the edited scene in `mask` [N] as `export` would write them.

        Removed ones are omitted, and filled ones are marked in the column `filled`.
        """
        return self._edited.gather_marked(self._edited.select_present(mask))

    def export_labels(
        self, path: PathLike, results: Sequence[Selection], overwrite: bool = False
    ) -> None:
        """Write the edited scene as a PLY with the int32 column `label`.

        Args:
            path: A .ply file.
            results: Results or objects. The label is 1 + the index in `results`, and 0 for all
                other Gaussians.
            overwrite: Whether to replace an existing file.

        Raises:
            OutputError: The file is no .ply, exists, is the scene itself or cannot be written.
            SceneError: A result's indices are outside the scene.
        """
        path = resolve_output_path(path, self.original)
        if path.suffix.lower() != ".ply":
            raise OutputError(f"Cannot write {path}: only a .ply can hold the labels.")
        labels = np.zeros(self._edited.size, np.int32)
        for label, result in enumerate(results, 1):
            labels[validate_indices(result.indices, self.scene)] = label
        source = self._create_export_source(None, rest=False)
        labeled = add_columns(source.get_gaussians(), {LABEL_COLUMN: labels[source.indices]})
        save_scene(labeled, path, overwrite)

    def _create_export_source(self, name: str | Selection | None, rest: bool) -> ExportSource:
        edited = self._edited
        selection = self[name] if isinstance(name, str) else name
        is_selected = np.full(edited.size, selection is None and not rest)
        if selection is not None:
            max_index = selection.indices.max(initial=0)
            if max_index >= edited.size:
                raise ObjectError(
                    f"The result is of another scene: it has the index {max_index}, and this "
                    f"scene has {edited.size} Gaussians."
                )
            is_selected[selection.indices] = True
        elif rest:
            for each in self._state.objects.values():
                is_selected[each.indices] = True
        is_selected ^= rest
        indices = edited.select_present(is_selected)
        return ExportSource(
            indices=indices,
            up=selection.up if selection is not None and not rest else self._get_scene_up(),
            get_gaussians=lambda: edited.gather_marked(indices),
            get_renderer=lambda: self.renderer,
        )
