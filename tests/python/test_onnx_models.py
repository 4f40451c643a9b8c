"""Real ONNX models against ONNX Runtime."""

import numpy as np
import pytest

import ulna
from bench.engines import Job, OnnxRuntime, run_afresh
from bench.inputs import model_inputs, random_array
from bench.match import consult
from support import assert_same, model_names

YUNET = "yunet_face_dynamic_f32.onnx"


def assert_matches(path, model, samples):
    assert not consult(path, samples).mismatches(run_afresh(model, samples))


@pytest.mark.parametrize("name", model_names("*.onnx"))
def test_a_model_matches(models, name):
    model = ulna.load(models / name)
    samples = [model_inputs(models / name, model.inputs, seed) for seed in range(2)]
    assert_matches(models / name, model, samples)


@pytest.mark.parametrize("size", [(320, 320), (96, 160), (480, 352)])
def test_yunet_at_three_sizes(models, rng, size):
    picture = random_array(rng, (1, 3, *size), bounds=(0, 255))
    assert_matches(models / YUNET, ulna.load(models / YUNET), [[picture]])


@pytest.mark.parametrize(("rate", "chunk"), [(16000, 576), (8000, 288)])
def test_silero_over_a_stream(models, rng, rate, chunk):
    """Each engine feeds back its own state."""
    path = models / "silero_vad_f32.onnx"
    time = np.arange(100 * chunk) / rate
    voice = sum(np.sin(2 * np.pi * 140 * k * time) / k for k in range(1, 12))
    sound = 0.2 * voice * (np.sin(5 * time) > 0) + rng.normal(0, 0.01, time.shape)
    results = []
    for engine in ulna.load(path), OnnxRuntime(Job(path)):
        state, scores = np.zeros((2, 1, 128), np.float32), []
        for piece in sound.astype(np.float32).reshape(100, 1, chunk):
            score, state = engine.run(piece, state, np.array(rate))
            scores.append(score)
        results.append([np.concatenate(scores), state])
    assert_same(*results, 1e-4)
