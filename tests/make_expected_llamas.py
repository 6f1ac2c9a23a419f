"""Writes expected_llamas.json with PyTorch and transformers, which the tests do not need.

python tests/make_expected_llamas.py
"""

import json
import tempfile
from pathlib import Path

import tiny
import tiny_llamas
import torch
import transformers
from make_expected import NEW_TOKENS, load

END_ID = 1


def logits(model, prompt, written):
    """Without a cache and without padding, so that nothing but the model itself is relied on."""
    if model.config.is_encoder_decoder:
        ids = torch.tensor([[model.config.decoder.bos_token_id, *written]])
        return model(torch.tensor([prompt]), decoder_input_ids=ids).logits[0]
    return model(torch.tensor([prompt + written])).logits[0, len(prompt) - 1 :]


def scores(model, prompts):
    def score(prompt, option):
        by_token = logits(model, prompt, option[:-1]).log_softmax(-1)[range(len(option)), option]
        return round(by_token.sum().item(), 5)

    return [[score(prompt, option) for option in options] for prompt, options in prompts]


def greedy(model, prompt):
    ids = model.generate(torch.tensor([prompt]), max_new_tokens=NEW_TOKENS, do_sample=False)
    written = ids[0, 1 if model.config.is_encoder_decoder else len(prompt) :].tolist()
    return written[:-1] if written[-1] == END_ID else written


def of_tiny(kind):
    prompts = tiny_llamas.id_prompts()
    with tempfile.TemporaryDirectory() as folder:
        model = load(tiny.save(Path(folder), *tiny_llamas.model(kind)))
        model.config.save_pretrained(folder)
        return {
            "scores": scores(model, prompts),
            "greedy": [greedy(model, prompt) for prompt, _ in prompts],
            "config": json.loads(Path(folder, "config.json").read_text()),
        }


def of_smollm2():
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_llamas.SMOLLM2)
    prompts = [
        (tokenizer(text).input_ids, [tokenizer(f" {option}").input_ids for option in options])
        for text, options in tiny_llamas.TEXT_PROMPTS
    ]
    return scores(load(tiny_llamas.SMOLLM2), prompts)


def chat_ids():
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_llamas.INSTRUCT)
    chats = [[{"role": "user", "content": text}] for text, _ in tiny_llamas.TEXT_PROMPTS]
    return tokenizer.apply_chat_template(chats, add_generation_prompt=True)["input_ids"]


@torch.no_grad()
def main():
    expected = {"made_with": f"torch {torch.__version__}, transformers {transformers.__version__}"}
    expected |= {kind: of_tiny(kind) for kind in tiny_llamas.CONFIGS}
    expected |= {tiny_llamas.SMOLLM2: of_smollm2(), tiny_llamas.INSTRUCT: chat_ids()}
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in expected.items())
    Path(__file__).with_name("expected_llamas.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
