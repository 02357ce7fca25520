"""`troupe export`. The tests of installing run the TorchScript, as only they have PyTorch."""

import sys

import pytest
from conftest import course
from support import BINARIES, EXPORTED, export_and_play, run


@pytest.mark.parametrize("network", EXPORTED)
def test_onnx_gives_the_actors_greedy_actions_and_values(sandbox, network):
    replay = export_and_play(BINARIES / "troupe", sandbox.folder, EXPORTED[network])
    run(sys.executable, *replay, "onnx")


def test_any_checkpoint_is_exported_with_no_env(sandbox):
    sandbox.train(course("Course"))
    (sandbox.folder / "courses.py").unlink()
    first = "run/checkpoints/step-000000000512.safetensors"
    assert sandbox.troupe("export", first)["onnx"] == "run/export/policy.onnx"
    (sandbox.folder / first).rename(sandbox.folder / "moved.safetensors")
    assert "give `--out`" in sandbox.troupe("export", "moved.safetensors", status=1)
    assert sandbox.troupe("export", "moved.safetensors", "--out=robot/é")["step"] == 512
    assert "no best checkpoint" in sandbox.troupe("export", "run", "--best", status=1)
    (sandbox.folder / "policy.pt").write_text("mine")
    assert "would be overwritten" in sandbox.troupe("export", "run", "--out=.", status=1)
