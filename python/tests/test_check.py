"""`troupe check`."""

import subprocess

from conftest import course
from support import BINARIES, MARKET


def test_it_describes_the_env_and_the_network_and_trains_nothing(sandbox):
    page = sandbox.troupe("check", MARKET)
    for words in ("observation.wanted", "action.price", "action_mask", "in all", "remark"):
        assert words in page
    assert not (sandbox.folder / "runs").exists()


def test_it_shows_the_scene_split(sandbox):
    (sandbox.folder / "task.toml").write_text(course("Houses", "eval.scenes = ['dome']"))
    lines = [line.split() for line in sandbox.troupe("check", "task.toml").splitlines()]
    assert ["held", "out", "1", "dome"] in lines


def test_a_feature_that_cannot_take_a_value_is_named(sandbox):
    feature = "network.features = [{ path = 'observation.count', function = 'binary', bits = 1 }]"
    (sandbox.folder / "task.toml").write_text(
        course("Anything", "env.kwargs.kind = 'mixed'", feature)
    )
    error = sandbox.troupe("check", "task.toml", status=1)
    assert "observation.count" in error and "does not fit in 1 bits" in error


def test_a_breakpoint_in_the_env_talks_to_the_terminal(sandbox):
    (sandbox.folder / "task.toml").write_text(course("Paused"))
    result = subprocess.run(
        [BINARIES / "troupe", "check", "task.toml"],
        input="print('it is', self.secret)\ncontinue\n",
        cwd=sandbox.folder,
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert result.returncode == 0, result.stderr
    assert "it is 42" in result.stdout + result.stderr


def test_a_mask_whose_parts_do_not_fit_is_named(sandbox):
    (sandbox.folder / "task.toml").write_text(course("Swapped"))
    assert "4 entries for `action[0]`" in sandbox.troupe("check", "task.toml", status=1)
