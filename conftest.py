import matplotlib.pyplot as plt
import numpy as np
import pytest
from threadpoolctl import threadpool_limits

plt.switch_backend("agg")


@pytest.fixture(autouse=True, scope="session")
def one_thread():
    """The test data is so small that thread pools only get in each other's way."""
    with threadpool_limits(1):
        yield


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(autouse=True)
def seed_unseeded_estimators():
    np.random.seed(0)
