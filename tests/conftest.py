import os
import signal

import pytest

for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(name, "1")

# A shell starts a background job with Ctrl-C ignored, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def no_plugins_left_over():
    from simstudy_tmle.core import plugins

    yield
    for kind in ("estimator", "learner", "distribution"):
        plugins.registered(kind).clear()
