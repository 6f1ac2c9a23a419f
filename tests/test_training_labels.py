"""Training on labels: what its questions hold and hide, its rows, and the model that it makes."""

import json
import shutil
from collections import Counter
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from conftest import read_lines, write_lines

import zsg_jax
from zsg_jax.records import Prompt, Request
from zsg_jax.scoring.packing import Capacity
from zsg_jax.settings import TrainSettings
from zsg_jax.storage import as_path
from zsg_jax.text.questions import NONE_OF_THE_ABOVE, as_prompt, question, split_prompt
from zsg_jax.training import steps, tone
from zsg_jax.training.batches import Tree, batches, grown
from zsg_jax.training.labellings import SUBREDDITS_FILE, Keywords, Labelled, read_topics, readable
from zsg_jax.training.labels import LabelQuestions
from zsg_jax.training.words import Rarity, overlap_accuracy, without

CHARACTERS = SimpleNamespace(encode=list, decode="".join)
TOPICS = {"red_wine": "cork", "OldCars": "tyre", "chess": "pawn", "bread": "yeast", "rain": "cloud"}


def posts(count=200):
    """Each text has its label's words, then a word that tells its topic."""
    for n in range(count):
        topic, clue = list(TOPICS.items())[n % len(TOPICS)]
        verdict = "It was wonderful." if n % 2 else "It was awful."
        yield {"text": f"{clue} {n} of {readable(topic)}. {verdict}", "topic": topic}


def questions_of(rows, **flags):
    corpus = write_lines(as_path("corpus.jsonl"), rows)
    flags = {"held_out": 20, "tone_rate": 0, "keyword_rate": 0, "none_rate": 0} | flags
    return LabelQuestions(TrainSettings(corpus=corpus, **flags), CHARACTERS)


def asked(questions, count=100):
    """The text, the options and the answer of each prompt, in lower case."""
    return [
        (
            split_prompt(p.input, ())[1].lower(),
            [o.lower() for o in p.options],
            p.options[p.gold].lower(),
        )
        for number in range(count)
        for p in questions.prompts(number)
    ]


def test_answers_are_right_and_no_place_or_name_is_favoured():
    label_of = {clue: readable(topic).lower() for topic, clue in TOPICS.items()}
    found = asked(questions_of(posts(), max_labels=4, none_rate=0.5), 300)
    for text, options, answer in found:
        own = label_of[text.split()[0]]
        assert answer == (own if own in options else NONE_OF_THE_ABOVE)
    assert {len(options) for _, options, _ in found} == {2, 3, 4}
    places = Counter(options.index(answer) for _, options, answer in found if len(options) == 4)
    assert [n / places.total() for n in places.values()] == pytest.approx([0.25] * 4, abs=0.04)
    assert {answer for *_, answer in found} == {*label_of.values(), NONE_OF_THE_ABOVE}


def test_hiding_takes_word_overlap_from_always_right_to_chance():
    shown, hidden = (questions_of(posts(), hide_rate=rate) for rate in (0, 0.9999))
    assert overlap_accuracy(shown.held_out()["topic"]) == 1
    assert overlap_accuracy(hidden.held_out()["topic"]) == 0.25
    assert not any(word in text for text, _, answer in asked(hidden) for word in answer.split())


def test_hidden_words_go_in_any_case_or_number():
    text = "Movies, a movie's Cities and one city: moving."
    assert without(text, {"movy", "city"}) == ", a and one : moving."


def test_overlap_weighs_rare_words_and_shares_ties():
    def prompt(text, *options):
        return Prompt(as_prompt("Which?", text), options)

    prompts = [
        prompt("big cat", "cats", "big"),  # Right: every text has "big".
        prompt("big dog", "fish", "dog"),  # Wrong.
        prompt("big cow", "hen", "pig", "ram", "ewe"),  # A tie of four.
    ]
    assert overlap_accuracy(prompts) == pytest.approx((1 + 0 + 0.25) / 3)


def test_held_out_texts_are_never_trained_on_even_if_they_repeat():
    questions = questions_of([*posts(), *posts()], hide_rate=0)
    held = {questions.corpus[prompt.row].text for prompt in questions.held_out()["topic"]}
    used = {questions.corpus[p.row].text for n in range(300) for p in questions.prompts(n)}
    assert (len(held), len(used), len(held | used)) == (10, 190, 200)


def test_benchmarks_class_names_are_left_out_however_they_are_made(tmp_path):
    labels = ["sports", "WorldNews", "Animals", "Culture and Society", "tea", "jam", "7", "x" * 61]
    rows = [{"text": f"Note {n}", "label": labels[n % 8]} for n in range(200)]
    questions = questions_of(rows)
    assert {o for _, options, _ in asked(questions) for o in options} == {"tea", "jam"}
    assert "Left out of label: 4 named like a benchmark's class" in " ".join(questions.notes)
    kept = asked(questions_of(rows, keep_benchmark_names=True))
    assert {"sports", "world news", "animals"} < {answer for *_, answer in kept}
    (tmp_path / "t.yaml").write_text("science, technology: {a: [tea]}\nfilm, b: {c: [jam]}")
    names = {answer for *_, answer in asked(questions_of(rows, topics="t.yaml"), 300)}
    assert {"science", "technology", "film & b"} < names
    assert not names & {"film", "science & technology", "technology and science"}


