"""State that a context keeps between runs: growing caches, and states of a fixed size."""

import json
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ulna
from onnx_writer import floats, load, parse, peer
from support import PROGRAM, ROOT, assert_same, random_array

DECODER = """g (int64[batch_size, sequence_length] input_ids,
        int64[batch_size, total_sequence_length] attention_mask,
        float[batch_size, 2, past_sequence_length, 16] "past_key_values.0.key",
        float[batch_size, 2, past_sequence_length, 16] "past_key_values.0.value")
    => (float[batch_size, sequence_length, 50] logits,
        float[batch_size, 2, total_sequence_length, 16] "present.0.key",
        float[batch_size, 2, total_sequence_length, 16] "present.0.value") {
    count = ReduceSum<keepdims = 0>(attention_mask, axis)
    before = Sub(count, one)
    last = Cast<to = 6>(before)
    shape = Shape(attention_mask)
    length = Gather(shape, one)
    total = Cast<to = 6>(length)
    x = Gather(embedding, input_ids)
    packed = MatMul(x, up)
    y, "present.0.key", "present.0.value" = com.microsoft.GroupQueryAttention
        <num_heads = 4, kv_num_heads = 2, do_rotary = 1>
        (packed, "", "", "past_key_values.0.key", "past_key_values.0.value",
            last, total, cosines, sines)
    logits = MatMul(y, down)
}"""
ANGLES = np.outer(np.arange(400), 0.5 ** np.arange(8)).astype("float32")
MODEL = parse(
    DECODER,
    axis=[1],
    one=np.int64(1),
    embedding=floats(50, 24),
    up=floats(24, 128) / 3,
    down=floats(64, 50),
    cosines=np.cos(ANGLES),
    sines=np.sin(ANGLES),
)
EMPTY = np.zeros((1, 2, 0, 16), "float32")


def decoder(capacity=None, float16=False, **options):
    model = load(MODEL, **options)
    model.keep("present.*", "past_key_values.*", capacity=capacity, float16=float16)
    return model


def feed(model, tokens):
    return model.run(np.int64([tokens]), np.ones((1, model.length + len(tokens)), "int64"))[0]


def from_scratch(tokens, last):
    ids = np.int64([tokens])
    return peer(MODEL, ids, np.ones_like(ids), EMPTY, EMPTY)[0][:, -last:]


@pytest.mark.parametrize("float16", [False, True])
def test_any_feeds_and_rewinds_give_what_the_whole_text_gives(rng, target, float16):
    model, text = decoder(float16=float16, **target), []
    assert [port.name for port in model.inputs + model.outputs] == [
        *("input_ids", "attention_mask", "logits")
    ]
    for _ in range(25):
        if len(text) > 300 or rng.random() < 0.2:
            del text[rng.integers(len(text) + 1) :]
            model.rewind(len(text))
        tokens = rng.integers(0, 50, rng.choice([1, 1, 2, 70])).tolist()
        text += tokens
        expected = from_scratch(text, len(tokens))
        assert_same([feed(model, tokens)], [expected], 2e-3 if float16 else 1e-5)
        assert model.length == len(text)


def test_an_observed_model_keeps_its_cache_too():
    seen = []
    model = decoder(observe=seen.append)
    feed(model, [1, 2, 3])
    model.rewind(2)
    assert_same([feed(model, [4])], [from_scratch([1, 2, 4], 1)])
    assert seen


def test_contexts_keep_their_own_state():
    model = decoder()
    other = model.context()
    other.keep("present.*", "past_key_values.*")
    feed(model, [1, 2, 3])
    feed(other, [7])
    assert_same([feed(model, [4])], [from_scratch([1, 2, 3, 4], 1)])
    assert_same([feed(other, [4])], [from_scratch([7, 4], 1)])


def test_mistakes_leave_the_state_usable(target):
    model = decoder(capacity=6, **target)
    feed(model, [1, 2, 3, 4])
    with pytest.raises(ulna.LimitError, match="the cache is full: it holds 4 of at most 6"):
        feed(model, [5, 6, 7])
    with pytest.raises(ulna.ArgumentError, match="cannot rewind to 5 positions.* holds 4"):
        model.rewind(5)
    with pytest.raises(ulna.ArgumentError, match="cannot rewind to -1"):
        model.rewind(-1)
    with pytest.raises(ulna.Error, match="out of range|outside"):
        feed(model, [50])
    for length in 3, 6:
        with pytest.raises(ulna.ArgumentError, match="4"):
            model.run(np.int64([[5]]), np.ones((1, length), "int64"))
    assert model.length == 4
    assert_same([feed(model, [5, 6])], [from_scratch([1, 2, 3, 4, 5, 6], 2)])


def test_a_cancelled_run_leaves_the_state_as_it_was():
    cancels = []

    def observe(seen):
        if cancels and seen.layer_type == "CachedAttention":
            model.cancel()

    model = decoder(observe=observe)
    feed(model, [1, 2])
    cancels.append(True)
    with pytest.raises(ulna.CancelledError):
        feed(model, [9, 9, 9])
    cancels.clear()
    assert_same([feed(model, [3])], [from_scratch([1, 2, 3], 1)])


