"""The prompts that are timed, from the public data in ../shared."""

import csv
import json
import random
from pathlib import Path
from typing import Any

from zsg_jax.text.questions import as_prompt, question, wordings

SHARED = Path(__file__).parents[2] / "shared"
Prompts = list[dict[str, Any]]


def lines(name: str) -> Prompts:
    return [json.loads(line) for line in (SHARED / name).read_bytes().splitlines()]


def mix() -> Prompts:
    """1,199 prompts in the proportions of the T0 suite."""
    return lines("reference/t0_mix.jsonl")


def short() -> Prompts:
    """Winogrande's sentences alone: some 25 tokens, and two names."""
    rows = lines("data/winogrande_1.1/dev.jsonl")[:600]
    return [{"input": row["sentence"], "options": [row["option1"], row["option2"]]} for row in rows]


def long() -> Prompts:
    """ANLI's passages strung together, and cut at 1024 tokens."""
    passages = [row["context"] for row in lines("data/anli_v1.0/R2/test.jsonl")]
    draws = random.Random(0)
    return [
        {"input": " ".join(draws.sample(passages, 20)), "options": ["Yes", "Maybe", "No"]}
        for _ in range(12)
    ]


def long_options() -> Prompts:
    """A title, and four openings of some 60 tokens."""
    rows = lines("data/titles/wikinews.jsonl")
    openings = [" ".join(row["text"].split()[:40]) for row in rows]
    return [{"input": rows[n]["title"], "options": openings[n : n + 4]} for n in range(0, 160, 4)]


def many_options(count: int = 40) -> Prompts:
    """DBPedia's 14 classes, listed in the prompt."""
    folder = SHARED / "data/dbpedia_csv"
    names = (folder / "classes.txt").read_text().split()
    classes = ["".join(f" {c}" if c.isupper() else c for c in name).strip() for name in names]
    with (folder / "test.csv").open(encoding="utf-8") as file:
        texts = [title + abstract for _, title, abstract in csv.reader(file)][:count]
    return [
        {"input": as_prompt(question(wordings()[0], classes), text), "options": classes}
        for text in texts
    ]


def other() -> Prompts:
    """2,000 short prompts of five sets, in wordings that the mix does not have."""
    with (SHARED / "data/ag_news_csv/test.csv").open(encoding="utf-8") as file:
        headlines = [title for _, title, _ in csv.reader(file)][:700]
    reviews = (SHARED / "data/SST-2/dev.tsv").read_text(encoding="utf-8").splitlines()[1:401]
    sections = ["World", "Sports", "Business", "Science"]
    pairs = [(f"{title}\nSection:", sections) for title in headlines]
    pairs += [(f"{line[:-2].strip()} It was", ["bad", "good"]) for line in reviews]
    for row in lines("data/winogrande_1.1/dev.jsonl")[:500]:
        pairs.append((f"{row['sentence']} _ is", [row["option1"], row["option2"]]))
    for row in lines("data/super_glue/WiC/val.jsonl")[:300]:
        text = f"{row['sentence1']} {row['sentence2']} Same sense of {row['word']}?"
        pairs.append((text, ["No", "Yes"]))
    for row in lines("data/super_glue/COPA/val.jsonl"):
        text = f"{row['premise']} The {row['question']}:"
        pairs.append((text, [row["choice1"], row["choice2"]]))
    return [{"input": text, "options": options} for text, options in pairs]


def few_shot(every: int = 68) -> Prompts:
    """MMLU's questions of every subject after their five shots, with a letter for each option."""

    def questions(split: str, subject: str) -> list[tuple[str, str]]:
        path = SHARED / f"data/mmlu/{split}/{subject}_{split}.csv"
        with path.open(encoding="utf-8", newline="") as file:
            rows = list(csv.reader(file))
        layout = "{}\nA. {}\nB. {}\nC. {}\nD. {}\nAnswer:"
        return [(layout.format(*row[:5]), row[5]) for row in rows]

    texts = []
    for path in sorted((SHARED / "data/mmlu/dev").iterdir()):
        subject = path.name.removesuffix("_dev.csv")
        shots = "".join(f"{text} {letter}\n\n" for text, letter in questions("dev", subject))
        texts += [shots + text for text, _ in questions("test", subject)]
    return [{"input": text, "options": list("ABCD")} for text in texts[::every]]
