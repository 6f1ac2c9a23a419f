"""What a checkpoint's files say about generating: where it stops, and what else they ask for."""

from pathlib import Path
from typing import NamedTuple

from zsg_jax.checkpoints.tokenizer_files import optional_json
from zsg_jax.errors import ZsgError
from zsg_jax.records import Fields, Tokens

FILE = "generation_config.json"
# What changes the token that greedy decoding takes, each with the value that changes nothing.
# Sampling, beams and the longest output are not here: the method and its flags replace them.
STEERING = {
    "bad_words_ids": None,
    "begin_suppress_tokens": None,
    "encoder_no_repeat_ngram_size": 0,
    "encoder_repetition_penalty": 1,
    "exponential_decay_length_penalty": None,
    "force_words_ids": None,
    "forced_bos_token_id": None,
    "forced_decoder_ids": None,
    "guidance_scale": 1,
    "min_length": 0,
    "min_new_tokens": 0,
    "no_repeat_ngram_size": 0,
    "repetition_penalty": 1,
    "sequence_bias": None,
    "stop_strings": None,
    "suppress_tokens": None,
    "watermarking_config": None,
}


class Generation(NamedTuple):
    stop_ids: Tokens = ()
    # The decoder's first token, where it is named.
    start_id: int | None = None
    # Why greedy decoding would not be this checkpoint's own. Ranking is not affected.
    refusal: str | None = None


def read_generation(folder: Path, config: Fields) -> Generation:
    """Older checkpoints keep these settings in config.json, whose fields are `config`."""
    own = optional_json(folder / FILE)
    fields = config | {name: value for name, value in own.items() if value is not None}
    ends = fields.get("eos_token_id")
    stop_ids = tuple(ends) if isinstance(ends, list) else () if ends is None else (ends,)
    if not all(isinstance(token_id, int) for token_id in stop_ids):
        raise ZsgError(f"{folder}: eos_token_id is {ends!r}, and not an id or a list of ids.")
    start_id = fields.get("decoder_start_token_id")
    if config.get("decoder_start_token_id") not in (None, start_id):
        raise ZsgError(f"{folder}: config.json and {FILE} differ on decoder_start_token_id.")
    asked = [name for name, plain in STEERING.items() if fields.get(name) not in (None, [], plain)]
    refusal = (
        f"The config of {folder} sets {', '.join(asked)}, which zsg cannot apply when it "
        "generates. Rank the options instead or, for plain greedy decoding, remove that setting "
        "from a copy of the checkpoint."
    )
    return Generation(stop_ids, start_id, refusal if asked else None)
