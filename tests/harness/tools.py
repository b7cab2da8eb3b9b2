import os
import shutil

import pytest


def require(missing):
    """Skip for want of a service, except in CI, where that must not pass unseen."""
    if missing:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(missing)


def tool(name):
    path = shutil.which(name)
    require(None if path else f"{name} is not on PATH: `make test` installs it where it can")
    return path
