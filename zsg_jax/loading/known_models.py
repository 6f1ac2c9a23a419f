"""What is known about published checkpoints, by their hub ids."""

import re
from typing import NamedTuple


class KnownModel(NamedTuple):
    input_eos: bool | None
    # Among the built-in data sets. None where its makers do not say.
    trained_on: frozenset[str] | None = None


# SST-2 is made from the Rotten Tomatoes reviews that T0 was trained on.
_T0 = frozenset("ag_news dbpedia amazon_polarity yelp_polarity sst2".split())
_FLAN = """rte cb anli_r1 anli_r2 anli_r3 wsc winogrande copa story_cloze hellaswag wic
bigbench_strategyqa bigbench_winowhy
sst2 ag_news dbpedia yahoo_answers amazon_polarity yelp_polarity"""
_T5 = "rte cb copa wic wsc sst2"

KNOWN_MODELS = {
    r"bigscience/t0(_3b|_single_prompt|_original_task_only)?": KnownModel(False, _T0),
    r"bigscience/t0p": KnownModel(False, _T0 | {"hellaswag"}),
    r"bigscience/t0pp": KnownModel(False, _T0 | {"hellaswag", "copa", "wsc", "wic"}),
    r"google/t5-\w+-lm-adapt": KnownModel(False, frozenset()),
    r"google/t5-v1_1-\w+": KnownModel(None, frozenset()),
    r"google/flan-t5-\w+": KnownModel(True, frozenset(_FLAN.split())),
    r"(google-t5/)?t5-(small|base|large|3b|11b)": KnownModel(True, frozenset(_T5.split())),
}


def look_up(hub_id: str | None) -> KnownModel:
    for pattern, known in KNOWN_MODELS.items():
        if re.fullmatch(pattern, hub_id or "", re.IGNORECASE):
            return known
    return KnownModel(None)