def test_any_columns_serve_and_a_text_with_two_listed_labels_is_not_asked():
    rows = [
        {
            "text": f"Note {n}",
            "Tags": [["hot", "cold"], ["hot"], ["wet"]][n % 3],
            "mood": "ab"[n % 2],
        }
        for n in range(120)
    ]
    found = asked(questions_of(rows, label_columns=["tags", "mood"]))
    assert {answer for *_, answer in found} == {"hot", "cold", "wet", "a", "b"}
    assert not any(int(t.split()[1]) % 3 == 0 and {"hot", "cold"} <= set(o) for t, o, _ in found)


def test_a_title_that_is_the_label_is_not_shown():
    rows = [{"title": f"heading {n}", "text": f"Note {n}"} for n in range(60)]
    found = asked(questions_of(rows, label_columns="title", hide_rate=0), 20)
    assert all(text == answer.replace("heading", "note") for text, _, answer in found)


def test_subreddits_get_their_topics():
    rows = [{"text": f"{n % 2} {n}", "subreddit": ["Cricket", "wine"][n % 2]} for n in range(60)]
    names = {answer for text, _, answer in asked(questions_of(rows), 200) if text[0] == "0"}
    assert {"cricket", "batsmen", "athletics"} < names and not names & {"wine", "food"}
    assert len(read_topics(SUBREDDITS_FILE).narrow) > 400


def test_keywords_are_rare_words_of_both_title_and_text():
    texts = ["The oboe reed broke, my oboe is mute.", "The reed is green.", "The end.", "The way."]
    keywords = Keywords(Rarity(texts))
    assert keywords.classes_of(Labelled("The reed of oboes", texts[0], ())) == ["oboe", "reed"]
    assert keywords.classes_of(Labelled("", texts[0], ())) == ["oboe"]


@pytest.mark.parametrize(
    ("text", "tones"),
    [
        ("The soup was delicious.", ["praise"]),
        ("The soup was good.", []),
        ("The soup was good and the staff friendly.", ["praise"]),
        ("The soup wasn\u2019t very good.", ["complaint"]),
        ("The soup was not awful.", []),
        ("It looked lovely, but it tasted awful.", ["complaint"]),
        ("Who makes a delicious soup?", []),
        ("I hope the soup is delicious.", []),
        ("The soup was delicious. The bread was awful.", []),
    ],
)
def test_the_rule_for_tone(text, tones):
    assert tone.Tone(50).classes_of(Labelled("", text, ())) == tones


def test_praise_gets_the_first_name_of_a_pair():
    good = {pair[0] for pair in tone.rule().nouns + tone.rule().adjectives}
    rows = [{"text": row["text"]} for row in posts()]
    for text, _, answer in asked(questions_of(rows, tone_rate=0.5), 60):
        assert (answer in good or answer.split()[0] in good) == ("wonderful" in text)


@pytest.mark.parametrize(
    ("rows", "flags", "message"),
    [
        (list(posts(10)), {}, "too few"),
        ([{"text": f"{n}"} for n in range(50)], {}, "no labels, keywords or opinions"),
        ([{"text": f"{n}", "y": n % 2} for n in range(50)], {"label_columns": "y"}, "in words"),
        ([{"text": "a", "label": {"b": 1}}], {}, "line 1.*neither a label"),
        ([{"text": f"{n}", "label": ["a", "b"]} for n in range(50)], {}, "no question with one"),
        (list(posts()), {"label_columns": "topik"}, "topik"),
        (list(posts()), {"tone_rate": 0.5, "keyword_rate": 0.5}, "add up to less than 1"),
        (list(posts()), {"topics": SUBREDDITS_FILE.with_name("tone.yaml")}, "a list of labels"),
        (list(posts()), {"topics": SUBREDDITS_FILE}, "does not put the corpus's labels"),
    ],
)
def test_a_corpus_that_cannot_serve_is_refused(rows, flags, message):
    with pytest.raises(zsg_jax.ZsgError, match=message):
        asked(questions_of(rows, **flags), 1)


def test_a_setting_of_the_other_recipe_is_refused():
    with pytest.raises(zsg_jax.ZsgError, match="`hide_rate` is no setting of the recipe 'titles'"):
        zsg_jax.train(gin_file="train/paper.gin", hide_rate=0.2)


