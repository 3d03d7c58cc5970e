import pytest

from tests.transfer.tenant import Tenant


@pytest.fixture(scope="session")
def java_tenant():
    tenant = Tenant()
    yield tenant
    tenant.process.kill()


@pytest.fixture
def tenant(java_tenant):
    yield java_tenant
    java_tenant.leave()
