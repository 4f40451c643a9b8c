"""Chats with a language model from onnxruntime-genai's builder: python chat.py FOLDER

It needs `tokenizers` 1.0 or later and `jinja2`. docs/language-models.md says how to make FOLDER.
"""

import json
import operator
import sys
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path

import numpy as np
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer

import ulna

CHUNK = 64  # tokens of a prompt in one run, which gives the logits after each
LONGEST_ANSWER = 512


class Chat:
    def __init__(self, folder: Path) -> None:
        config = json.loads((folder / "genai_config.json").read_text())["model"]
        self.ends = np.atleast_1d(config["eos_token_id"]).tolist()
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
        self.template = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        ).from_string(
            (folder / "chat_template.jinja").read_text(encoding="utf-8"),
            json.loads((folder / "tokenizer_config.json").read_text(encoding="utf-8")),
        )
        self.messages: list[dict[str, str]] = []
        self.seen: list[int] = []  # the tokens that the model's state stands for

        self.model = ulna.load(folder / "model.onnx")
        self.can_rewind = True
        for port in self.model.inputs:
            if port.name.startswith("past"):  # past_key_values.0.key, or a recurrent past.0.conv
                prefix, rest = port.name.split(".", 1)
                capacity = config["context_length"]
                self.model.keep(f"present.{rest}", port.name, capacity=capacity, float16=True)
                self.can_rewind &= prefix == "past_key_values"

    def next_token(self, tokens: list[int]) -> int:
        """Runs the model on the tokens that it has not seen."""
        shared = sum(takewhile(bool, map(operator.eq, self.seen, tokens[:-1])))
        if shared < len(self.seen):
            shared *= self.can_rewind
            self.model.rewind(shared)
            del self.seen[shared:]
        while part := tokens[len(self.seen) : len(self.seen) + CHUNK]:
            places = np.arange(len(self.seen) + len(part))
            inputs = {"input_ids": np.array([part]), "attention_mask": np.ones_like(places)[None]}
            for port in self.model.inputs[2:]:  # position_ids, perhaps for three axes
                rank = len(port.shape or ())
                inputs[port.name] = np.tile(
                    places[-len(part) :], (3, 1, 1) if rank == 3 else (1, 1)
                )
            [logits] = self.model.run(inputs)
            self.seen += part
        return int(logits[0, -1].argmax())

    def answer(self, question: str) -> Iterator[str]:
        self.messages.append({"role": "user", "content": question})
        prompt = self.template.render(messages=self.messages, add_generation_prompt=True)
        tokens = list(self.tokenizer.encode(prompt, add_special_tokens=False).ids)
        stream, text = self.tokenizer.decode_stream(skip_special_tokens=True), ""
        for _ in range(LONGEST_ANSWER):
            tokens.append(self.next_token(tokens))
            if tokens[-1] in self.ends:
                break
            piece = stream.step(tokens[-1]) or ""
            text += piece
            yield piece
        self.messages.append({"role": "assistant", "content": text})


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    chat = Chat(Path(sys.argv[1]))
    print("> ", end="", flush=True)
    for line in sys.stdin:
        try:
            for words in chat.answer(line.strip()):
                print(words, end="", flush=True)
        except ulna.LimitError:
            print("\n(The conversation is too long for this model, and starts afresh.)", end="")
            chat.messages.clear()
        print("\n> ", end="", flush=True)
    print()
