"""The fixtures that most tests share."""

import pytest
from hypothesis import HealthCheck, settings

from support import programs
from support.bench import Bench

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("plain") and (programs.EMULATOR or programs.SANITIZER):
        pytest.skip("needs a native build without sanitizers")


@pytest.fixture
def tmp_path(tmp_path_factory):
    """Pytest's own is named after the test, so a message that quotes a path would hold the words that the test seeks."""
    return tmp_path_factory.mktemp("case")


@pytest.fixture
def bench(tmp_path):
    made = Bench(tmp_path)
    yield made
    made.close()


@pytest.fixture
def splice(tmp_path):
    """`cubinshim splice`. Gives the result's path."""

    def run(target, replacement, *flags):
        output = tmp_path / f"spliced-{len(list(tmp_path.iterdir()))}{target.suffix}"
        programs.cubinshim("splice", target, replacement, *flags, "-o", output)
        return output

    return run


@pytest.fixture
def refusal(tmp_path):
    """`cubinshim splice` that must refuse and write nothing. Gives the message."""

    def run(target, replacement, *flags):
        done = programs.cubinshim("splice", target, replacement, *flags, "-o", tmp_path / "refused", status=1)
        assert not (tmp_path / "refused").exists()
        return done.stderr

    return run


@pytest.fixture
def build(tmp_path):
    """`cubinshim build` of a source text. Gives the finished process, whose `output` is the built file's path."""

    def run(source, target, *flags, name="edit.cu", status=0, original=None):
        (tmp_path / name).write_text(source)
        (tmp_path / "built.cubin").unlink(missing_ok=True)
        if original:
            (tmp_path / "original.cu").write_text(original)
            flags = ("--original", "original.cu", *flags)
        done = programs.cubinshim(
            "build", name, "--against", target, "-o", "built.cubin", *flags, status=status, cwd=tmp_path
        )
        done.output = tmp_path / "built.cubin"
        assert done.output.exists() == (done.returncode == 0)
        return done

    return run
