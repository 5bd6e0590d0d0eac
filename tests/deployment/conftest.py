import pytest

import tabtide
from bookings import linear_model


@pytest.fixture(scope="session")
def linear():
    return linear_model()


@pytest.fixture
def deploy(linear, tmp_path):
    """Opens or creates a state folder, by default for the linear classifier."""

    def open_state(name="state", model=linear, **settings):
        return tabtide.deploy(model, tmp_path / name, **settings)

    return open_state
