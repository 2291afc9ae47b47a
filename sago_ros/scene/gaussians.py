"""A scene of 3D Gaussians."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from sago_ros.geometry.region import ConvexRegion
from sago_ros.geometry.up import DominantPlanes
from sago_ros.scene import columns
from sago_ros.scene.columns import COLOR, FILLED, FILTER_3D, MEAN, ROTATION, SCALE
from sago_ros.scene.comments import is_antialiased
from sago_ros.scene.coordinates import choose_coordinate_dtype, convert_coordinates
from sago_ros.scene.index import SpatialIndex

ColumnName = Literal["table", "means", "scales", "wxyz", "opacities", "harmonics", "valid"]
# Given a scene and indices [N] into it, returns new arrays with one row for each index.
RowReader = Callable[["Scene", np.ndarray], Sequence[np.ndarray]]


def get_max_scale(scales: np.ndarray) -> np.ndarray:
    """Return the maximum [N] of `scales` [N, 3]. numpy's `max` is slow along so short an axis."""
    x, y, z = scales.T
    return np.maximum(np.maximum(x, y), z)


@dataclass(frozen=True, eq=False)
class Scene:
    """N Gaussians in file order, as the trainer stores them. The properties decode them.

    `len(scene)` is N, and `scene[mask]` is a subset. Keeping the stored table makes a saved subset
    lossless. Each property is computed on first use and cached, so do not modify its array.

    Attributes:
        table: [N] structured array with the columns of a 3DGS PLY.
        comments: The comment lines of the PLY header.
        removed: [N] bool, true for the Gaussians that an edit has removed; None without edits.
        packed_digest: The hash of the file's own values, if `table` was decoded from them.
        file: The path that the scene was read from, if any.
    """

    table: np.ndarray
    comments: tuple[bytes, ...] = ()
    removed: np.ndarray | None = None
    packed_digest: str = ""
    file: Path | None = None

    @classmethod
    def from_arrays(
        cls,
        means: np.ndarray,
        scales: np.ndarray,
        wxyz: np.ndarray,
        opacities: np.ndarray,
        harmonics: np.ndarray,
    ) -> Scene:
        """Build a scene from decoded values, which are as in the properties of the same names."""
        with np.errstate(divide="ignore"):
            logits = np.log(opacities) - np.log1p(-opacities)
        means = np.asarray(means)
        degree = round(harmonics.shape[1] ** 0.5) - 1
        table = columns.make_empty_table(len(means), degree, choose_coordinate_dtype(means))
        gaussians = columns.RawGaussians(
            means=means,
            log_scales=np.log(scales),
            wxyz=wxyz,
            logits=logits,
            base=harmonics[:, 0],
            rest=harmonics[:, 1:],
        )
        gaussians.write_into(table)
        return cls(table)

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, selection: np.ndarray | slice) -> Scene:
        """Return the subset that `selection` selects: a mask [N], an index array or a slice."""
        removed = None if self.removed is None else self.removed[selection]
        return Scene(self.table[selection], self.comments, removed)

    def gather_column(self, name: ColumnName, indices: np.ndarray) -> np.ndarray:
        """Return the rows at the nonnegative `indices` [N] of the property `name`.

        Unlike indexing the property, it does not assemble the whole array of an edited scene.
        """
        (rows,) = self.read_rows(
            lambda scene, offsets: [getattr(scene, name).take(offsets, axis=0)], indices
        )
        return rows

    def read_rows(self, reader: RowReader, indices: np.ndarray) -> Sequence[np.ndarray]:
        """Return `reader(self, indices)`. An edited scene calls `reader` on each of its parts."""
        return reader(self, indices)

    def without_removed(self) -> Scene:
        return self if self.removed is None else Scene(self.table[~self.removed], self.comments)

    @cached_property
    def digest(self) -> str:
        """The SHA-256 hash of the scene's content, which is the same on every machine."""
        table = np.ascontiguousarray(self.table).view(np.uint8)
        return self.packed_digest or hashlib.sha256(table.data).hexdigest()

    def _get_float32_columns(self, names: list[str]) -> np.ndarray:
        with np.errstate(over="ignore"):
            return columns.read_columns(self.table, names).astype(np.float32, copy=False)

    @property
    def row_dtype(self) -> np.dtype:
        """The structured dtype of `table`."""
        return self.table.dtype

    @property
    def coordinate_dtype(self) -> np.dtype:
        """The dtype of `means`."""
        return self.means.dtype

    @property
    def _has_filter_3d(self) -> bool:
        return FILTER_3D in (self.row_dtype.names or ())

    @cached_property
    def antialiased(self) -> bool:
        """Whether the trainer compensated each opacity for the renderer's screen-space blur."""
        return is_antialiased(self.comments)

    @cached_property
    def sh_degree(self) -> int:
        return columns.check_columns(self.row_dtype.names or ())

    @cached_property
    def means(self) -> np.ndarray:
        """[N, 3] centers, in the file's coordinates and unit.

        They are float32, or float64 if they are too far from zero for that, as in UTM.
        """
        return convert_coordinates(columns.read_columns(self.table, MEAN))

    @cached_property
    def scales(self) -> np.ndarray:
        """[N, 3] float32 standard deviations along each Gaussian's own axes, in the scene's unit.

        They are linear, not logarithms, and include Mip-Splatting's `filter_3D`.
        """
        with np.errstate(over="ignore", invalid="ignore"):
            scales = np.exp(self._get_float32_columns(SCALE))
            return (
                np.hypot(scales, self._get_float32_columns([FILTER_3D]))
                if self._has_filter_3d
                else scales
            )

    @cached_property
    def wxyz(self) -> np.ndarray:
        """[N, 4] float32 unit quaternions, scalar first.

        Each rotates a Gaussian's own axes to the scene's. A stored zero quaternion gives NaN.
        """
        stored = self._get_float32_columns(ROTATION)
        with np.errstate(all="ignore"):
            return stored / np.sqrt(np.einsum("ij,ij->i", stored, stored))[:, None]

    @cached_property
    def opacities(self) -> np.ndarray:
        """[N] float32 peak opacities from 0 to 1, not logits.

        `filter_3D` divides each by the factor by which it increases the Gaussian's volume.
        """
        opacities = 0.5 + 0.5 * np.tanh(self._get_float32_columns(["opacity"])[:, 0] / 2)
        if self._has_filter_3d:
            with np.errstate(all="ignore"):
                ratios = np.exp(self._get_float32_columns(SCALE)) / self.scales
            opacities *= np.where(self.scales == 0, np.float32(1), ratios).prod(axis=1)
        return opacities

    @cached_property
    def harmonics(self) -> np.ndarray:
        """[N, (sh_degree + 1) ** 2, 3] float32 spherical harmonic coefficients of RGB.

        The order and signs are those of 3DGS and gsplat. The view-independent color, from 0 to 1,
        is `0.5 + 0.2821 * harmonics[:, 0]`.
        """
        rest_names = np.array(columns.get_rest_columns(self.sh_degree), str).reshape(3, -1).T
        harmonics = self._get_float32_columns([*COLOR, *rest_names.ravel().tolist()])
        return harmonics.reshape(len(self), len(rest_names) + 1, 3)

    @cached_property
    def valid(self) -> np.ndarray:
        """[N] bool, false for a Gaussian that has a non-finite value or was removed.

        An invalid Gaussian keeps its index, but is never rendered or selected.
        """
        with np.errstate(all="ignore"):  # a sum is finite only if all of its terms are
            total = self.opacities + np.einsum("ijk->i", self.harmonics)
            for values in (self.means, self.scales**2, self.wxyz):
                total += np.einsum("ij->i", values)
        return np.isfinite(total) if self.removed is None else np.isfinite(total) & ~self.removed

    @cached_property
    def invalid_indices(self) -> np.ndarray:
        """The ascending indices at which `valid` is false."""
        return np.flatnonzero(~self.valid)

    @cached_property
    def filled_indices(self) -> np.ndarray:
        """The ascending indices of the Gaussians that were generated to fill a hole."""
        has_column = FILLED in (self.row_dtype.names or ())
        return np.flatnonzero(self.table[FILLED] if has_column else ())

    @cached_property
    def extent(self) -> float:
        """A typical Gaussian's distance from `center`, which serves as the scene's length scale."""
        indices = self.sample_indices(10_000)
        if not len(indices):
            return 1.0
        distances = np.linalg.norm(self.means[indices] - self.center, axis=1)
        return float(np.median(distances) + np.median(self.scales[indices])) or 1.0

    @cached_property
    def center(self) -> np.ndarray:
        """[3], the median of the means, or zero if no Gaussian is valid."""
        means = self.means[self.sample_indices(10_000)]
        return np.median(means, axis=0) if len(means) else np.zeros(3, means.dtype)

    @cached_property
    def index(self) -> SpatialIndex:
        return SpatialIndex.from_gaussians(
            self.means, self.scales, self.valid, self.center, self.extent
        )

    def find_indices_in(self, region: ConvexRegion) -> np.ndarray:
        """Return the ascending indices of the valid Gaussians whose means are in `region`."""
        return self.index.find_indices_in(region)

    def find_indices_near(self, region: ConvexRegion, margin_factor: float = 1.0) -> np.ndarray:
        """Return, in any order, a superset of the valid Gaussians that reach into `region`.

        A Gaussian's radius is taken as `margin_factor` times its rendered radius.
        """
        offsets = self.index.find_candidates(region, margin_factor)
        return self.index.indices[offsets].astype(np.int64)

    @cached_property
    def planes(self) -> DominantPlanes:
        """The candidates for the up direction."""
        indices = self.sample_indices(50_000)
        if not len(indices):
            return DominantPlanes(np.empty((0, 3)), np.empty(0))
        sizes = np.sort(self.scales[indices], axis=1)
        # Weight by area, since a uniform floor has few Gaussians. The cap excludes a sky's.
        areas = self.opacities[indices] * sizes[:, 1] * sizes[:, 2].astype(float) + 1e-30
        areas = np.minimum(areas, np.percentile(areas, 90))
        rng = np.random.default_rng(0)
        opacities = self.opacities[indices].astype(float) + 1e-30
        surface = self.means[rng.choice(indices, 5000, p=areas / areas.sum())].astype(float)
        detail = self.means[rng.choice(indices, 2000, p=opacities / opacities.sum())].astype(float)
        return DominantPlanes.from_points(np.unique(surface, axis=0), detail)

    def sample_indices(self, count: int) -> np.ndarray:
        """Return a deterministic sample of at most `count` valid indices, in ascending order."""
        invalid_indices = self.invalid_indices
        valid_count = len(self) - len(invalid_indices)
        if valid_count <= count:
            return np.flatnonzero(self.valid)
        ranks = np.sort(np.random.default_rng(0).choice(valid_count, count, replace=False))
        preceding_valid_counts = invalid_indices - np.arange(len(invalid_indices))
        return ranks + np.searchsorted(preceding_valid_counts, ranks, side="right")
