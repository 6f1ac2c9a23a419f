"""What tells one model from another."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from jaxtyping import Int

Activation = Literal["relu", "gelu", "gelu_tanh", "silu"]


@dataclass(frozen=True)
class T5Config:
    """The defaults are those of T5 1.1, which T0, Flan-T5 and mT5 share."""

    vocabulary_size: int
    width: int
    heads: int
    head_size: int
    mlp_width: int
    encoder_layers: int
    decoder_layers: int
    activation: Activation = "gelu_tanh"
    gated: bool = True
    tied_head: bool = False
    # T5 1.0 divides the decoder's output by the square root of the width.
    scale_outputs: bool = False
    # umT5 has a table of position biases in each layer, the others one for each stack.
    bias_per_layer: bool = False
    position_buckets: int = 32
    max_distance: int = 128
    norm_epsilon: float = 1e-6
    # The decoder's first token.
    start_id: int = 0
    own_decoder_embedding: bool = False

    @property
    def token_axis(self) -> dict[str, int]:
        """Tables of tokens are split like heads and MLP units, unless added rows prevent that."""
        splits = self.vocabulary_size % math.gcd(self.heads, self.mlp_width) == 0
        return {"vocabulary" if splits else "rows": self.vocabulary_size}


@dataclass(frozen=True)
class Gpt2Config:
    vocabulary_size: int
    width: int
    heads: int
    mlp_width: int
    layers: int
    positions: int = 1024
    activation: Activation = "gelu_tanh"
    norm_epsilon: float = 1e-5
    # After title training, the last three tokens mark the question, the text and the answer. Each
    # segment has a type embedding, and the answer a position table of its own.
    segmented: bool = False
    tied_head: bool = True

    @property
    def head_size(self) -> int:
        return self.width // self.heads

    @property
    def markers(self) -> range:
        return range(self.vocabulary_size - 3, self.vocabulary_size)

    def positions_and_types(
        self, tokens: Sequence[int]
    ) -> tuple[Int[np.ndarray, " n"], Int[np.ndarray, " n"]]:
        """Rows of the position table and of the type table, for a sequence from its start."""
        positions, types = np.arange(len(tokens)), np.zeros(len(tokens), int)
        if self.segmented:
            types = np.maximum.accumulate(np.maximum(np.asarray(tokens) - self.markers.start, 0))
            answer = types == 2
            positions[answer] = self.positions + np.arange(answer.sum())
        return positions, types


Config = T5Config | Gpt2Config
