"""Fixtures that several files of tests share."""

import pytest
import torch


@pytest.fixture
def path(tmp_path):
    """Where a test writes its recording. Its random numbers are seeded too."""
    torch.manual_seed(0)
    return tmp_path / "reference.safetensors"
