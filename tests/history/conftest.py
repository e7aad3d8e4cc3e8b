import pytest


@pytest.fixture
def kit(eyrie_kit, autojump_clock):
    return eyrie_kit
