"""Title prediction: the sampler's rates, the sequence's layout, the gradient, and resuming."""

import asyncio
import contextlib
import dataclasses
import gc
import hashlib
import json
import math
import shutil
import sys
from collections import Counter

import fake_bucket
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tiny
from conftest import EXPECTED, ROOT, finish, read_lines, start, write_lines
from jax.sharding import AbstractMesh
from orbax.checkpoint._src import asyncio_utils
from test_pods import processes

import zsg_jax
from zsg_jax.models.arithmetic import Arithmetic
from zsg_jax.models.config import Gpt2Config
from zsg_jax.models.gpt2 import Gpt2
from zsg_jax.models.weights import named_weights
from zsg_jax.pipeline.scorer import Scorer
from zsg_jax.records import Prompt, Request
from zsg_jax.scoring.causal import CausalEngine
from zsg_jax.scoring.packing import Capacity
from zsg_jax.settings import TrainSettings
from zsg_jax.settings.configuration import Configuration
from zsg_jax.settings.training import PAPER
from zsg_jax.text.questions import NONE_OF_THE_ABOVE, as_prompt, question, split_prompt, wordings
from zsg_jax.training import saving, steps
from zsg_jax.training.batches import Tree, batches
from zsg_jax.training.recipes import chosen_settings
from zsg_jax.training.steps import make_optimiser
from zsg_jax.training.titles import TitleQuestions


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    documents = [{"title": f"the {n}", "text": f"It was {n} then."} for n in range(300)]
    return write_lines(
        tmp_path_factory.mktemp("corpus") / "titles.jsonl", [*documents, {"title": "", "text": "x"}]
    )


@pytest.fixture(scope="module")
def flags(corpus, gpt2_folder):
    return {
        "corpus": corpus,
        "model": gpt2_folder,
        "steps": 12,
        "batch_size": 2,
        "learning_rate": 0.01,
        "max_titles": 3,
        "held_out": 8,
        "save_every": 6,
    }


