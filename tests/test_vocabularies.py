"""Text gets the ids that a tokenizer's files say, whichever of them transformers saved."""

import json
import shutil

import huggingface_hub
import pytest
import sentencepiece
import tiny
import tokenizers
from conftest import FLAN_SMALL

from zsg_jax import ZsgError
from zsg_jax.checkpoints.vocabulary_reading import read_vocabulary
from zsg_jax.loading.finding import find_models
from zsg_jax.records import Prompt
from zsg_jax.settings import ModelSettings


def format_of(folder, **settings):
    return find_models(ModelSettings(model=folder, **settings))[0].format


def write(folder, **files):
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder


@pytest.fixture
def gpt2(gpt2_folder, tmp_path):
    """A copy to change, with 16 more rows than tokens."""
    folder = shutil.copytree(gpt2_folder, tmp_path / "gpt2")
    return write(folder, config=tiny.gpt2()[0] | {"vocab_size": 400})


@pytest.fixture
def older_gpt2(gpt2):
    model = json.loads((gpt2 / "tokenizer.json").read_text())["model"]
    (gpt2 / "tokenizer.json").unlink()
    (gpt2 / "merges.txt").write_text("\n".join(["#version: 0.2", *map(" ".join, model["merges"])]))
    return write(gpt2, vocab=model["vocab"])


@pytest.mark.parametrize("name", ["spiece.model", "tokenizer.json"])
def test_t5s_stock_vocabulary_gives_sentencepieces_ids_and_sentinels(name, tmp_path):
    shutil.copy(huggingface_hub.hf_hub_download(FLAN_SMALL, name), tmp_path / name)
    encode = read_vocabulary(str(tmp_path)).encode
    reference = sentencepiece.SentencePieceProcessor(
        huggingface_hub.hf_hub_download(FLAN_SMALL, "spiece.model")
    ).encode
    texts = [*tiny.demo_sentences(), "space ", "a </s> <pad> <unk>", "ﬁ ½ 中文\n\t{x}  y"]
    assert list(map(encode, texts)) == reference(texts)
    assert encode("a <extra_id_0> b<extra_id_99>") == [
        *reference("a"),
        32099,
        *reference("b"),
        32000,
    ]


def test_a_normaliser_on_t5s_stock_vocabulary_is_honoured(tmp_path):
    tokenizer = tokenizers.Tokenizer.from_file(
        huggingface_hub.hf_hub_download(FLAN_SMALL, "tokenizer.json")
    )
    tokenizer.normalizer = tokenizers.normalizers.Lowercase()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    shutil.copy(huggingface_hub.hf_hub_download(FLAN_SMALL, "spiece.model"), tmp_path)
    vocabulary = read_vocabulary(str(tmp_path))
    assert vocabulary.encode("The SEA") == tokenizer.encode("the sea").ids[:-1]
    assert vocabulary.end_id == 1 and not {0, 1} & set(vocabulary.encode("a </s> <pad>"))


@pytest.mark.parametrize("is_newer", [False, True])
def test_tokens_added_to_sentencepiece(make_t5, spiece, is_newer):
    ids = {"[A]": 300, "<b>": 301}
    files = {"tokenizer_config": {"extra_ids": 0}, "added_tokens": ids}
    if is_newer:
        decoder = {n: {"content": text, "special": n == 301} for text, n in ids.items()}
        files = {"tokenizer_config": {"extra_ids": 0, "added_tokens_decoder": decoder}}
    format = format_of(write(make_t5(), **files))
    plain = sentencepiece.SentencePieceProcessor(str(spiece)).encode
    request = format.request(Prompt("The bus [A] was<b>late </s>", ("[A]", "<b> no")))
    assert list(request.input) == [*plain("The bus"), 300, *plain("was"), 301, *plain("late </s>")]
    assert request.options == ((300, 1), (301, *plain("no"), 1))
    assert [format.answer(option) for option in request.options] == ["[A]", "<b> no"]


def test_without_legacy_no_word_begins_right_after_an_added_token(make_t5):
    options = {"legacy": False, "extra_ids": 2}
    vocabulary = format_of(write(make_t5(), tokenizer_config=options)).vocabulary
    pieces = map(vocabulary.piece, vocabulary.encode("a<extra_id_0>bus <extra_id_1> bus"))
    assert "".join(pieces) == "▁a<extra_id_0>bus<extra_id_1>▁bus"


