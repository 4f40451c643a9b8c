"""Embeds sentences with MiniLM, and ranks the others by how close they are to the first.

    pip install huggingface_hub "tokenizers>=1"
    python examples/embed_sentences.py "How do I bake bread?" "Knead the dough." "It may rain."

The first run downloads the model, 90 MB, from Hugging Face.
"""

import sys

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Padding, Tokenizer, Truncation

import ulna

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "A cat sleeps on the sofa.",
    "The stock market fell sharply today.",
    "A kitten is napping on the couch.",
    "Dogs like to play in the garden.",
]


def embed(model: ulna.Model, tokenizer: Tokenizer, sentences: list[str]) -> NDArray[np.float64]:
    """A unit vector for each sentence: the mean over its tokens, without the padding."""
    encoded = tokenizer.compile().encode_batch(
        sentences, padding=Padding(), truncation=Truncation(256)
    )
    mask = np.array([each.attention_mask for each in encoded])
    (states,) = model.run(
        input_ids=[each.ids for each in encoded],
        attention_mask=mask,
        token_type_ids=[each.type_ids for each in encoded],
    )
    sums = (states * mask[..., None]).sum(axis=1)
    return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True))


def main() -> None:
    sentences = sys.argv[1:] or SENTENCES
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    model = ulna.load(hf_hub_download(REPOSITORY, "onnx/model.onnx"))

    vectors = embed(model, tokenizer, sentences)
    for similarity, sentence in sorted(zip(vectors @ vectors[0], sentences, strict=True))[::-1]:
        print(f"{similarity:5.2f}  {sentence}")


if __name__ == "__main__":
    main()
