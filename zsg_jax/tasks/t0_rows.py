"""From the publishers' records, the hub's or TFDS's, to the fields that the P3 templates expect.

Every row gets an integer `label`, which is -1 where the record has none.
"""

from collections.abc import Callable

from zsg_jax.records import Fields
from zsg_jax.text.labels import Classes, label_key


def _numbering(*names: str) -> Callable[[object], int]:
    """A label may be a class's name, or its number as in TFDS."""
    named = Classes(names)
    numbered = Classes([str(n) for n in range(len(names))])

    def number_of(label: object) -> int:
        key = label_key(label)
        if key in ("-1", "", "none", "hidden"):
            return -1
        return (numbered if key.isdigit() and key not in names else named).number_of(label)

    return number_of


def labelled(*names: str) -> Callable[[Fields], Fields]:
    number_of = _numbering(*names)
    return lambda record: {**record, "label": number_of(record.get("label"))}


rte = labelled("entailment", "not_entailment")
cb = labelled("entailment", "contradiction", "neutral")
copa = labelled("0", "1")
wic = labelled("false", "true")
_anli = labelled("e", "n", "c")
_hellaswag = labelled("0", "1", "2", "3")


def anli(record: Fields) -> Fields:
    return {
        "premise": record["context"] if "premise" not in record else record["premise"],
        **_anli(record),
    }


def hellaswag(record: Fields) -> Fields:
    fields = _hellaswag(record)
    # Some templates compare the label with a text.
    return fields if fields["label"] == -1 else {**fields, "label": str(fields["label"])}


def winogrande(record: Fields) -> Fields:
    label = copa(record)["label"] if "answer" not in record else _one_or_two(record["answer"])
    # The templates compare `answer` with a text: a number would always make option 2 right.
    return {**record, "label": label, "answer": str(label + 1)}


def wsc(record: Fields) -> Fields:
    """`wsc.fixed`, whose spans are mended to stand in the text."""
    fields = wic({**record, **record.get("target", {})})
    for span in ("span1", "span2"):
        words = fields[f"{span}_text"]
        # The training split has spans that join names from apart in the text, and stay so.
        if words not in fields["text"] and not words.startswith("Kamenev"):
            in_text = fields["text"].split()[fields[f"{span}_index"]]
            first = words[0].lower() if in_text[0].islower() else words[0].upper()
            fields[f"{span}_text"] = (first + words[1:]).rstrip(".").replace("\n", " ")
    return fields


# Where the layouts of a set differ in their fields: those that all have, and templates read.
CONTENT_FIELDS = {
    anli: ("premise", "hypothesis", "label"),
    wsc: ("text", "span1_text", "span1_index", "span2_text", "span2_index", "label"),
    wic: ("word", "sentence1", "sentence2", "label"),
    winogrande: ("sentence", "option1", "option2", "label"),
}

STORY_CLOZE_COLUMNS = {
    **{f"InputSentence{n}": f"input_sentence_{n}" for n in (1, 2, 3, 4)},
    **{f"RandomFifthSentenceQuiz{n}": f"sentence_quiz{n}" for n in (1, 2)},
    "AnswerRightEnding": "answer_right_ending",
}


def story_cloze(record: Fields) -> Fields:
    fields = {name: record[column] for column, name in STORY_CLOZE_COLUMNS.items()}
    label = _one_or_two(fields["answer_right_ending"])
    return {**fields, "label": label, "answer_right_ending": label + 1}


def _one_or_two(answer: object) -> int:
    return -1 if label_key(answer) in ("", "-1") else Classes(["1", "2"]).number_of(answer)
