"""What a T5X user types and reads: its flags and gin files, their own SeqIO tasks, and its
metrics."""

import json

import formats
import numpy as np
import pytest
import tiny
from conftest import read_lines, results_of

import zsg_jax.tasks
from zsg_jax.cli.commands import COMMANDS
from zsg_jax.scoring.encoder_decoder import EncoderDecoderEngine
from zsg_jax.settings import ModelSettings, RunSettings, TaskSettings
from zsg_jax.settings.configuration import Configuration

# After zsg_jax.tasks, which keeps TensorFlow quiet.
import seqio  # isort: skip
import tensorflow as tf  # isort: skip

MODULE = """
import flax, seqio, tensorflow as tf

vocabulary = seqio.SentencePieceVocabulary({spiece!r})
ROWS = dict(
    idx=[[0, 0], [0, 1], [1, 0], [1, 1], [2, 0], [2, 1]],
    inputs=["The soup was"] * 2 + ["The bus was"] * 2 + ["The cat", "The dog"],
    targets=["hot", "cold", "late", "early", "ran", "ran"],
    is_correct=[True, False, False, True, True, False],
)

def mean_score(targets, scores):
    mean = seqio.metrics.Scalar(sum(scores) / len(scores))
    return dict(mean_score=mean, first=seqio.metrics.Text(targets[0]))

def letters(targets, predictions):
    return dict(letters=sum(map(len, predictions)))

@flax.struct.dataclass
class Lowest(seqio.metrics.Metric):
    model_output_type: int = seqio.metrics.ModelOutputType.SCORE
    score: float = 0.0

    @classmethod
    def from_model_output(cls, inputs, model_output, features, target_field_name):
        return cls(score=model_output.min())

    def compute(self):
        return dict(lowest=self.score)

PAIRS = {{key: ROWS[key] for key in ("inputs", "targets")}}
for name, rows, metric in (("ranked", ROWS, mean_score), ("written", PAIRS, letters)):
    def read(split, shuffle_files, seed=None, rows=rows):
        return tf.data.Dataset.from_tensor_slices(rows)

    seqio.TaskRegistry.add(
        name,
        seqio.FunctionDataSource(read, ["test"]),
        {{key: seqio.Feature(vocabulary) for key in ("inputs", "targets")}},
        [seqio.preprocessors.tokenize, seqio.preprocessors.append_eos],
        metric_fns=[metric],
        metric_objs=[Lowest()] if name == "ranked" else [],
    )
seqio.MixtureRegistry.add("mine", ["ranked", "written"], default_rate=1)
"""
# In the manner of a T5X model file and run file. Nothing that it imports is installed.
GIN = """
from __gin__ import dynamic_registration
import a_module_that_must_not_be_imported
from t5x import utils
include 't5x/examples/t5/t5_1_1/base.gin'
CHECKPOINT_PATH = %gin.REQUIRED
WIDTH = 24
DROPOUT_RATE = 0.0
VOCABULARY = @seqio.SentencePieceVocabulary()
seqio.SentencePieceVocabulary.sentencepiece_model_file = \\
    {spiece!r}
network.T5Config:
  emb_dim = %WIDTH
  num_heads = 4
  mlp_activations = ('gelu', 'linear')
  dropout_rate = %DROPOUT_RATE
partitioning.PjitPartitioner.num_partitions = 1
utils.DatasetConfig:
  mixture_or_task_name = %MIXTURE_OR_TASK_NAME
  split = 'test'
  batch_size = 32
train/utils.DatasetConfig.split = 'train'
utils.RestoreCheckpointConfig:
  path = %CHECKPOINT_PATH
  mode = 'all'
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory, spiece):
    folder = tmp_path_factory.mktemp("project")
    (folder / "project_tasks.py").write_text(MODULE.format(spiece=str(spiece)))
    (folder / "run.gin").write_text(GIN.format(spiece=str(spiece)))
    for step, seed in ((1000, 1), (2000, 0)):
        formats.write_t5x(folder / f"model/checkpoint_{step}", tiny.t5(seed=seed)[1])
    return folder


@pytest.fixture
def encoded_inputs(monkeypatch):
    """Every input that reaches the encoder."""
    seen, schedule = [], EncoderDecoderEngine.schedule
    monkeypatch.setattr(
        EncoderDecoderEngine,
        "schedule",
        lambda self, requests: seen.extend(r.input for r in requests) or schedule(self, requests),
    )
    return seen


def test_t5xs_gin_is_read_as_data(project, spiece):
    bindings = [
        "CHECKPOINT_PATH='gs://b/m'",
        "MIXTURE_OR_TASK_NAME='t'",
        "TASK_FEATURE_LENGTHS={'inputs': 512, 'targets': 8}",
    ]
    chosen = Configuration(
        COMMANDS["eval"].settings, {"gin_file": project / "run.gin", "gin_bindings": bindings}
    )
    assert chosen[ModelSettings] == ModelSettings(
        model="gs://b/m", vocabulary=spiece, mesh="model=1", max_input_tokens=512,
        max_target_tokens=8, activation="gelu_tanh",
        sizes={"width": 24, "heads": 4, "gated": True},
    )  # fmt: skip
    assert (chosen[TaskSettings], chosen[RunSettings]) == (
        TaskSettings(tasks="t", split="test"),
        RunSettings(restore="all"),
    )
    assert (
        chosen.notes[1] == "Ignored gin bindings: DROPOUT_RATE, network.T5Config.dropout_rate, "
        "utils.DatasetConfig.batch_size, train/utils.DatasetConfig.split."
    )


def test_t5xs_training_macros_are_not_taken_for_slips():
    chosen = Configuration(
        COMMANDS["eval"].settings, {"gin_bindings": ["BATCH_SIZE=32", "MODEL_DIR='m'"]}
    )
    assert chosen.notes == ["Ignored gin bindings: BATCH_SIZE, MODEL_DIR."]


def test_sizes_that_contradict_the_checkpoint_are_refused(project):
    with pytest.raises(zsg_jax.ZsgError, match=r"says width = 512, but .* has 24"):
        zsg_jax.load(project / "model", gin_bindings=["network.T5Config.emb_dim=512"])


def test_a_t5x_command_sweeps_a_users_tasks(
    zsg, project, t5_folder, tmp_path, monkeypatch, encoded_inputs
):
    monkeypatch.chdir(project)
    macros = {
        "CHECKPOINT_PATH": "model",
        "MIXTURE_OR_TASK_NAME": "mine",
        "MIXTURE_OR_TASK_MODULE": "project_tasks",
        "EVAL_OUTPUT_DIR": str(tmp_path),
    }
    zsg(
        "eval",
        "--gin_file=run.gin",
        *(f"--gin.{name}={value!r}" for name, value in macros.items()),
        "--max-new-tokens",
        4,
    )
    # For each step, four inputs for the ranked task's six rows, and four new rows of the other's.
    assert len(encoded_inputs) == 2 * (4 + 4)

    scorer = zsg_jax.load(t5_folder, input_eos=True)
    lines = read_lines(tmp_path / "inference_eval/ranked-metrics.jsonl")
    texts = ["The soup was", "The bus was", "The cat", "The dog"]
    soup, bus, cat, dog = scorer.score(
        texts, [["hot", "cold"], ["late", "early"], *[["ran", "x"]] * 2]
    )
    assert [line["step"] for line in lines] == [1000, 2000] and lines[0]["mean_score"] != lines[1][
        "mean_score"
    ]
    assert lines[1]["mean_score"] == pytest.approx(np.mean([*soup, *bus, cat[0], dog[0]]), abs=1e-4)
    assert lines[1]["lowest"] == pytest.approx(min(*soup, *bus, cat[0], dog[0]), abs=1e-4)
    right = np.mean([soup[0] > soup[1], bus[1] > bus[0], cat[0] > dog[0]])
    assert results_of(tmp_path)["datasets"]["ranked"]["median"] == pytest.approx(right)
    # The task's own vocabulary decodes, and it has no sentinels.
    decode = seqio.SentencePieceVocabulary(str(t5_folder / "spiece.model")).decode
    written = scorer.generate_ids([[*scorer.format.vocabulary.encode(t), 1] for t in texts], 4)
    letters = np.dot([len(decode(ids)) for ids in written], [2, 2, 1, 1])
    assert read_lines(tmp_path / "inference_eval/written-metrics.jsonl")[1] == {
        "step": 2000,
        "letters": letters,
    }

    files = sorted((tmp_path / "inference_eval/ranked").glob("*tfevents*"))
    events = [
        tf.compat.v1.Event.FromString(record.numpy())
        for record in tf.data.TFRecordDataset(list(map(str, files)))
    ]
    scalars = {
        event.step: value.simple_value
        for event in events
        for value in event.summary.value
        if value.tag == "eval/mean_score"
    }
    assert scalars == pytest.approx({line["step"]: line["mean_score"] for line in lines})
    assert 'class="sweep"' in (tmp_path / "report.html").read_text()


def test_a_sweep_compiles_once_and_writes_accuracy_in_percent(project, spiece, task_file, tmp_path):
    from zsg_jax.scoring import encoder_decoder as steps

    flags = {"tasks": task_file, "vocabulary": spiece, "out": "run", "quiet": True}
    zsg_jax.evaluate(project / "model/checkpoint_1000", **flags)
    compiled = steps.encode._cache_size(), steps.decode._cache_size()
    run = zsg_jax.evaluate(project / "model", restore="all", **flags)
    assert (steps.encode._cache_size(), steps.decode._cache_size()) == compiled
    expected = [
        {
            "step": s["model"]["step"],
            "accuracy": 100 * s["datasets"]["reviews"]["templates"]["plain"]["accuracy"],
        }
        for s in run.steps()
    ]
    assert (
        read_lines("run/inference_eval/reviews_plain_score_eval-metrics.jsonl") == expected
        and len(expected) == 2
    )


def test_seqios_evaluator_agrees_with_zsg_eval(
    own_data, spiece, t5_folder, t5_scorer, encoded_inputs
):
    zsg_jax.tasks.configure(data_dir=own_data, vocabulary=spiece)
    lengths, converter = {"inputs": 1024, "targets": 8}, seqio.EncDecFeatureConverter(pack=False)
    names = [
        "super_glue_cb_GPT_3_style_score_eval",
        "super_glue_cb_can_we_infer_score_eval",
        "super_glue_cb_can_we_infer",
    ]
    seqio.MixtureRegistry.add("some_of_cb", names, default_rate=1)
    evaluator = seqio.Evaluator("some_of_cb", converter, "validation", sequence_length=lengths)
    metrics, outputs = evaluator.evaluate(
        compute_metrics=True, score_fn=t5_scorer.score_fn, predict_fn=t5_scorer.predict_fn
    )
    assert len(encoded_inputs) == 2 * 3

    run = zsg_jax.evaluate(t5_folder, "some_of_cb", data_dir=own_data, input_eos=False, quiet=True)
    for template, entry in run["datasets"]["cb"]["templates"].items():
        assert metrics.result()[entry["task"]]["accuracy"] == pytest.approx(100 * entry["accuracy"])
        scores = np.concatenate([record.log_likelihoods for record in run.scores("cb", template)])
        np.testing.assert_allclose(*outputs[entry["task"]].values(), scores, atol=1e-4)
    (predictions,) = outputs[names[2]].values()
    expected = t5_scorer.generate(
        [record.prompt.input for record in run.scores("cb", "can we infer")], 8
    )
    assert list(map(t5_scorer.format.vocabulary.decode, predictions)) == expected


@pytest.mark.parametrize(
    ("name", "mesh", "gigabytes"),
    [
        ("v5e-8", "data=4,model=2", 11.14),
        ("v4-32", "data=16,model=1", 22.27),
        ("h100", "data=8,model=1", 22.27),
    ],
)
def test_the_plan_for_t0_needs_no_weights(zsg, spiece, task_file, name, mesh, gigabytes):
    flags = (
        "--gin_file",
        "models/t0.gin",
        "--vocabulary",
        spiece,
        "--tasks",
        task_file,
        "--slice",
        name,
    )
    plan = json.loads(zsg("plan", *flags, "--json").out)
    # T5 1.1 XXL has 11,135,332,352 parameters, at two bytes each.
    assert (plan["mesh"], round(plan["weight_bytes_per_chip"] / 1e9, 2), plan["prompts"]) == (
        mesh,
        gigabytes,
        18,
    )
    # Its encoder has 4.63 billion of them, each multiplied and added once for each token.
    assert plan["flops"] > 2 * 4.63e9 * plan["input_tokens"] > plan["flops"] / 4
    assert mesh in zsg("plan", *flags).out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--slice", "v5e-1"], "does not fit"),
        (["--slice", "v5e-6", "--mesh", "model=3"], "These sizes would: 1, 2, 4, 8, 16, 32, 64"),
    ],
)
def test_a_plan_that_cannot_work_says_what_would(zsg, flags, message):
    assert message in zsg("plan", "--gin_file", "models/t0.gin", *flags, status=2).err


def test_a_task_with_unequal_weights_gets_only_its_own_metrics(t5_folder, spiece):
    rows = {"idx": [[0, 0], [0, 1], [1, 0], [1, 1]], "inputs": ["The cat"] * 2 + ["The bus"] * 2}
    rows |= {"targets": ["a", "b"] * 2, "is_correct": [True, False] * 2, "weight": [1.0, 1, 3, 3]}
    feature = seqio.Feature(seqio.SentencePieceVocabulary(str(spiece)))
    seqio.TaskRegistry.add(
        "weighted",
        seqio.FunctionDataSource(
            lambda split, shuffle_files, seed=None: tf.data.Dataset.from_tensor_slices(rows),
            ["validation"],
        ),
        {"inputs": feature, "targets": feature},
        [seqio.preprocessors.tokenize],
        metric_fns=[
            lambda targets, scores: {"rows": len(scores)},
            lambda targets, predictions, aux_values: {"never": 0},
        ],
    )
    run = zsg_jax.evaluate(t5_folder, "weighted", quiet=True)
    assert not run["datasets"] and set(run["seqio_tasks"]["weighted"]["metrics"]) == {
        "rows",
        "not_run",
    }
