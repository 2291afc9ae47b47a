"""Image and text embeddings in a common space, with a SigLIP 2 model."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from PIL import Image
from torch.nn.functional import normalize
from transformers import SiglipModel

from sago_ros.errors import PromptError
from sago_ros.text.loading import load_model
from sago_ros.utils.hub import find_weights

TOKENIZER_FILES = ("tokenizer_config.json", "tokenizer.json")
TEXT_CACHE_SIZE = 256


class Embedder:
    """Embeddings have unit length, so that their dot product is the cosine similarity."""

    def __init__(self, name: str, device: str) -> None:
        directory = find_weights(name, *TOKENIZER_FILES)
        model, self._tokenizer = load_model(SiglipModel, directory, name, "SigLIP 2")
        self._device = device
        self._model = model.to(device)
        self.embed_text = lru_cache(TEXT_CACHE_SIZE)(self._embed_text)

    @torch.inference_mode()
    def embed_images(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """Return the embeddings [N, D] of square uint8 `images`."""
        size = self._model.config.vision_config.image_size
        resized = np.array([Image.fromarray(image).resize((size, size)) for image in images])
        pixels = torch.asarray(resized, device=self._device).permute(0, 3, 1, 2) / 127.5 - 1
        return normalize(self._model.vision_model(pixels).pooler_output).cpu().numpy()

    @torch.inference_mode()
    def _embed_text(self, text: str) -> np.ndarray:
        """The model was trained on lowercase text that is padded to the maximum length."""
        max_token_count = self._model.config.text_config.max_position_embeddings
        tokens = self._tokenizer(
            text.lower(), padding="max_length", max_length=max_token_count, return_tensors="pt"
        ).input_ids
        if tokens.shape[1] > max_token_count:
            raise PromptError(
                f"`text` has {tokens.shape[1]} tokens, but at most {max_token_count} are accepted."
            )
        output = self._model.text_model(tokens.to(self._device))
        return normalize(output.pooler_output)[0].cpu().numpy()