def test_the_end_token_is_the_vocabularys(make_t5):
    folder = make_t5()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(tiny.demo_sentences()),
        model_prefix=str(folder / "spiece"),
        vocab_size=200,
        **{"unk_id": 0, "pad_id": 1, "eos_id": 2, "bos_id": -1, "minloglevel": 3},
    )
    request = format_of(folder, input_eos="yes").request(Prompt("The bus", ("no",)))
    assert request.input[-1] == request.options[0][-1] == 2


def test_added_tokens_of_every_sort_have_the_librarys_ids(gpt2):
    tokenizer = tokenizers.Tokenizer.from_file(str(gpt2 / "tokenizer.json"))
    tokenizer.normalizer = tokenizers.normalizers.Lowercase()
    token = tokenizers.AddedToken
    tokenizer.add_special_tokens(["<|ask|>", token("<l>", lstrip=True), "[PAD]"])
    tokenizer.add_tokens([token("<r>", rstrip=True), token("bus", single_word=True), "Clue"])
    tokenizer.enable_truncation(3)
    tokenizer.save(str(gpt2 / "tokenizer.json"))
    tokenizer.no_truncation()
    vocabulary = format_of(write(gpt2, tokenizer_config={"pad_token": "[PAD]"})).vocabulary
    text = "<|ask|> A <l> b <r> bus, buses CLUE"
    assert vocabulary.encode(text) == tokenizer.encode(text).ids
    assert vocabulary.decode(vocabulary.encode("<|ask|>a")) == "<|ask|>a"
    assert not {0, tokenizer.token_to_id("[PAD]")} & set(vocabulary.encode("[PAD] <|endoftext|>"))


def test_a_token_without_a_row_is_refused_only_where_it_is_used(gpt2):
    format = format_of(write(gpt2, config=tiny.gpt2()[0], added_tokens={"<new>": 384}))
    assert format.request(Prompt("The bus", ("no",))).input
    with pytest.raises(ZsgError, match=r"'<new>' has the id 384, but .* only 384 rows"):
        format.request(Prompt("The <new> bus", ("no",)))


def test_gpt2s_older_files_and_an_option_with_its_own_space(older_gpt2, gpt2_folder):
    tokenizer = tokenizers.Tokenizer.from_file(str(gpt2_folder / "tokenizer.json"))
    request = format_of(older_gpt2).request(Prompt("The ferry runs.", ("late", " late")))
    assert list(request.input) == tokenizer.encode("The ferry runs.").ids
    assert request.options == (tuple(tokenizer.encode(" late").ids),) * 2


def test_a_start_token_survives_a_cut(older_gpt2):
    format = format_of(
        write(older_gpt2, tokenizer_config={"add_bos_token": True}), max_input_tokens=4
    )
    text = "The ferry runs late on Sundays."
    request = format.request(Prompt(text, ("no",)))
    assert request.input == (0, *format.vocabulary.encode(text)[-3:])
    assert 0 not in request.options[0]


def test_byte_pairs_under_a_t5(older_gpt2):
    options = {"tokenizer_class": "RobertaTokenizer"}
    config = tiny.t5(vocabulary_size=400)[0]
    write(
        older_gpt2, config=config, tokenizer_config=options, added_tokens={"<s>": 384, "</s>": 385}
    )
    format = format_of(older_gpt2, input_eos="yes")
    request, encode = format.request(Prompt("The bus", ("no",))), format.vocabulary.encode
    assert request.input == (384, *encode("The bus"), 385)
    assert request.options == ((384, *encode("no"), 385),)
    assert format.answer(request.options[0]) == "no"


def test_the_end_token_has_no_fixed_spelling(gpt2):
    write(gpt2, added_tokens={"<stop>": 384}, generation_config={"eos_token_id": 384})
    vocabulary = format_of(gpt2).vocabulary
    assert vocabulary.end_id == 384 and 384 not in vocabulary.encode("a <stop>")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tokenizer_class": "PegasusTokenizer"}, "PegasusTokenizer"),
        ({"do_lower_case": True}, "do_lower_case"),
        ({"sp_model_kwargs": {"enable_sampling": True}}, "sp_model_kwargs"),
        ({"auto_map": {"AutoTokenizer": ["own.Tokenizer", None]}}, "auto_map"),
        ({"added_tokens_decoder": ["a"]}, "files beside it must belong to it"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(make_t5, options, message):
    with pytest.raises(ZsgError, match=message):
        format_of(write(make_t5(), tokenizer_config=options))
