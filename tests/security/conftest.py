import pytest

from tests.security.certificates import make_certificates


@pytest.fixture(scope="session")
def keys(tmp_path_factory):
    return make_certificates(tmp_path_factory.mktemp("keys"))
