"""All eleven T0 data sets in their publishers' layouts, with rows and templates of our own."""

import json
from pathlib import Path

import held_out_rows
import yaml

import zsg_jax

INDEX = yaml.safe_load((Path(zsg_jax.__file__).parent / "tasks/p3_index.yaml").read_text())
PAIRS = [
    ("The ferry runs twice a day.", "A ferry runs."),
    ("The gate was left open.", "The gate was locked."),
    ("The choir has forty members.", "The choir sings on Monday."),
]
STORY_CLOZE = "story_cloze/cloze_test_val__spring2016 - cloze_test_ALL_val.csv"
STORIES = """InputStoryid,InputSentence1,InputSentence2,InputSentence3,InputSentence4,\
RandomFifthSentenceQuiz1,RandomFifthSentenceQuiz2,AnswerRightEnding
a,Ida sowed beans.,She watered them.,"They grew, and grew.",She dug.,She ate beans.,She flew.,1
b,Bo lost a key.,He looked out.,He looked in.,It was in his hat.,He moved house.,He laughed.,2
"""


def _pairs(premise, labels):
    return [
        {premise: a, "hypothesis": b, "label": label, "idx": n}
        for n, ((a, b), label) in enumerate(zip(PAIRS, labels, strict=True))
    ]


def _span(text, first, index, label):
    target = {"span1_text": first, "span1_index": index, "span2_text": "it", "span2_index": 5}
    return {"text": text, "target": target, "label": label}


ROWS = {
    "super_glue/RTE/val.jsonl": _pairs(
        "premise", ["entailment", "not_entailment", "not_entailment"]
    ),
    "super_glue/CB/val.jsonl": _pairs("premise", ["entailment", "contradiction", "neutral"]),
    **{
        f"anli_v{v}/R{n}/dev.jsonl": _pairs("context", "ecn")
        for n, v in ((1, 1.0), (2, 1.0), (3, 0.1))
    },
    "super_glue/WSC/val.jsonl": [
        _span("The cat left the mat because it was cold.", "the cat.", 0, False),
        _span("A dog found the ball and it barked.", "A dog", 0, True),
    ],
    "winogrande_1.1/dev.jsonl": [
        {
            "sentence": "Ida gave Bo a hat as _ was cold.",
            "option1": "Ida",
            "option2": "Bo",
            "answer": "2",
        },
        {
            "sentence": "Ida gave Bo a hat as _ was kind.",
            "option1": "Ida",
            "option2": "Bo",
            "answer": 1,
        },
    ],
    "super_glue/COPA/val.jsonl": [
        {
            "premise": "It rained.",
            "choice1": "It got wet.",
            "choice2": "It got dry.",
            "question": "effect",
            "label": 0,
        },
        {
            "premise": "He slept.",
            "choice1": "He ran.",
            "choice2": "He was tired.",
            "question": "cause",
            "label": 1,
        },
    ],
    "hellaswag/hellaswag_val.jsonl": [
        {
            "ctx": f"A cook {verb} soup. he",
            "ctx_a": f"A cook {verb} soup.",
            "ctx_b": "he",
            "activity_label": "Cooking",
            "endings": ["flies.", "sings to it.", "tastes it.", "rows."],
            "label": 2,
        }
        for verb in ("stirs", "salts")
    ],
    "super_glue/WiC/val.jsonl": [
        {"word": "bat", "sentence1": "A bat flew.", "sentence2": "Swing the bat.", "label": False},
        {
            "word": "ring",
            "sentence1": "A gold ring.",
            "sentence2": "Her ring is new.",
            "label": True,
        },
    ],
}
_CHOSEN = "{{ answer_choices[label] }}"
# The input, the options and the target.
TEMPLATES = {
    "super_glue/rte": ("{{ premise }} So {{ hypothesis }}", "Yes ||| No", _CHOSEN),
    "super_glue/cb": ("{{ premise }} So {{ hypothesis }}", "Yes ||| No ||| Maybe", _CHOSEN),
    "anli": ("{{ premise }} So {{ hypothesis }}", "Yes ||| Maybe ||| No", _CHOSEN),
    "super_glue/wsc.fixed": (
        "{{ text }} Is {{ span2_text }} [{{ span1_text }}]?",
        "No ||| Yes",
        _CHOSEN,
    ),
    "winogrande/winogrande_xl": (
        "{{ sentence }}",
        "{{ option1 }} ||| {{ option2 }}",
        "{{ option1 if answer == '1' else option2 }}",
    ),
    "super_glue/copa": (
        "{{ premise }} The {{ question }}:",
        "{{ choice1 }} ||| {{ choice2 }}",
        _CHOSEN,
    ),
    "story_cloze/2016": (
        "{{ input_sentence_1 }} {{ input_sentence_3 }}",
        "{{ sentence_quiz1 }} ||| {{ sentence_quiz2 }}",
        "{{ answer_choices[answer_right_ending - 1] }}",
    ),
    "hellaswag": (
        "{{ ['Go on:', 'Next:', 'Then:'] | choice }} {{ ctx }}",
        "{{ endings | join('|||') }}",
        "{{ answer_choices[label | int] }}",
    ),
    "super_glue/wic": ("{{ sentence1 }} {{ sentence2 }} Same {{ word }}?", "No ||| Yes", _CHOSEN),
}


def write(folder):
    for name, rows in ROWS.items():
        _put(folder / name, "".join(json.dumps(row) + "\n" for row in rows))
    _put(folder / STORY_CLOZE, STORIES)
    for name, (text, options, target) in TEMPLATES.items():
        lines = ["templates:"]
        for number, template in enumerate([*INDEX[name]["templates"], "extra"]):
            fields = {
                "name": template,
                "jinja": f"{number} {text} ||| {target}",
                "answer_choices": options,
            }
            lines += [
                f"  id{number}: !Template",
                *(
                    f"    {key}: {json.dumps(value, ensure_ascii=False)}"
                    for key, value in fields.items()
                ),
            ]
            lines += [
                "    metadata: !TemplateMetadata",
                f"      original_task: {json.dumps(template != 'extra')}",
            ]
        _put(folder / f"promptsource/templates/{name}/templates.yaml", "\n".join(lines))
    held_out_rows.write(folder)
    return folder


def _put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
