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


@dataclass(frozen=True)
class Rotary:
    """Rotary positions. Linear scaling slows all frequencies, and Llama 3's only the low ones."""

    base: float = 10_000.0
    slowing: float = 1.0
    # A frequency with fewer turns than the first number within `trained_positions` is slowed in
    # full, and one with more than the second not at all.
    turns: tuple[float, float] | None = None
    trained_positions: int = 0


@dataclass(frozen=True)
class LlamaConfig:
    """Also that of Mistral, Qwen, Gemma and each half of T5Gemma. The defaults are Llama's."""

    vocabulary_size: int
    width: int
    heads: int
    key_heads: int
    head_size: int
    mlp_width: int
    layers: int
    positions: int
    query_scale: float
    activation: Activation = "silu"
    norm_epsilon: float = 1e-6
    tied_head: bool = False
    rotary: Rotary = Rotary()
    # In these layers a token sees only those that are fewer than `window` positions away. Gemma 3
    # gives them frequencies of their own.
    sliding_layers: tuple[int, ...] = ()
    window: int = 0
    sliding_rotary: Rotary | None = None
    # On queries, keys and values; on the attention's output; and on the MLP's three products.
    projection_biases: bool = False
    output_bias: bool = False
    mlp_biases: bool = False
    # Norms on each head's queries and keys, and on what each block adds to the residual stream.
    head_norms: bool = False
    output_norms: bool = False
    # Gemma stores its norms' scales less one, and multiplies embeddings by the root of the width.
    norms_add_one: bool = False
    scales_embedding: bool = False
    # Bounds that a tanh puts on attention scores, and on logits.
    attention_cap: float | None = None
    logit_cap: float | None = None

    def positions_and_types(
        self, tokens: Sequence[int]
    ) -> tuple[Int[np.ndarray, " n"], Int[np.ndarray, " n"]]:
        return np.arange(len(tokens)), np.zeros(len(tokens), int)


@dataclass(frozen=True)
class T5GemmaConfig:
    """The two halves may differ in size. The properties are for estimates of memory."""

    encoder: LlamaConfig
    decoder: LlamaConfig
    activation: Activation
    # The decoder's first token.
    start_id: int

    @property
    def vocabulary_size(self) -> int:
        return self.decoder.vocabulary_size

    @property
    def width(self) -> int:
        """That of encoded inputs."""
        return self.encoder.width

    @property
    def heads(self) -> int:
        return max(self.encoder.heads, self.decoder.heads)

    @property
    def head_size(self) -> int:
        return max(self.encoder.head_size, self.decoder.head_size)

    @property
    def mlp_width(self) -> int:
        return max(self.encoder.mlp_width, self.decoder.mlp_width)


CausalConfig = Gpt2Config | LlamaConfig
Config = T5Config | Gpt2Config | LlamaConfig | T5GemmaConfig
