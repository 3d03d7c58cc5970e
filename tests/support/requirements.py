"""A missing tool skips a test on a developer's machine, and fails it in CI."""

import os

import pytest


def require(condition, what_and_how):
    """Go on only if `condition` holds. `what_and_how` names the tool and how to get it."""
    if condition:
        return
    if os.environ.get("CI"):
        pytest.fail(f"CI must run this test, which needs {what_and_how}", pytrace=False)
    pytest.skip(f"needs {what_and_how}")
