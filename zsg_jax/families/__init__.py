"""The kinds of model. Each has one record, and no other code asks which kind a model is."""

from zsg_jax.families.family import Family
from zsg_jax.families.gpt2 import GPT2
from zsg_jax.families.llama import LLAMA
from zsg_jax.families.t5 import T5_FAMILY
from zsg_jax.families.t5gemma import T5GEMMA

_ALL: tuple[Family, ...] = (T5_FAMILY, T5GEMMA, GPT2, LLAMA)
# By the `model_type` of a config.json.
FAMILIES = {name: family for family in _ALL for name in family.model_types}
