"""glTF files for tests, built without the product's writer."""

import base64
import json
import struct

import numpy as np

EXTENSION = "KHR_gaussian_splatting"
COMPONENT_TYPES = {"i1": 5120, "u1": 5121, "i2": 5122, "u2": 5123, "u4": 5125, "f4": 5126}
TO_GLTF_AXES = {"rotation": [0, 0, 1, 0]}  # a node with which the stored values are the scene's


def get_attributes(scene):
    attributes = {
        "POSITION": scene.means,
        f"{EXTENSION}:ROTATION": scene.wxyz[:, [1, 2, 3, 0]],
        f"{EXTENSION}:SCALE": scene.scales,
        f"{EXTENSION}:OPACITY": scene.opacities[:, None],
    }
    for index, values in enumerate(scene.harmonics.transpose(1, 0, 2)):
        band = int(index**0.5)
        attributes[f"{EXTENSION}:SH_DEGREE_{band}_COEF_{index - band**2}"] = values
    return attributes


class GltfBuilder:
    """Each of `scenes` becomes a mesh. By default, one node instantiates the first mesh."""

    def __init__(self, *scenes, **root):
        self.buffer = b"skip"
        self.root = {
            "asset": {"version": "2.0"},
            "scenes": [{"nodes": [0]}],
            "nodes": [{"mesh": 0, **TO_GLTF_AXES}],
            "meshes": [],
            "accessors": [],
            "bufferViews": [],
        } | root
        for scene in scenes:
            self.root["meshes"].append({"primitives": [self.add_primitive(get_attributes(scene))]})

    @property
    def primitive(self):
        return self.root["meshes"][0]["primitives"][0]

    def add_primitive(self, attributes):
        extension = {"kernel": "ellipse", "colorSpace": "srgb_rec709_display"}
        accessors = {name: self.add_accessor(values) for name, values in attributes.items()}
        return {"mode": 0, "attributes": accessors, "extensions": {EXTENSION: extension}}

    def add_accessor(self, values, normalized=False):
        """Store `values` [N, width] with an offset and a stride, as in an interleaved buffer."""
        elements = np.full((len(values), 24), 0xFF, np.uint8)
        content = np.ascontiguousarray(values).view(np.uint8)
        elements[:, 4 : 4 + content.shape[1]] = content
        view = {"byteOffset": len(self.buffer), "byteLength": elements.size, "byteStride": 24}
        self.buffer += elements.tobytes()
        self.root["bufferViews"].append({"buffer": 0, **view})
        self.root["accessors"].append(
            {
                "bufferView": len(self.root["bufferViews"]) - 1,
                "byteOffset": 4,
                "componentType": COMPONENT_TYPES[values.dtype.str[1:]],
                "normalized": normalized,
                "count": len(values),
                "type": {1: "SCALAR", 3: "VEC3", 4: "VEC4"}[values.shape[1]],
            }
        )
        return len(self.root["accessors"]) - 1

    def to_gltf(self, uri=None):
        if not uri:
            uri = "data:application/octet-stream;base64," + base64.b64encode(self.buffer).decode()
        return self._encode_json(uri=uri)

    def to_glb(self):
        text = self._encode_json()
        chunks = {b"JSON": text + b" " * (-len(text) % 4), b"BIN\0": self.buffer}
        body = b"".join(struct.pack("<I", len(data)) + key + data for key, data in chunks.items())
        return b"glTF" + struct.pack("<II", 2, 12 + len(body)) + body

    def _encode_json(self, **buffer):
        buffers = [{"byteLength": len(self.buffer), **buffer}]
        return json.dumps(self.root | {"buffers": buffers}).encode()
