"""The part of the tracker that matches text: box proposals, re-ranked by their embeddings."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from sago_ros.interfaces import Detection
from sago_ros.settings import Settings
from sago_ros.text import objectness
from sago_ros.text.crops import crop_box
from sago_ros.text.names import strip_article
from sago_ros.text.ranking import rank_boxes

if TYPE_CHECKING:
    from torch import Tensor

    from sago_ros.text.detector import Detector
    from sago_ros.text.embedder import Embedder


@dataclass(frozen=True, eq=False)
class _EncodedImage:
    """What does not depend on the text, and takes nearly all the time."""

    image: np.ndarray
    features: Tensor
    boxes: np.ndarray  # [P, 4]
    crop_embeddings: dict[int, np.ndarray] = field(default_factory=dict)  # by index into `boxes`


class TextMatcher:
    """Implements the text methods of `interfaces.Tracker`. Each model loads on first use."""

    def __init__(self, settings: Settings, device: str) -> None:
        self.device = device
        self._detector_name = settings.detector
        self._embedder_name = settings.embedder
        self._last_image: _EncodedImage | None = None

    def detect(self, image: np.ndarray, text: str) -> Sequence[Detection]:
        encoded = self._encode_image(image)
        if not text:
            logits = self._detector.compute_logits(encoded.features, objectness.QUERIES)
            return objectness.select_object_boxes(logits, encoded.boxes, image[..., 0].size)
        text_embedding = self.embed_text(text)
        logits = self._detector.compute_logits(encoded.features, (strip_article(text),))[:, 0]
        return rank_boxes(
            encoded.boxes,
            logits,
            get_similarity=lambda index: float(self._embed_crop(encoded, index) @ text_embedding),
        )

    def embed_images(self, images: Sequence[np.ndarray]) -> np.ndarray:
        return self._embedder.embed_images(images)

    def embed_text(self, text: str) -> np.ndarray:
        return self._embedder.embed_text(strip_article(text))

    @cached_property
    def _detector(self) -> Detector:
        from sago_ros.text.detector import Detector

        return Detector(self._detector_name, self.device)

    @cached_property
    def _embedder(self) -> Embedder:
        from sago_ros.text.embedder import Embedder

        return Embedder(self._embedder_name, self.device)

    def _encode_image(self, image: np.ndarray) -> _EncodedImage:
        if self._last_image is None or not np.array_equal(self._last_image.image, image):
            self._last_image = _EncodedImage(image.copy(), *self._detector.encode_image(image))
        return self._last_image

    def _embed_crop(self, encoded: _EncodedImage, box_index: int) -> np.ndarray:
        if box_index not in encoded.crop_embeddings:
            crop = crop_box(encoded.image, encoded.boxes[box_index])
            encoded.crop_embeddings[box_index] = self.embed_images([crop])[0]
        return encoded.crop_embeddings[box_index]
