"""The prompts that are timed, from the public data in ../shared."""

import csv
import json
import subprocess
import sys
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


def long_options() -> Prompts:
    """A title, and four openings of some 60 tokens."""
    rows = lines("data/titles/wikinews.jsonl")
    openings = [" ".join(row["text"].split()[:40]) for row in rows]
    return [{"input": rows[n]["title"], "options": openings[n : n + 4]} for n in range(288)]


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


def of_task(task: str, limit: int) -> Prompts:
    """A sample of a built-in set, as `zsg prompts` writes it."""
    flags = "--tasks", task, "--limit", str(limit), "--data-dir", str(SHARED / "data")
    written = subprocess.check_output([sys.executable, "-m", "zsg_jax", "prompts", *flags])
    return list(map(json.loads, written.splitlines()))


def few_shot() -> Prompts:
    """MMLU's questions after their five shots, with a letter for each option."""
    return of_task("mmlu", 200)


def shared_shots() -> Prompts:
    """Those of three subjects, so that many have the same shots, as in a whole run."""
    subjects = "astronomy", "marketing", "sociology"
    found = [prompt for prompt in of_task("mmlu", 14_042) if prompt["subject"] in subjects]
    return found[::4]


def long_documents() -> Prompts:
    """News articles strung together to some 2,000 tokens, and a question about them."""
    articles = [row["text"] for row in lines("data/titles/wikinews.jsonl")]
    texts = (" ".join(" ".join(articles[first:]).split()[:1200]) for first in range(0, 120, 10))
    return [
        {"input": f"{text}\nIs any of this about sport?", "options": ["Yes", "No"]}
        for text in texts
    ]
