"""Sets of classes for `zsg classify`, from the public data in ../shared.

The classes of each source were shuffled once, before any was scored. The first six make a test
set. The others make the development sets, on which every default was chosen.
"""

import csv
import functools
import json
import random
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

DATA = Path(__file__).parents[2] / "shared/data"
# Longer texts lose their end, since the peer reads each text once for every class.
CHARACTERS = 160


@functools.cache
def _all_posts() -> list[dict[str, str]]:
    return list(map(json.loads, (DATA / "titles/reddit.jsonl").read_bytes().splitlines()))


def posts(subreddit: str) -> list[str]:
    return [f"{p['title']} - {p['text']}" for p in _all_posts() if p["subreddit"] == subreddit]


def questions(subject: str) -> list[str]:
    """MMLU's, without their options."""
    with (DATA / f"mmlu/test/{subject}_test.csv").open(newline="") as file:
        return [row[0] for row in csv.reader(file)]


def puzzles(task: str) -> list[str]:
    examples = json.loads((DATA / f"bbh/bbh/{task}.json").read_text())["examples"]
    return [example["input"] for example in examples]


def reviews(polarity: str) -> list[str]:
    """Flan-T5 was tuned on these. They only show that a default does sentiment no harm."""
    with (DATA / "amazon_review_polarity_csv/test.csv").open(newline="") as file:
        return [text for given, _, text in csv.reader(file) if given == polarity]


class ClassSet(NamedTuple):
    texts_of: Callable[[str], list[str]]
    # The source's name for each class, and the name that the models are given.
    names: dict[str, str]
    # For the peer.
    hypothesis: str = "This text is about {}."

    def rows(self, of_each_class: int, characters: int = CHARACTERS) -> list[tuple[str, str]]:
        """Texts with their labels. The classes take turns, so that any beginning is balanced."""
        columns = []
        for key, name in self.names.items():
            texts = list(dict.fromkeys(self.texts_of(key)))
            random.Random(0).shuffle(texts)
            cut = (textwrap.shorten(text, characters, placeholder="") for text in texts)
            columns.append([(text, name) for text in cut][:of_each_class])
        return [row for turn in zip(*columns, strict=False) for row in turn]


def _named(listed: str) -> dict[str, str]:
    """From "key=name, key", where a key alone is its own name but for case and underscores."""
    pairs = (each.strip().partition("=") for each in listed.split(","))
    return {key: name or key.lower().replace("_", " ") for key, _, name in pairs}


TEST = {
    "posts": ClassSet(
        posts,
        _named(
            "Parenting, headphones, PoliticalDiscussion=politics, legaladvice=legal advice, "
            "writing, nutrition"
        ),
    ),
    "questions": ClassSet(
        questions,
        _named(
            "business_ethics, elementary_mathematics, machine_learning, international_law, "
            "high_school_chemistry=chemistry, abstract_algebra"
        ),
        "This question is about {}.",
    ),
    "puzzles": ClassSet(
        puzzles,
        _named(
            "date_understanding=dates, snarks=sarcasm, object_counting=counting objects, "
            "movie_recommendation=movies, sports_understanding=sports, dyck_languages=brackets"
        ),
        "This question is about {}.",
    ),
}

_DEVELOPMENT = {
    posts: (
        "boardgames=board games, literature, recipes, Buddhism=Buddhism",
        "Physics, RealEstate=real estate, TalesFromYourServer=restaurants, solotravel=travel, "
        "medicine",
        "running, printSF=science fiction, math=mathematics, Fitness, "
        "languagelearning=language learning, Teachers=teaching",
        "photography, TrueFilm=film, smallbusiness=small business, jobs, LetsTalkMusic=music, "
        "Android=Android",
        "techsupport=tech support, AskEngineers=engineering, TalesFromRetail=retail, botany, "
        "truegaming=video games, philosophy, investing",
        "AskHistorians=history, buildapc=building a PC, wine, dogs, compsci=computer science, "
        "GradSchool=graduate school, personalfinance=personal finance, Christianity=Christianity",
    ),
    questions: (
        "conceptual_physics=physics, world_religions, prehistory, "
        "high_school_macroeconomics=macroeconomics",
        "marketing, public_relations, medical_genetics, astronomy, management, "
        "high_school_biology=biology",
        "us_foreign_policy=US foreign policy, computer_security, logical_fallacies, formal_logic, "
        "nutrition, electrical_engineering, virology",
        "high_school_psychology=psychology, human_aging, econometrics, anatomy, philosophy, "
        "high_school_government_and_politics=government, high_school_geography=geography, "
        "sociology",
    ),
    puzzles: (
        "geometric_shapes, navigate=navigation, hyperbaton=grammar, boolean_expressions=logic, "
        "word_sorting=sorting words, multistep_arithmetic_two=arithmetic",
    ),
    reviews: ("1=negative, 2=positive",),
}
DEVELOPMENT = {
    f"{source.__name__} {number}": ClassSet(source, _named(listed))
    for source, groups in _DEVELOPMENT.items()
    for number, listed in enumerate(groups, 1)
}
