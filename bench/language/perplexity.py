"""Gives each engine's perplexity on a text, and compares the tokens that they continue it with."""

import argparse
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from .decoders import DECODERS, Decoder

WINDOW = 1024  # tokens that are scored in one context
CHUNK = 256
PROMPT, CONTINUED = 100, 200


def perplexity(decoder: Decoder, tokens: list[int]) -> float:
    losses = []
    for start in range(0, len(tokens) - 1, CHUNK):
        if start % WINDOW == 0:
            decoder.rewind(0)
        wanted = tokens[start + 1 : start + CHUNK + 1]
        logits = decoder.feed(tokens[start : start + len(wanted)]).astype(np.float64)
        losses.append(np.logaddexp.reduce(logits, 1) - logits[range(len(wanted)), wanted])
    return float(np.exp(np.concatenate(losses).mean()))


def continuation(decoder: Decoder, prompt: list[int]) -> list[int]:
    decoder.rewind(0)
    tokens = [int(decoder.feed(prompt)[-1].argmax())]
    while len(tokens) < CONTINUED:
        tokens.append(int(decoder.feed(tokens[-1:])[-1].argmax()))
    return tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="as onnxruntime-genai's builder writes it")
    parser.add_argument("text", type=Path)
    parser.add_argument("--tokens", type=int, default=4096)
    args = parser.parse_args()
    tokenizer = Tokenizer.from_file(str(args.folder / "tokenizer.json")).compile()
    tokens = tokenizer.encode(" ".join(args.text.read_text().split())).ids[: args.tokens]
    results = {}
    for engine, make in DECODERS.items():
        decoder = make(args.folder, 0, WINDOW)
        results[engine] = perplexity(decoder, tokens), continuation(decoder, tokens[:PROMPT])
    theirs, their_tokens = results["ort"]
    for engine, (ours, our_tokens) in results.items():
        same = int(np.cumprod(np.equal(our_tokens, their_tokens)).sum())
        print(
            f"{engine}: {ours:.4f} ({ours / theirs - 1:+.3%}); {same} of {CONTINUED} tokens agree"
        )


if __name__ == "__main__":
    main()