@pytest.fixture(scope="module")
def trained(flags, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    return folder, zsg_jax.train(**flags, out=folder, quiet=True)


def damage(checkpoint):
    for file in checkpoint.rglob("d/*"):
        file.write_bytes(file.read_bytes()[:10])


class Asked:
    def __init__(self, prompt):
        self.question, self.text = split_prompt(prompt.input, ())
        self.choices, self.answer = prompt.options, prompt.options[prompt.gold]


def test_the_samplers_rates_are_the_papers(corpus):
    sampler = TitleQuestions(dataclasses.replace(PAPER, corpus=corpus, held_out=20))
    examples = [Asked(*sampler.prompts(n)) for n in range(14_000)]
    counts = Counter(len(example.choices) for example in examples)
    assert sorted(counts) == list(range(2, 16)) and all(
        abs(n - 1000) < 110 for n in counts.values()
    )
    offered = [example for example in examples if NONE_OF_THE_ABOVE in example.choices]
    assert len(offered) / 14_000 == pytest.approx(0.5, abs=0.015)
    assert np.mean([e.answer == NONE_OF_THE_ABOVE for e in offered]) == pytest.approx(
        np.mean([1 / n for n in range(2, 16)]), abs=0.015
    )
    places = Counter(e.choices.index(e.answer) for e in examples if len(e.choices) == 4)
    assert (
        all(n / counts[4] == pytest.approx(0.25, abs=0.045) for n in places.values())
        and len(places) == 4
    )
    for example in examples[:500]:
        own = f"the {example.text.split()[2]}"
        assert example.answer == (own if own in example.choices else NONE_OF_THE_ABOVE)
        assert len(set(example.choices)) == len(example.choices)
    assert len({e.question.partition('"')[0] for e in examples}) == len(wordings()) == 26
    assert len({e.text for e in examples[:280]}) == 280
    held_out = {title for example in sampler.held_out()["title"] for title in example.options}
    assert len(held_out) == 20 and not held_out & {title for e in examples for title in e.choices}


def test_the_trained_model_uses_the_papers_layout_without_being_told(trained):
    scorer = zsg_jax.load(trained[0])
    encode, asked = scorer.format.vocabulary.encode, question("Which?", ["a", "b c"])
    assert asked == 'Which? " a " , " b c "'
    request = scorer.format.request(Prompt(as_prompt(asked, "Two\nlines"), ("a", "b c")))
    assert request == (
        (384, *encode(asked), 0, 385, *encode("Two\nlines"), 0, 386),
        ((*encode(" a"), 0), (*encode(" b c"), 0)),
    )
    positions, types = scorer.engine.model.config.positions_and_types(
        (384, 7, 0, 385, 8, 0, 386, 9, 0)
    )
    assert (positions.tolist(), types.tolist()) == (
        [0, 1, 2, 3, 4, 5, 512, 513, 514],
        [0, 0, 0, 1, 1, 1, 2, 2, 2],
    )
    long = scorer.format.request(Prompt(as_prompt(asked, "ab " * 900), ("a", "b c")))
    assert len(long.input) + len(long.options[1]) == 512 and long.input[-2:] == (0, 386)
    assert long.input[: len(encode(asked)) + 3] == request.input[: len(encode(asked)) + 3]


def test_training_lowers_the_loss_and_its_model_runs_everywhere(trained, task_file):
    folder, log = trained
    assert np.mean([line["loss"] for line in log[-3:]]) < 0.8 * log[1]["loss"]
    # Only a document's own title has its number.
    assert log[0]["overlap_accuracy"] == {"title": 1}
    assert read_lines(folder / "log.jsonl") == log and {0, 12} == {
        line["step"] for line in log if "title_accuracy" in line
    }
    assert zsg_jax.evaluate(folder, task_file, method="generate", quiet=True)["model"]["step"] == 12
    asked = as_prompt(question(wordings()[0], ["the 5", "the 6"]), "It was 5")
    ((five, six),) = zsg_jax.load(folder).score([asked], [["the 5", "the 6"]])
    (row,) = zsg_jax.classify(
        ["It was 5"], "the 5,the 6", model=folder, no_correction=True, quiet=True
    ).rows
    assert row["probability_the 5"] == pytest.approx(1 / (1 + np.exp(six - five)), abs=1e-4)


def titled_scorer(gpt2_scorer):
    """The tiny GPT-2 with the markers, types and second positions that PyTorch was given."""
    stock = gpt2_scorer.engine
    config, weights = steps.segmented(stock.model)
    markers, types, positions = tiny.title_tables()
    weights["embedding"] = weights["embedding"].at[-3:].set(markers)
    weights["positions"] = weights["positions"].at[512:].set(positions)
    weights["types"] = jnp.asarray(types)
    return Gpt2(config, "float32", scanned=False), weights, stock


def test_a_title_models_scores_are_pytorchs(gpt2_scorer):
    skeleton, weights, stock = titled_scorer(gpt2_scorer)
    engine = CausalEngine(
        steps.model_with(skeleton, weights, stock.mesh), stock.mesh, stock.capacity
    )
    scores = Scorer(engine, gpt2_scorer.format).score_ids(*zip(*tiny.title_prompts(), strict=True))
    np.testing.assert_allclose(scores, EXPECTED["titles"]["scores"], atol=1e-3, rtol=0)


@pytest.mark.parametrize("loss", ["sequence", "answer"])
def test_the_loss_is_pytorchs(gpt2_scorer, loss):
    skeleton, weights, stock = titled_scorer(gpt2_scorer)
    settings = dataclasses.replace(PAPER, loss=loss, dropout=0)
    requests = [Request(tuple(ids), (tuple(options[0]),)) for ids, options in tiny.title_prompts()]
    trees = [Tree([request]) for request in requests]
    stepping = steps.Steps(skeleton, settings, stock.mesh)
    _, total = stepping.start({})
    # Rows so short that the update takes several batches.
    for batch in batches(trees, 64, skeleton.config, settings, Capacity(1, 64, 64, 64)):
        total = stepping.accumulate({}, weights, batch, jax.random.key(0), total)
    assert float(total.loss) == pytest.approx(EXPECTED["titles"][f"{loss}_loss"], abs=1e-4)


def test_the_rate_warms_up_then_follows_a_cosine_and_only_matrices_decay():
    """Without a gradient, a step is the rate times the decay times the weight."""
    settings = TrainSettings(steps=6, warmup=0.34, learning_rate=0.3, weight_decay=0.5)
    weights = {name: jnp.ones(1) for name in ("up.kernel", "embedding", "up.bias", "norm.scale")}
    optimiser, changes = make_optimiser(settings), []
    state = optimiser.init(weights)
    for _ in range(6):
        change, state = optimiser.update(jax.tree.map(jnp.zeros_like, weights), state, weights)
        changes.append({name: -float(each[0]) / 0.5 for name, each in change.items()})
    # Two steps of warm-up, then 0.15 (1 + cos(k pi / 4)).
    rates = [0.1, 0.2, 0.3, 0.256066, 0.15, 0.043934]
    for name, expected in zip(weights, (rates, rates, [0] * 6, [0] * 6), strict=True):
        assert [change[name] for change in changes] == pytest.approx(expected, abs=1e-6)


def test_python_takes_the_commands_cluster_flags(flags, trained):
    assert zsg_jax.train(**flags, out=trained[0], distributed=False, quiet=True) == trained[1]


def test_resuming_is_exact_and_other_settings_are_refused(trained, flags, tmp_path):
    folder = shutil.copytree(trained[0], tmp_path / "m")
    shutil.rmtree(folder / "checkpoint_12")
    assert zsg_jax.train(**flags, out=folder, quiet=True) == trained[1]
    resumed, unbroken = (
        jax.tree.leaves(zsg_jax.load(each).engine.model) for each in (folder, trained[0])
    )
    assert all((a == b).all() for a, b in zip(resumed, unbroken, strict=True))
    with pytest.raises(zsg_jax.ZsgError, match=r"another training \(batch_size was 2"):
        zsg_jax.train(**flags | {"batch_size": 4}, out=folder, quiet=True)


def test_two_processes_have_the_losses_of_one_and_resume_its_checkpoint(trained, flags, tmp_path):
    """With dropout, and past a last checkpoint that is damaged."""
    folder = shutil.copytree(trained[0], tmp_path / "m")
    damage(folder / "checkpoint_12")
    command = ["train", *(f"--{name}={value}" for name, value in flags.items()), "--out", folder]
    first, second = map(finish, processes(command, command))
    assert "Resuming after step 6" in first.err and "Traceback" not in first.err + second.err
    assert [line["loss"] for line in read_lines(folder / "log.jsonl")[1:]] == pytest.approx(
        [line["loss"] for line in trained[1][1:]], rel=1e-4
    )
    # Each has saved its share, and one process reads both.
    assert len(list((folder / "checkpoint_12/state").glob("ocdbt.process_*"))) == 2
    assert zsg_jax.train(**flags, out=folder, quiet=True) == read_lines(folder / "log.jsonl")
    assert not list(folder.glob("damaged_12_*"))[1:]
    asked = ["It was 5"], [["the 5", "the 6"]]
    np.testing.assert_allclose(
        *(zsg_jax.load(each).score(*asked) for each in (folder, trained[0])), atol=1e-2
    )


def test_a_training_in_a_bucket_resumes(trained, flags):
    files = (file for file in trained[0].rglob("*") if file.is_file())
    objects = {f"m/{file.relative_to(trained[0])}": file.read_bytes() for file in files}
    arguments = [f"--{name}={value}" for name, value in flags.items()]
    with fake_bucket.serving(objects) as environment:
        command = "-m", "zsg_jax", "train", *arguments, "--out", "gs://bucket/m"
        assert "Resuming after step 12" in finish(start(*command, **environment)).err


def test_gpt2_mediums_optimiser_state_is_split_over_the_devices():
    """At its real sizes, without values. transformers counts 354,823,168 weights in it."""
    config = Gpt2Config(50_257, width=1024, heads=16, mlp_width=4096, layers=24)
    skeleton, mesh = Gpt2(config, "bfloat16", False), AbstractMesh((8, 1), ("data", "model"))
    weights = {
        name: jax.ShapeDtypeStruct(w.shape, "float32") for name, w in named_weights(skeleton)
    }
    assert sum(weight.size for weight in weights.values()) == 354_823_168
    state = jax.tree.leaves(jax.eval_shape(make_optimiser(PAPER).init, weights))
    on_one = sum(math.prod(steps.spread(x.shape, mesh).shard_shape(x.shape)) for x in state)
    assert on_one == 2 * 354_823_168 // 8 + 2  # Two moments, and two counts of steps.


def test_the_released_models_training_resumes_with_the_command_that_began_it(tmp_path):
    """Its corpus and stock model are gone, so these are others of the same sizes. Its command
    named no recipe, and the defaults were the paper's."""
    folder = shutil.copytree(ROOT / "tests/released/title_model_1", tmp_path / "m")
    corpus = write_lines(tmp_path / "c.jsonl", [{"title": f"t{n}", "text": "x"} for n in range(40)])
    config, tensors = tiny.gpt2()
    sizes = {384: 257, 512: 256, 32: 4, 96: 12, 128: 16}
    tensors = {
        name: np.resize(tensor, [sizes[size] for size in tensor.shape])
        for name, tensor in tensors.items()
        if not name.startswith("h.1.")
    }
    config |= {"vocab_size": 257, "n_positions": 256, "n_embd": 4, "n_head": 2, "n_layer": 1}
    shutil.copy(folder / "tokenizer.json", tiny.save(tmp_path / "stock", config, tensors))
    description = json.loads((folder / "title_model.json").read_text())
    # As that release made it.
    printed = "".join(f"Document(title='t{n}', text='x')" for n in range(40))
    fingerprint = hashlib.sha256(printed.encode()).hexdigest()[:16]
    description["training"] |= {"steps": 3, "corpus": fingerprint, "max_titles": 15}
    (folder / "title_model.json").write_text(json.dumps(description))
    before = read_lines(folder / "log.jsonl")
    flags = {"steps": 3, "batch_size": 2, "learning_rate": 0.01, "held_out": 4}
    log = zsg_jax.train(corpus=corpus, model="stock", out=folder, **flags, quiet=True)
    assert log[:3] == before and log[3]["loss"] == pytest.approx(before[2]["loss"], abs=0.3)
    assert (folder / "checkpoint_3").is_dir()


def test_the_papers_gin_file_is_the_default_of_its_recipe():
    for flags in ({"gin_file": "train/paper.gin"}, {"recipe": "titles"}, {"max_titles": 15}):
        assert chosen_settings(Configuration([TrainSettings], flags)) == PAPER


@pytest.mark.parametrize(
    "equation",
    ["bqd,dhk->bqhk", "bqhk,hkd->bqd", "bqhk,bhmk->bhqm", "bhqm,bhmk->bhqk", "bqd,vd->bqv"],
)
def test_the_products_gradient_is_jaxs_own(equation):
    draws, size = np.random.default_rng(0), dict(zip("bqdhkmv", range(2, 9), strict=True))
    left, right, out = (
        draws.normal(size=[size[axis] for axis in axes]).astype("f")
        for axes in equation.replace("->", ",").split(",")
    )
    ours, own = (
        jax.vjp(lambda a, b, f=f: f(equation, a, b), left, right)[1](out)
        for f in (Arithmetic().product, jnp.einsum)
    )
    for a, b in zip(ours, own, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-5)


def test_a_damaged_checkpoint_gives_way_to_the_one_before(trained, flags, tmp_path, capfd):
    folder = shutil.copytree(trained[0], tmp_path / "m")
    damage(folder / "checkpoint_12")
    assert zsg_jax.train(**flags, out=folder) == trained[1]
    said = capfd.readouterr().err
    assert "Step 12 cannot be read" in said and "Resuming after step 6" in said
    assert "Traceback" not in said and len(list(folder.glob("damaged_12_*"))) == 1
    assert (
        zsg_jax.load(folder).weights_fingerprint() == zsg_jax.load(trained[0]).weights_fingerprint()
    )


def test_reads_that_orbax_abandons_stay_quiet_and_other_faults_do_not(monkeypatch, caplog):
    """Whether a real read is still under way when another fails is a matter of timing."""

    class SlowRead:
        """Fails when it is given up, as Orbax's own do."""

        def __await__(self):
            return self

        def __next__(self):
            return None

        def close(self):
            raise ValueError("given up")

    async def fail(turns):
        for _ in range(turns):
            await asyncio.sleep(0)
        raise ValueError("damaged")

    async def restore():
        # One of these fails in the loop's last turn, when nothing is left to take its exception.
        reads = [SlowRead(), *map(fail, range(4))]
        await asyncio.gather(*map(asyncio_utils.cancellable, reads))

    async def users_own():
        await SlowRead()

    unraisable = []
    monkeypatch.setattr(sys, "unraisablehook", lambda each: unraisable.append(str(each.exc_value)))
    with contextlib.suppress(ValueError), saving._without_orbaxs_log():
        asyncio_utils.run_sync(restore())
    loop = asyncio.new_event_loop()
    loop.create_future().set_exception(ValueError("Error reading in OCDBT database"))
    loop.close()
    gc.collect()
    assert (unraisable, caplog.messages) == ([], [])
    own = users_own()
    own.send(None)
    del own
    assert unraisable == ["given up"]


def test_a_disk_without_room_for_a_checkpoint_gives_one_message(flags):
    code = """import resource, signal, zsg_jax.cli.main, zsg_jax.training.saving as saving
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
save = saving.Saver.save
def cramped(*arguments):
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
    save(*arguments)
saving.Saver.save = cramped
zsg_jax.cli.main.main()"""
    arguments = [f"--{name}={value}" for name, value in (flags | {"steps": 1}).items()]
    said = finish(start("-c", code, "train", *arguments, "--out", "m"), 2).err.splitlines()
    assert said[-1].startswith("zsg: Cannot save step 1 in m: File too large.") and len(said) <= 5
