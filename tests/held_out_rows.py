"""Rows of our own in the layouts of MMLU and BIG-Bench Hard."""

import csv
import json

from zsg_jax.tasks.bbh import ROWS

# One subject of each category, with its number of test rows.
SUBJECTS = {"anatomy": 1, "astronomy": 2, "sociology": 2, "world_religions": 3}
CANARY = "No part of any prompt."


def mmlu_rows(subject, stem):
    count = {"dev": 5, "val": 1, "test": SUBJECTS[subject]}[stem]
    choices = ["the sea", "None", " a road", "two\r\nlines"]
    return [[f"Is {stem} {n} of {subject[:3]}?", *choices, "ABCD"[n % 4]] for n in range(count)]


def mmlu_table(stem):
    """As the hub has it, but for the order of the subjects."""
    return [
        {
            "question": row[0],
            "subject": subject,
            "choices": row[1:5],
            "answer": "ABCD".index(row[5]),
        }
        for subject in reversed(SUBJECTS)
        for row in mmlu_rows(subject, stem)
    ]


def bbh_files(task, count):
    examples = [
        {"input": f"{task[:4]} {n}\nor not?", "target": f"({'AB'[n % 2]})"} for n in range(count)
    ]
    if task == "word_sorting":
        examples[0]["target"] = "a bus came late and the soup was hot in the end"
    shots = "".join(
        f"\n\nQ: shot {n}\nA: Let's think step by step.\nSo the answer is not yet known.\n\n"
        f"Now it is. So the answer is {answer}."
        for n, answer in enumerate(["(A)", "1.5", "] }"])
    )
    return {
        f"bbh/{task}.json": json.dumps({"canary": CANARY, "examples": examples}),
        f"cot-prompts/{task}.txt": f"{CANARY}\n-----\nDo it.\n\nDo it well.{shots}",
    }


def write(folder):
    for stem in ("dev", "val", "test"):
        (folder / "mmlu" / stem).mkdir(parents=True)
        for subject in SUBJECTS:
            with (folder / f"mmlu/{stem}/{subject}_{stem}.csv").open("w", newline="") as file:
                csv.writer(file).writerows(mmlu_rows(subject, stem))
    for task in ROWS:
        for name, text in bbh_files(task, 3 if task == "snarks" else 1).items():
            (folder / "bbh" / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / "bbh" / name).write_text(text)
