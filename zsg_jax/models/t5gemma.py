"""T5Gemma: an encoder and a decoder of Gemma 2's blocks, called as T5 is.

Axis letters: b rows, q queries, n and m keys, d width, v vocabulary.
"""

from dataclasses import replace

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Bool, Float, Int

from zsg_jax.models.arithmetic import Computing
from zsg_jax.models.attention import Mask
from zsg_jax.models.config import T5GemmaConfig
from zsg_jax.models.layers import Caches
from zsg_jax.models.llama import Stack, token_table


class T5Gemma(Computing):
    """Built without values: `zsg_jax.models.weights.with_values` supplies them."""

    def __init__(self, config: T5GemmaConfig, dtype: DTypeLike, scanned: bool):
        encoder = replace(config.encoder, activation=config.activation)
        decoder = replace(config.decoder, activation=config.activation)
        self.config = config
        self.embedding = token_table(encoder, dtype)
        self.encoder = Stack(encoder, dtype, scanned)
        self.decoder_embedding = token_table(decoder, dtype)
        self.decoder = Stack(decoder, dtype, scanned, encoder.width)
        self.head = None if decoder.tied_head else token_table(decoder, dtype)

    @property
    def memory_dtype(self) -> jnp.dtype:
        return self.arithmetic.operand_dtype(self.embedding.dtype)

    def encode(
        self, tokens: Int[Array, "b m"], visible: Bool[Array, "b m m"]
    ) -> Float[Array, "b m d"]:
        slots = jnp.arange(tokens.shape[1])
        # An input begins at the first token that its tokens see.
        positions = slots - visible.argmax(axis=-1)
        distances = jnp.abs(slots[:, None] - slots)[None]
        encoded, _ = self.encoder(self.embedding[...][tokens], positions, visible, distances)
        return encoded.astype(self.memory_dtype)

    def decode(
        self,
        tokens: Int[Array, "b q"],
        offsets: Int[Array, "#b q n"],
        visible: Bool[Array, "#b q n"],
        memory: Float[Array, "b m d"],
        memory_visible: Bool[Array, "b q m"],
        caches: Caches | None = None,
    ) -> tuple[Float[Array, "b q d"], Caches | None]:
        """`offsets` are each key's position minus its query's."""
        # A token sees itself and each one before it.
        positions = visible.sum(axis=-1) - 1
        embedded, encoded = self.decoder_embedding[...][tokens], (memory, Mask(memory_visible))
        return self.decoder(embedded, positions, visible, -offsets, caches, encoded)

    def logits(self, x: Float[Array, "b q d"]) -> Float[Array, "b q v"]:
        return self.decoder.logits(x, self.decoder_embedding if self.head is None else self.head)

    def empty_caches(self, rows: int, places: int) -> Caches:
        return self.decoder.empty_caches(rows, places)
