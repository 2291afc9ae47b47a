"""Encoding of meshes as OBJ, STL and GLB."""

from __future__ import annotations

import hashlib
import re
from dataclasses import dataclass

import numpy as np
import trimesh
from PIL import Image
from trimesh.exchange.obj import export_obj
from trimesh.visual import TextureVisuals
from trimesh.visual.material import SimpleMaterial

from sago_ros.assets.mesh import Mesh
from sago_ros.assets.world import STATIC_NAME, Link, StaticBox, World

MAX_STEM_LENGTH = 40  # in characters
TILE_SIDE = 4  # texels for each triangle, of which the outer ones are a margin for filtering


@dataclass(frozen=True)
class LinkFiles:
    """The mesh files of a link. Paths are relative to the model file."""

    stem: str
    visual_path: str
    texture_path: str
    part_paths: tuple[str, ...]
    contents: dict[str, bytes]  # by path


def make_safe_stem(name: str) -> str:
    """Return ASCII that is safe in a path or a URI. A hash keeps different names apart."""
    stem = re.sub(r"[^A-Za-z0-9_]+", "_", name)[:MAX_STEM_LENGTH]
    if stem == name:
        return stem
    digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()
    return f"{stem.strip('_')}_{digest[:6]}".lstrip("_")


def encode_world(world: World, file_type: str) -> bytes:
    """Return one "obj", "stl" or "glb" file of the links' visual meshes and the static boxes."""
    meshes = [(link.name, link.visual.transformed(link.pose)) for link in world.links]
    if world.boxes:
        meshes.append((STATIC_NAME, _join_boxes(list(world.boxes))))
    scene = trimesh.Scene()
    for name, mesh in meshes:
        colors = mesh.colors
        if file_type == "glb" and colors is not None:
            colors = trimesh.visual.color.srgb_to_linear(colors / 255)  # as glTF defines COLOR_0
        geometry = trimesh.Trimesh(
            mesh.vertices, mesh.triangles, vertex_colors=colors, process=False
        )
        scene.add_geometry(geometry, geom_name=name if file_type == "glb" else make_safe_stem(name))
    content = scene.export(file_type=file_type)
    return content.encode() if isinstance(content, str) else content


def encode_link(link: Link, directory: str, stem: str) -> LinkFiles:
    """Return a textured OBJ, since simulators ignore vertex colors, and an STL for each part."""
    text, resources = export_obj(
        _convert_to_textured(link.visual, stem),
        include_normals=True,
        return_texture=True,
        mtl_name=f"{stem}.mtl",
        header=None,
    )
    contents = {f"{stem}.obj": text.encode(), **resources}
    part_names = [f"{stem}.part{index}.stl" for index in range(len(link.parts))]
    for name, part in zip(part_names, link.parts, strict=True):
        geometry = trimesh.Trimesh(part.vertices, part.triangles, process=False)
        contents[name] = geometry.export(file_type="stl")
    return LinkFiles(
        stem=stem,
        visual_path=f"{directory}/{stem}.obj",
        texture_path=f"{directory}/{stem}.png",
        part_paths=tuple(f"{directory}/{name}" for name in part_names),
        contents={f"{directory}/{name}": content for name, content in contents.items()},
    )


def _convert_to_textured(mesh: Mesh, material_name: str) -> trimesh.Trimesh:
    """Give each triangle a tile of a texture, in which its vertex colors are interpolated."""
    assert mesh.colors is not None
    # Neighbors get adjacent tiles, which a mipmap blends.
    centers = mesh.vertices[mesh.triangles].mean(axis=1)
    side = int(np.ceil(np.sqrt(len(centers))))  # in tiles
    tile_rows = centers[:, 2].argsort().argsort() // side
    triangles = mesh.triangles[np.lexsort([np.arctan2(centers[:, 1], centers[:, 0]), tile_rows])]
    a, b, c = mesh.colors[triangles].astype(float).transpose(1, 0, 2)[:, :, None, None]
    steps = np.clip((np.arange(TILE_SIDE) - 1) / (TILE_SIDE - 3), 0, 1)[:, None]
    tiles = (a + (b - a) * steps + (c - a) * steps[:, None]).round().clip(0, 255)
    tiles = np.resize(tiles.astype(np.uint8), (side, side, TILE_SIDE, TILE_SIDE, 3))
    image = Image.fromarray(tiles.swapaxes(1, 2).reshape(side * TILE_SIDE, -1, 3)[::-1])

    rows, columns = np.divmod(np.arange(len(triangles)), side)
    corners = 1.5 + (TILE_SIDE - 3) * np.array([(0, 0), (1, 0), (0, 1)])
    uv = (np.column_stack([columns, rows])[:, None] + corners / TILE_SIDE) / side
    material = SimpleMaterial(image, diffuse=[255] * 4, ambient=[255] * 4, name=material_name)
    return trimesh.Trimesh(
        vertices=mesh.vertices[triangles.ravel()],
        faces=np.arange(triangles.size).reshape(-1, 3),
        vertex_normals=mesh.compute_vertex_normals()[triangles.ravel()],
        visual=TextureVisuals(uv=uv.reshape(-1, 2), material=material),
        process=False,
    )


def _join_boxes(boxes: list[StaticBox]) -> Mesh:
    cube = trimesh.creation.box()
    corners = np.array(cube.vertices)
    first_indices = len(corners) * np.arange(len(boxes))
    colors = (255 * np.array([box.color for box in boxes])).round().astype(np.uint8)
    return Mesh(
        vertices=np.vstack([box.pose.transform_points(corners * box.size) for box in boxes]),
        triangles=(first_indices[:, None, None] + np.array(cube.faces)).reshape(-1, 3),
        colors=colors.repeat(len(corners), axis=0),
    )
