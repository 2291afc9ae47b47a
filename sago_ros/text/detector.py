"""Open-vocabulary box proposals, with an OWL-ViT model."""

from __future__ import annotations

from functools import lru_cache

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor
from transformers import OwlViTForObjectDetection

from sago_ros.text.loading import load_model
from sago_ros.utils.hub import find_weights

TOKENIZER_FILES = ("tokenizer_config.json", "vocab.json", "merges.txt")
PIXEL_MEAN = (0.48145466, 0.4578275, 0.40821073)
PIXEL_STD = (0.26862954, 0.2613026, 0.2757771)
QUERY_CACHE_SIZE = 64  # tuples of queries


class Detector:
    """Predicts one box for each image patch. The boxes do not depend on the queries."""

    def __init__(self, name: str, device: str) -> None:
        directory = find_weights(name, *TOKENIZER_FILES)
        model, self._tokenizer = load_model(OwlViTForObjectDetection, directory, name, "OWL-ViT")
        self._device = device
        self._model = model.to(device)
        self._get_query_embeddings = lru_cache(QUERY_CACHE_SIZE)(self._embed_queries)

    @torch.inference_mode()
    def encode_image(self, image: np.ndarray) -> tuple[Tensor, np.ndarray]:
        """Return the patch features [1, P, C] of a uint8 `image`, and pixel boxes [P, 4]."""
        size = self._model.config.vision_config.image_size
        padded = ImageOps.pad(Image.fromarray(image), (size, size), color="gray", centering=(0, 0))
        normalized = (np.asarray(padded) / 255 - PIXEL_MEAN) / PIXEL_STD
        pixels = torch.tensor(normalized, dtype=torch.float32).permute(2, 0, 1)[None]
        feature_map = self._model.image_embedder(pixels.to(self._device))[0]
        features = feature_map.flatten(1, 2)
        centers, sizes = self._model.box_predictor(features, feature_map)[0].cpu().chunk(2, dim=1)
        height, width = image.shape[:2]
        boxes = torch.hstack([centers - sizes / 2, centers + sizes / 2]) * max(height, width)
        return features, boxes.numpy().clip(0, (width, height, width, height))

    @torch.inference_mode()
    def compute_logits(self, features: Tensor, queries: tuple[str, ...]) -> np.ndarray:
        """Return each patch's logits [P, Q] for `queries`, which are truncated to 16 tokens."""
        embeddings = self._get_query_embeddings(queries)
        return self._model.class_predictor(features, embeddings[None])[0][0].cpu().numpy()

    def _embed_queries(self, queries: tuple[str, ...]) -> Tensor:
        tokens = self._tokenizer(
            list(queries),
            padding=True,
            truncation=True,
            max_length=self._model.config.text_config.max_position_embeddings,
            return_tensors="pt",
        )
        owlvit = self._model.owlvit
        return owlvit.text_projection(owlvit.text_model(**tokens.to(self._device)).pooler_output)
