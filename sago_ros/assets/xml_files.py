"""Encoding of a world as MJCF, URDF and SDF."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from pathlib import PurePosixPath
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from sago_ros.assets.mesh_files import LinkFiles
from sago_ros.assets.world import STATIC_NAME, Link, StaticBox, World
from sago_ros.geometry.similarity import Similarity

SDF_VERSION = "1.7"  # the latest that Gazebo Classic also reads
INERTIA_INDICES = {  # in the order of MJCF's `fullinertia`
    "ixx": (0, 0),
    "iyy": (1, 1),
    "izz": (2, 2),
    "ixy": (0, 1),
    "ixz": (0, 2),
    "iyz": (1, 2),
}
MJCF_VISUAL_GROUP = "2"  # as in MuJoCo Menagerie; the viewer hides group 3 by default
MJCF_COLLISION_GROUP = "3"


def encode_mjcf(name: str, world: World, files: Sequence[LinkFiles]) -> bytes:
    """Return a model with a free body for each link. An attached link is welded to the world."""
    root = Element("mujoco", model=name)
    assets = SubElement(root, "asset")
    world_body = SubElement(root, "worldbody")
    for box in world.boxes or ():
        SubElement(
            world_body,
            "geom",
            _format_mjcf_pose(box.pose),
            type="box",
            size=_format_numbers(box.size / 2),
            rgba=_format_color(box),
        )
    for link, link_files in zip(world.links, files, strict=True):
        _add_mjcf_body(world_body, assets, link, link_files)
        if link.is_attached:
            SubElement(SubElement(root, "equality"), "weld", body1=link.name)
    return _serialize_document(root)


def encode_urdf(name: str, world: World, files: Sequence[LinkFiles]) -> bytes:
    """Return one link, or a static root link with a floating or fixed joint to each link."""
    root = Element("robot", name=name)
    if world.boxes is not None:
        static_link = SubElement(root, "link", name=STATIC_NAME)
        for index, box in enumerate(world.boxes):
            for tag in ("visual", "collision"):
                element = SubElement(static_link, tag)
                SubElement(element, "origin", _format_urdf_pose(box.pose))
                SubElement(SubElement(element, "geometry"), "box", size=_format_numbers(box.size))
                if tag == "visual":
                    material = SubElement(element, "material", name=f"box{index}")
                    SubElement(material, "color", rgba=_format_color(box))
    for link, link_files in zip(world.links, files, strict=True):
        element = SubElement(root, "link", name=link.name)
        inertial = SubElement(element, "inertial")
        SubElement(inertial, "origin", xyz=_format_numbers(link.center_of_mass), rpy="0 0 0")
        SubElement(inertial, "mass", value=_format_numbers(link.mass))
        SubElement(inertial, "inertia", _format_inertia(link))
        for tag, path in _list_geometries(link_files):
            SubElement(SubElement(SubElement(element, tag), "geometry"), "mesh", filename=path)
        if world.boxes is not None:
            joint_type = "fixed" if link.is_attached else "floating"
            joint = SubElement(root, "joint", name=f"{link_files.stem}.joint", type=joint_type)
            SubElement(joint, "parent", link=STATIC_NAME)
            SubElement(joint, "child", link=link.name)
            SubElement(joint, "origin", _format_urdf_pose(link.pose))
    return _serialize_document(root)


def encode_sdf(name: str, world: World, files: Sequence[LinkFiles]) -> bytes:
    """Return one model, or a world with a model for each link. An attached link is static."""
    root = Element("sdf", version=SDF_VERSION)
    parent = root
    if world.boxes is not None:
        parent = SubElement(root, "world", name=name)
        link_element = _add_sdf_model(parent, STATIC_NAME, Similarity(), is_static=True)
        for index, box in enumerate(world.boxes):
            for tag in ("visual", "collision"):
                element = SubElement(link_element, tag, name=f"{tag}{index}")
                _add_text(element, "pose", _format_sdf_pose(box.pose))
                _add_text(element, "geometry/box/size", _format_numbers(box.size))
                if tag == "visual":
                    _add_text(element, "material/diffuse", _format_color(box))
    for link, link_files in zip(world.links, files, strict=True):
        link_element = _add_sdf_model(parent, link.name, link.pose, is_static=link.is_attached)
        inertial = SubElement(link_element, "inertial")
        _add_text(inertial, "pose", f"{_format_numbers(link.center_of_mass)} 0 0 0")
        _add_text(inertial, "mass", _format_numbers(link.mass))
        inertia = SubElement(inertial, "inertia")
        for tag, value in _format_inertia(link).items():
            _add_text(inertia, tag, value)
        for index, (tag, path) in enumerate(_list_geometries(link_files)):
            _add_text(
                SubElement(link_element, tag, name=f"{tag}{index}"), "geometry/mesh/uri", path
            )
    return _serialize_document(root)


def _add_mjcf_body(world_body: Element, assets: Element, link: Link, files: LinkFiles) -> None:
    SubElement(assets, "texture", name=files.stem, type="2d", file=files.texture_path)
    SubElement(assets, "material", name=files.stem, texture=files.stem, specular="0")
    body = SubElement(world_body, "body", _format_mjcf_pose(link.pose), name=link.name)
    SubElement(body, "freejoint", name=link.name)
    SubElement(
        body,
        "inertial",
        pos=_format_numbers(link.center_of_mass),
        mass=_format_numbers(link.mass),
        fullinertia=" ".join(_format_inertia(link).values()),
    )
    for tag, path in _list_geometries(files):
        mesh_name = PurePosixPath(path).stem
        # MuJoCo rejects a mesh of little volume otherwise. `inertial` overrides the result.
        SubElement(assets, "mesh", name=mesh_name, file=path, inertia="shell")
        geom = SubElement(body, "geom", type="mesh", mesh=mesh_name, group=MJCF_COLLISION_GROUP)
        if tag == "visual":
            geom.attrib.update(
                material=files.stem, group=MJCF_VISUAL_GROUP, contype="0", conaffinity="0"
            )


def _add_sdf_model(parent: Element, name: str, pose: Similarity, is_static: bool) -> Element:
    """Add a model with one empty link to `parent`, and return that link."""
    model = SubElement(parent, "model", name=name)
    _add_text(model, "static", str(is_static).lower())
    _add_text(model, "pose", _format_sdf_pose(pose))
    return SubElement(model, "link", name="link")


def _add_text(parent: Element, path: str, text: str) -> None:
    """Add nested elements with the tags in `path`, and give the innermost `text`."""
    for tag in path.split("/"):
        parent = SubElement(parent, tag)
    parent.text = text


def _list_geometries(files: LinkFiles) -> list[tuple[str, str]]:
    return [("visual", files.visual_path), *(("collision", path) for path in files.part_paths)]


def _format_numbers(values: ArrayLike) -> str:
    return " ".join(f"{value + 0.0:.9g}" for value in np.ravel(values))


def _format_color(box: StaticBox) -> str:
    return f"{_format_numbers(box.color.round(3))} 1"


def _format_inertia(link: Link) -> dict[str, str]:
    return {name: _format_numbers(link.inertia[index]) for name, index in INERTIA_INDICES.items()}


def _format_mjcf_pose(pose: Similarity) -> dict[str, str]:
    wxyz = np.roll(Rotation.from_matrix(pose.rotation).as_quat(), 1)
    return {"pos": _format_numbers(pose.translation), "quat": _format_numbers(wxyz)}


def _format_urdf_pose(pose: Similarity) -> dict[str, str]:
    with warnings.catch_warnings(action="ignore"):  # at a gimbal lock, any solution is correct
        angles = Rotation.from_matrix(pose.rotation).as_euler("xyz")
    return {"xyz": _format_numbers(pose.translation), "rpy": _format_numbers(angles)}


def _format_sdf_pose(pose: Similarity) -> str:
    return " ".join(_format_urdf_pose(pose).values())


def _serialize_document(root: Element) -> bytes:
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="utf-8", xml_declaration=True) + b"\n"
