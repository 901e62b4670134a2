import pytest

from tests.probe.resuming_bench import ResumingBench


@pytest.fixture(scope="session")
def lab(tmp_path_factory):
    bench = ResumingBench(tmp_path_factory.mktemp("verify"))
    yield bench
    bench.close()