def test_texts_that_share_a_question_have_the_loss_that_each_has_alone(gpt2_scorer):
    stock, trunk = gpt2_scorer.engine, tuple(range(5, 25))
    requests = [Request((*trunk, *range(n, 2 * n)), ((n, 3, 0),)) for n in (9, 40, 12, 7)]
    tree = grown(requests, 64)
    assert tree == Tree([requests[0], *requests[2:]]) and tree.slots == 20 + 11 + 14 + 9
    settings, weights = TrainSettings(choice_share=0), steps.weights_of(stock.model)
    stepping = steps.Steps(stock.model, settings, stock.mesh)
    (batch,) = batches([tree], 64, stock.model.config, settings, Capacity(1, 64, 64, 64))
    total = stepping.accumulate({}, weights, batch, jax.random.key(0), stepping.start({})[1])
    alone = gpt2_scorer.score_ids(*zip(*tree.requests, strict=True))
    assert float(total.loss) == pytest.approx(-np.sum(alone) / 9, abs=1e-4)


def test_the_choice_is_the_loss_of_constrained_decoding(gpt2_scorer):
    """Two options begin alike, so the answer is chosen twice: from 7 and 9, then from 3 and 4."""
    stock, ids, options = gpt2_scorer.engine, (5, 6, 8), ((7, 3, 0), (7, 4, 0), (9, 0))
    settings, tree = TrainSettings(choice_share=0.75), Tree([Request(ids, options[:1])], options)
    stepping = steps.Steps(stock.model, settings, stock.mesh)
    (batch,) = batches([tree], 64, stock.model.config, settings, Capacity(1, 64, 64, 64))
    weights, no_total = steps.weights_of(stock.model), stepping.start({})[1]
    total = stepping.accumulate({}, weights, batch, jax.random.key(0), no_total)
    ((seven, nine, three, four, whole),) = gpt2_scorer.score_ids(
        [ids], [[[7], [9], [7, 3], [7, 4], [7, 3, 0]]]
    )
    choice = seven - np.logaddexp(seven, nine) + three - np.logaddexp(three, four)
    assert float(total.loss) == pytest.approx(-(0.75 * choice + 0.25 * whole) / 3, abs=1e-4)


@pytest.fixture(scope="module")
def trained(gpt2_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("labels")
    flags = {"corpus": write_lines(folder / "posts.jsonl", posts()), "model": gpt2_folder}
    flags |= {"steps": 8, "save_every": 4, "batch_size": 2, "learning_rate": 0.02, "held_out": 8}
    flags |= {"dtype": "bfloat16", "quiet": True}
    return folder / "m", flags, zsg_jax.train(**flags, out=folder / "m")


def test_training_changes_only_the_upper_attention_and_resumes(trained, gpt2_scorer, tmp_path):
    folder, flags, log = trained
    assert read_lines(folder / "log.jsonl") == log
    # Each step has other questions, so the losses of two steps do not compare.
    scorer, questions = zsg_jax.load(folder), questions_of(posts())
    prompts = (next(questions.prompts(number)) for number in range(8))
    answered = [scorer.format.request(Prompt(p.input, (p.options[p.gold],))) for p in prompts]
    was, now = (np.sum(s.score_ids(*zip(*answered, strict=True))) for s in (gpt2_scorer, scorer))
    assert now > was + 10
    assert (
        log[0]["overlap_accuracy"].keys() == log[-1]["label_accuracy"].keys() == {"topic", "tone"}
    )
    before, after = (steps.weights_of(s.engine.model) for s in (gpt2_scorer, scorer))
    changed = {name.rpartition(".")[0] for name in before if (before[name] != after[name]).any()}
    parts = "attention_norm query key value out mlp_norm".split()
    assert changed == {"norm", *(f"layers.blocks.1.{part}" for part in parts)}
    copy = shutil.copytree(folder, tmp_path / "copy")
    shutil.rmtree(copy / "checkpoint_8")
    assert zsg_jax.train(**flags, out=copy) == log
    with pytest.raises(zsg_jax.ZsgError, match=r"another training \(hide_rate was"):
        zsg_jax.train(**flags, hide_rate=0.123, out=copy)


def test_the_model_reads_a_question_as_the_stock_model_does(trained):
    assert json.loads((trained[0] / "title_model.json").read_text())["format"] == 2
    format, listed = zsg_jax.load(trained[0]).format, question("Which?", ["a", "b c"])
    encode, decode = format.vocabulary.encode, format.vocabulary.decode
    request = format.request(Prompt(as_prompt(listed, "Two\nlines"), ("a", "b c")))
    assert decode(request.input) == 'Which? " a " , " b c "\nText: Two\nlines\nAnswer: "'
    assert request.options == ((*encode(' a "'), 0), (*encode(' b c "'), 0))
    assert format.answer(request.options[1][:-1]) == "b c"
    long = format.request(Prompt(as_prompt(listed, "Start " + "ab " * 900 + "End"), ("a", "b c")))
    kept = decode(long.input)
    assert len(long.input) + len(long.options[1]) == 512 and "End" not in kept
    assert kept.startswith(f"{listed}\nText: Start") and kept.endswith('\nAnswer: "')
