"""The five tasks on which the training recipe was chosen. None is a benchmark of puri_eval.

    python benchmarks/development_tasks.py OUT --reddit reddit.jsonl --mmlu mmlu/val \\
        --wordnet /usr/share/wordnet --vader hutto_ICWSM_2014

It writes a task file for each, and corpus.jsonl: the posts without the subreddits that are asked.
The last folder is in cjhutto/vaderSentiment on GitHub. Its reviews, of films and products, are
left out.
"""

import argparse
import csv
import json
import random
from collections.abc import Iterable, Iterator
from pathlib import Path

ROWS = 200
# A class's name, and a text.
Example = tuple[str, str]

SUBREDDITS = {
    "Wine & Winemaking": ["wine"],
    "Photography": ["photography", "postprocessing"],
    "Raising Children": ["Parenting", "daddit"],
    "Housing Market": ["RealEstate"],
    "Eastern Religion": ["Buddhism", "taoism"],
    "Jogging & Races": ["running"],
    "Legal Matters": ["legaladvice", "law"],
    "Tabletop Games": ["boardgames"],
    "Physical Science": ["Physics", "ParticlePhysics"],
    "Tourism": ["solotravel", "travel"],
}
SUBJECTS = {
    "Anatomy & Medicine": ["anatomy", "clinical_knowledge"],
    "Stars & Planets": ["astronomy"],
    "Economic Theory": ["high_school_macroeconomics", "high_school_microeconomics"],
    "Arithmetic": ["elementary_mathematics"],
    "Marketing": ["marketing"],
    "Mind & Behavior": ["high_school_psychology"],
    "World Religions": ["world_religions"],
    "Prehistory": ["prehistory"],
}
# By the number of WordNet's lexicographer file.
KINDS = {
    "06": "Manufactured Object",
    "08": "Part Of The Body",
    "12": "Emotion",
    "13": "Food",
    "14": "Group Of People",
    "15": "Geographic Location",
    "18": "Person",
    "27": "Chemical Substance",
    "28": "Period Of Time",
}


def posts(rows: list[dict[str, str]]) -> Iterator[Example]:
    """Three in four are a title alone, and the others a whole post."""
    for name, subreddits in SUBREDDITS.items():
        for at, row in enumerate(row for row in rows if row.get("subreddit") in subreddits):
            yield name, row["title"] if at % 4 else row["text"]


def exam_questions(folder: Path) -> Iterator[Example]:
    for name, subjects in SUBJECTS.items():
        for subject in subjects:
            with (folder / f"{subject}_val.csv").open(newline="") as file:
                yield from ((name, row[0].strip()) for row in csv.reader(file))


def definitions(folder: Path) -> Iterator[Example]:
    for line in (folder / "data.noun").read_text().splitlines():
        fields, _, gloss = line.partition(" | ")
        if gloss and fields.split()[1] in KINDS:
            word = fields.split()[4].replace("_", " ")
            yield KINDS[fields.split()[1]], f"{word}: {gloss.partition(';')[0].strip()}"


def opinions(file: Path, good: str, bad: str) -> Iterator[Example]:
    """People rated them from -4 to 4."""
    for line in file.read_text(errors="replace").splitlines():
        _, rating, text = line.split("\t", 2)
        if abs(float(rating)) >= 1:
            yield good if float(rating) > 0 else bad, text


def write_task(path: Path, examples: Iterable[Example]) -> None:
    listed = list(examples)
    random.Random(0).shuffle(listed)
    classes = sorted({name for name, _ in listed})
    rows = [
        {"label": name, "text": text}
        for name in classes
        for text in [text for its, text in listed if its == name][: ROWS // len(classes)]
    ]
    write_lines(path.with_suffix(".jsonl"), rows)
    task = {"data": f"{path.name}.jsonl", "classes": classes, "templates": "questions"}
    path.with_suffix(".yaml").write_text(json.dumps(task))


def write_lines(path: Path, rows: Iterable[dict[str, str]]) -> None:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    for flag in ("--reddit", "--mmlu", "--wordnet", "--vader"):
        parser.add_argument(flag, type=Path, required=True)
    flags = parser.parse_args()
    flags.out.mkdir(parents=True, exist_ok=True)
    rows = [json.loads(line) for line in flags.reddit.read_bytes().splitlines()]
    asked = {subreddit for each in SUBREDDITS.values() for subreddit in each}
    write_lines(flags.out / "corpus.jsonl", (r for r in rows if r.get("subreddit") not in asked))
    tweets = flags.vader / "tweets_GroundTruth.txt"
    editorials = flags.vader / "nytEditorialSnippets_GroundTruth.txt"
    tasks = {
        "posts": posts(rows),
        "exams": exam_questions(flags.mmlu),
        "definitions": definitions(flags.wordnet),
        "tweets": opinions(tweets, "Positive Attitude", "Negative Attitude"),
        "editorials": opinions(editorials, "Upbeat Writing", "Gloomy Writing"),
    }
    for name, examples in tasks.items():
        write_task(flags.out / name, examples)


if __name__ == "__main__":
    main()
