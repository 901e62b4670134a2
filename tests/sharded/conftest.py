import importlib.util
import shutil
from pathlib import Path

import pytest

from orchestrator.records.cells import Interruption
from tests.probe.resuming_bench import ResumingBench

HERE = Path(__file__).parent
SLOW_TO_IMPORT = ("fsdp", "checkpoint.state_dict", "tensor.parallel", "pipelining")


class RankBench(ResumingBench):
    def on(self, ranks, words, **settings):
        """A task that runs train.py on so many real gloo ranks."""
        if "zero" in words and not importlib.util.find_spec("deepspeed"):
            pytest.skip("needs `pip install deepspeed`")
        axes, env = (
            {"ranks": str(ranks), **settings.pop("axes", {})},
            {"ORCH_HANG_SECONDS": "600" if "hangs" not in words else "2"},
        )
        return self.task(HERE / "ranks.py", "{ranks}", *self._script(words), axes=axes, env=env, **settings)

    def resumed(self, words, ranks, then, resume_words=""):
        resume = (str(HERE / "ranks.py"), str(then), *self._script(f"{words} resumes load {resume_words}"))
        killed = {"axes": {"interrupt": "3"}, "interruption": Interruption(step=3, resume=resume)}
        return self.compare(self.on(ranks, f"{words} resumes"), self.on(ranks, f"{words} resumes", **killed), 12)

    def _script(self, words):
        return str(shutil.copy(HERE / "train.py", self.folder)), *words.split()


@pytest.fixture(scope="session")
def gloo(tmp_path_factory):
    bench = RankBench(tmp_path_factory.mktemp("gloo"), imports=[f"torch.distributed.{name}" for name in SLOW_TO_IMPORT])
    yield bench
    bench.close()