def test_a_cache_in_pages_outlives_cancellations_from_another_thread():
    def cancel_until_done():
        while not done.is_set():
            model.cancel()

    model, done = decoder(), threading.Event()
    feed(model, [1, 2])
    with ThreadPoolExecutor(1) as pool:
        pool.submit(cancel_until_done)
        try:
            with pytest.raises(ulna.CancelledError):
                while True:
                    feed(model, [9] * 390)
                    model.rewind(2)
        finally:
            done.set()
    assert_same([feed(model, [3])], [from_scratch([1, 2, 3], 1)])


def test_new_lengths_replan_only_the_mask_and_need_no_more_memory(caplog):
    def arenas():
        return set(re.findall(r"planned .* arena of (\d+) bytes", caplog.text))

    caplog.set_level("DEBUG", "ulna")
    model = decoder(memory_limit=2 << 20)
    for _ in range(3):
        feed(model, [1])
    assert arenas() > {"64"}
    caplog.clear()
    for token in range(10_000):
        if model.length == 300:
            model.rewind(token % 200 + 1)
        feed(model, [token % 50])
    assert arenas() == {"64"}  # the sum of the mask


@pytest.mark.parametrize(
    ("outputs", "inputs", "message"),
    [
        ("future_*", "past_key_values.*", r"no output is named 'future_\*'"),
        ("present.*", "old.*", "there is no input 'old.0.key' for output 'present.0.key'"),
        ("present.*", "input_ids", r"must have one '\*' each, or none"),
        ("logits", "input_ids", "whose type or quantisation differs"),
    ],
)
def test_names_that_do_not_pair_up_are_refused(outputs, inputs, message):
    model = load(MODEL)
    with pytest.raises(ulna.ArgumentError, match=message):
        model.keep(outputs, inputs)
    assert len(model.inputs) == 4


def test_a_streaming_model_keeps_its_hidden_state(rng, backends):
    text = """g (float[N, 3] x, float[N, 3] h) => (float[N, 3] y, float[N, 3] next) {
        next = Add(x, h)
        y = Neg(next)
    }"""
    model, chunks = load(parse(text), backends=backends), random_array(rng, (4, 2, 3))
    model.keep("next", "h")
    for _ in range(2):
        assert_same([model.run(x)[0] for x in chunks], list(-chunks.cumsum(0)))
        model.reset()


def test_state_that_sums_up_its_past_cannot_be_rewound():
    text = """g (float[1] x, float[P] past, float[1] h) => (float[T] present, float[1] next) {
        present = Concat<axis = 0>(past, x)
        next = Add(x, h)
    }"""
    model = load(parse(text))
    model.keep("present", "past")
    model.keep("next", "h")
    for _ in range(3):
        model.run(np.float32([1]))
    with pytest.raises(ulna.ArgumentError, match="the state 'h' does not keep each position apart"):
        model.rewind(2)
    model.rewind(0)
    assert model.length == 0


def test_a_saved_decoder_keeps_the_names_of_its_dimensions(tmp_path):
    path = tmp_path / "decoder.ulna"
    ulna.Network.load(MODEL.SerializeToString()).save(path)
    model = ulna.load(path)
    model.keep("present.*", "past_key_values.*")
    feed(model, [1, 2])
    assert_same([feed(model, [3])], [from_scratch([1, 2, 3], 1)])
    shapes = ["--shape", "sequence_length=3", "--shape", "past_sequence_length=20"]
    done = subprocess.run(
        [PROGRAM, "bench", path, *shapes, "--seconds", "0.01"], capture_output=True
    )
    assert done.returncode == 0 and b"batch_size=1, total_sequence_length=23" in done.stderr


def test_the_chat_example_goes_on_from_its_cache(tmp_path):
    """Its words are the numbers of the tokens, and no token ends an answer."""
    template = "{% for m in messages %}{{ m.content }} 1 {% endfor %}"
    words = {"type": "WordLevel", "vocab": {str(i): i for i in range(50)}, "unk_token": "0"}
    files = {
        "genai_config.json": {"model": {"eos_token_id": 50, "context_length": 24}},
        "tokenizer_config.json": {},
        "tokenizer.json": {"model": words, "pre_tokenizer": {"type": "WhitespaceSplit"}},
    }
    for name, content in files.items():
        (tmp_path / name).write_text(json.dumps(content))
    (tmp_path / "chat_template.jinja").write_text(template)
    (tmp_path / "model.onnx").write_bytes(MODEL.SerializeToString())
    command = [sys.executable, ROOT / "examples" / "chat.py", tmp_path]
    said = subprocess.check_output(command, input="7 8 9\n7 8 3\n", text=True)
    for question, answer in zip([[7, 8, 9], [7, 8, 3]], said.split(">")[1:3], strict=True):
        text = [*question, 1]
        while len(text) <= 24:
            text.append(int(from_scratch(text, 1).argmax()))
        assert answer.split("\n")[0].split() == [str(token) for token in text[4:]]
        assert "too long for this model" in answer
