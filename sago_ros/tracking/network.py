"""The interface to SAM 2.1's submodules, which `hub.py` and `checkpoint.py` implement."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, Protocol

from torch import Tensor

# The labels of a prompt's points.
ABSENT_LABEL = -2  # fills a batch, and has no effect
PADDING_LABEL = -1  # SAM2's own "not a point", which ends every prompt
NEGATIVE_LABEL = 0
POSITIVE_LABEL = 1
BOX_CORNER_LABELS = (2, 3)


class ImageFeatures(NamedTuple):
    """The feature pyramid of an S x S image."""

    fine: Tensor  # [1, 32, S / 4, S / 4]
    medium: Tensor  # [1, 64, S / 8, S / 8]
    coarse: Tensor  # [1, 256, S / 16, S / 16]


class DecoderOutput(NamedTuple):
    """The output for one prompt; that for a batch has one more axis in front.

    Mask 0 is SAM2's single-mask output. Masks 1 to 3 are those for an ambiguous prompt.
    """

    logits: Tensor  # [4, S / 4, S / 4]
    scores: Tensor  # [4], the predicted IoU
    tokens: Tensor  # [4, 256]
    object_logit: Tensor  # a scalar, positive if the object is in the image


class MemoryEmbeddings(NamedTuple):
    """The learned constants and projections of the memory bank."""

    no_memory: Tensor  # [1, 1, 256]
    temporal_positions: Tensor  # [7, 1, 1, 64], by age; the last one marks the prompted frame
    no_object_pointer: Tensor  # [1, 256]
    no_object_memory: Tensor  # [1, 64]
    pointer_projection: Callable[[Tensor], Tensor]  # from a mask token to an object pointer
    temporal_projection: Callable[[Tensor], Tensor]  # from an encoded age to a pointer's position


class Network(Protocol):
    embeddings: MemoryEmbeddings

    def encode_image(self, pixels: Tensor) -> ImageFeatures:
        """Encode one normalized image [1, 3, S, S], where S is any multiple of 32."""

    def attend_to_memory(
        self, coarse: Tensor, memory: Tensor, memory_position: Tensor, pointer_token_count: int
    ) -> Tensor:
        """Return the tokens of `coarse` after attention to `memory` [M, 1, 64], pointers last."""

    def decode_masks(
        self, features: ImageFeatures, points: Tensor, labels: Tensor
    ) -> DecoderOutput:
        """Decode a batch of prompts: `points` [B, P, 2] in the unit square, and `labels` [B, P]."""

    def encode_memory(self, coarse: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Return the memory features of `mask` [1, 1, S, S] in [-10, 10], and their positions."""


def flatten_to_tokens(feature_map: Tensor) -> Tensor:
    """Reshape [1, C, H, W] to [H * W, 1, C]."""
    return feature_map.flatten(2).permute(2, 0, 1)
