"""SAM2's memory bank. It is immutable, so that the drones' banks can share the prompted frame."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from sago_ros.tracking.network import MemoryEmbeddings

MAX_RECENT_MASKS = 6
MAX_RECENT_POINTERS = 15
TOKENS_PER_POINTER = 4


class FrameMemory(NamedTuple):
    features: Tensor  # [T, 1, 64]
    position: Tensor  # [T, 1, 64]
    pointer: Tensor  # [256]


@dataclass(frozen=True)
class MemoryBank:
    memories: tuple[FrameMemory, ...] = ()  # oldest first, starting with the prompted frame

    def with_memory(self, memory: FrameMemory) -> MemoryBank:
        return MemoryBank((*self.memories, memory))

    def build_tokens(self, embeddings: MemoryEmbeddings) -> tuple[Tensor, Tensor, int]:
        """Return the attention keys [M, 1, 64], their positions, and the pointer token count."""
        prompted = self.memories[0]
        newest_first = self.memories[:0:-1]

        keys = [prompted.features]
        positions = [prompted.position + embeddings.temporal_positions[-1]]
        for age, memory in enumerate(newest_first[:MAX_RECENT_MASKS]):
            keys.append(memory.features)
            positions.append(memory.position + embeddings.temporal_positions[age])

        recent_pointers = [memory.pointer for memory in newest_first[:MAX_RECENT_POINTERS]]
        pointer_tokens = torch.cat([prompted.pointer, *recent_pointers]).reshape(-1, 1, 64)
        ages = [len(self.memories), *range(1, len(recent_pointers) + 1)]
        relative_ages = torch.tensor(ages, device=pointer_tokens.device) / MAX_RECENT_POINTERS
        age_positions = embeddings.temporal_projection(_compute_sine_encoding(relative_ages))
        keys.append(pointer_tokens)
        positions.append(age_positions.repeat_interleave(TOKENS_PER_POINTER, dim=0)[:, None])
        return torch.cat(keys), torch.cat(positions), len(pointer_tokens)


def _compute_sine_encoding(values: Tensor) -> Tensor:
    """Encode `values` [N] as [N, 256]."""
    periods = 10000 ** (torch.arange(128, device=values.device) // 2 / 64)
    angles = values[:, None] / periods
    return torch.cat([angles.sin(), angles.cos()], dim=1)
