"""Fixtures for all tests."""

import zlib

import numpy as np
import pytest

pytest.register_assert_rewrite("support")

import support  # noqa: E402


@pytest.fixture(scope="session")
def models():
    """The folder of real models. A test that asks for it is skipped if there is none."""
    if not support.MODELS.is_dir():
        pytest.skip("ULNA_MODELS names no folder of models")
    return support.MODELS


@pytest.fixture
def rng(request):
    """Random numbers, seeded by the test's name."""
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


@pytest.fixture(params=support.BACKENDS, ids=["CpuRef", "CpuAcc"])
def backends(request):
    """Each list of backends in turn."""
    return request.param
