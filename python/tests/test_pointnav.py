"""The built-in simulator, through the commands."""

import gzip
import json
import math

import numpy as np
import pytest
from PIL import Image

import troupe

DATASET = "data/datasets/pointnav/houses/v1/{split}/{split}.json.gz"
SHORT = f"""steps = 4000
env.id = "troupe:PointNav"
env.kwargs.dataset = "{DATASET}"
env.kwargs.max_steps = 40
fleet = {{ envs = 8, actors = 2 }}
ppo.batch = 8
"""
DEPTH = "env.kwargs.sensors = ['pointgoal', 'depth']\nenv.kwargs.depth_size = [6, 10]\n"


@pytest.fixture
def houses(sandbox):
    """The folder of the meshes. The dataset is beside the config."""
    sizes = ["--train=5", "--val=2", "--train-episodes=9", "--val-episodes=6"]
    sandbox.troupe("dataset", "generate", "made", *sizes)
    (sandbox.folder / "made/data").rename(sandbox.folder / "data")
    return sandbox.folder / "data/scene_datasets/houses"


def content(sandbox, name):
    return sandbox.folder / DATASET.format(split=name.split("-")[0]) / f"../content/{name}.json.gz"


def edit(path, change):
    episodes = json.loads(gzip.decompress(path.resolve().read_bytes()))["episodes"]
    change(episodes)
    path.resolve().write_bytes(gzip.compress(json.dumps({"episodes": episodes}).encode()))


def test_training_ends_with_every_unseen_episode_and_a_gif(sandbox):
    config = (
        "steps = 4000\nenv.id = 'troupe:PointNav'\neval = { after_training = true, gif = true }\n"
        "env.kwargs.houses = { train = 5, val = 2, val_episodes = 6 }\nfleet.actors = 2\n"
    )
    (sandbox.folder / "task.toml").write_text(config + DEPTH)
    process = sandbox.start("troupe", "train", "task.toml", "--run-dir=run")
    summary, scores = process.communicate(timeout=120)[0].split("\n", 1)
    assert process.returncode == 0 and "WARN" not in process.log()
    assert json.loads(summary)["finished"] and "run/episode.gif" in process.log().splitlines()[-1]
    assert '12 episode(s) of the split "val" in 2 scene(s), 2 of them held out' in scores
    with Image.open(sandbox.run_dir / "episode.gif") as gif:
        frame = np.array(gif.convert("RGB"))
    view, plan = np.hsplit(frame, 2)
    assert (view == view[..., :1]).all() and view.std() > 0
    assert all((plan == colour).all(-1).any() for colour in [(225, 50, 50), (40, 170, 90)])

    one, many = (sandbox.troupe("eval", "run", "--json", f"--envs={n}", "--greedy") for n in (1, 7))
    assert one == many and {"success", "spl", "soft_spl"} <= set(one)
    seen = sandbox.troupe("eval", "run", "--json", "--split=train", "--scenes=train-0003")
    assert (seen["episodes"], seen["scenes"][0]["is_held_out"]) == (200, False)
    assert "--split" in sandbox.troupe("eval", "run", "--set=env.kwargs.split=val", status=1)


def test_every_sensor_is_collected_under_habitats_names(sandbox, houses):
    sensors = "['pointgoal', 'gps', 'compass', 'collision', 'depth']"
    (sandbox.folder / "task.toml").write_text(SHORT + DEPTH)
    flags = ["--random", "--steps=3000", "--out=out", f"--set=env.kwargs.sensors={sensors}"]
    sandbox.troupe("collect", "task.toml", *flags)
    read = {path.stem: np.load(path) for path in (sandbox.folder / "out").rglob("*.npy")}
    shapes = {"collided": (1,), "compass": (1,), "depth": (6, 10, 1), "gps": (2,)}
    for name, shape in (shapes | {"pointgoal_with_gps_compass": (2,)}).items():
        assert read[f"observation.{name}"].shape == (3000, *shape)
    assert 0 < read["observation.depth"].min() < 0.1 < read["observation.depth"].max() <= 1
    assert set(read["observation.collided"].flat) == {0, 1}
    tens_of_degrees = np.degrees(read["observation.compass"]) / 10
    assert (
        np.allclose(tens_of_degrees, tens_of_degrees.round(), atol=1e-3) and tens_of_degrees.any()
    )


def test_hm3ds_names_train_with_a_cnn(sandbox, houses):
    def move(name):
        folder = houses.parent / f"hm3d/00800-{name}"
        folder.mkdir(parents=True)
        for kind in ("glb", "navmesh"):
            (houses / f"{name}.{kind}").rename(folder / f"{name}.basis.{kind}")
        scene_id = f"hm3d/00800-{name}/{name}.basis.glb"
        edit(content(sandbox, name), lambda every: [e.update(scene_id=scene_id) for e in every])

    for mesh in list(houses.glob("*.glb")):
        move(mesh.stem)
    flags = ["pointnav-depth", f"--set=env.kwargs.dataset={DATASET}", "--data-root=."]
    flags += ["--set=env.scenes=['train-0001.basis', 'train-0002']", "--set=fleet.envs=8"]
    assert "by the small CNN" in sandbox.troupe("check", *flags, "--steps=10")
    assert sandbox.troupe("train", *flags, "--run-dir=run", "--set=steps=3000")["finished"]
    assert [s["name"] for s in sandbox.status("run", "--json")["scenes"]] == [
        "train-0001",
        "train-0002",
    ]
    report = sandbox.troupe("eval", "run", "--json", "--data-root=.", "--scenes=val-0001.basis")
    assert report["episodes"] == 6
    leak = ["--set=env.scenes=train-0002", "--set=eval.scenes=train-0002.basis"]
    assert "also in `env.scenes`" in sandbox.troupe("check", *flags, *leak, status=1)


def test_a_blind_agent_needs_no_mesh_and_unreachable_episodes_are_left_out(sandbox, houses):
    def strand(episodes):
        episodes[0]["goals"][0]["position"][0] += 50
        episodes[0]["info"]["geodesic_distance"] = math.inf

    for name in ("train-0000", "val-0000"):
        edit(content(sandbox, name), strand)
    for mesh in houses.glob("*.glb"):
        mesh.unlink()
    assert sandbox.train(SHORT + "eval.every = 1000")["invalid_values"] == 0
    assert '"train-0000": leaving out 1 of 9 episodes' in sandbox.last.log()
    report = sandbox.troupe("eval", "run", "--json", "--gif=map.gif")
    assert report["episodes"] == report["spl"]["episodes"] == 11
    assert '"val-0000": leaving out 1 of 6 episodes' in sandbox.last.log()
    [first, _] = sandbox.troupe("dataset", "check", DATASET, "--splits=val", "--blind", "--json")[
        "scenes"
    ]
    assert (first["name"], first["episodes"], first["unreachable"]) == ("val-0000", 5, 1)


def test_a_missing_navmesh_is_built_once_and_not_in_the_dataset(sandbox, houses):
    def check():
        return sandbox.troupe("dataset", "check", DATASET, "--splits=val", "--json")

    stored = check()
    (houses / "val-0000.navmesh").unlink()
    # One for an agent of radius 0.3.
    wide = bytearray((houses / "val-0001.navmesh").read_bytes())
    wide[52:56] = np.float32(0.3).tobytes()
    (houses / "val-0001.navmesh").write_bytes(wide)
    for builds in (2, 0):
        assert check() == stored and sandbox.last.log().count("building a navmesh") == builds
    assert not (houses / "val-0000.navmesh").exists()
    assert (houses / "val-0001.navmesh").read_bytes() == wide


def test_a_bad_scene_is_named_and_set_aside_but_a_bad_dataset_ends_the_run(sandbox, houses):
    pointer = "version https://git-lfs.github.com/spec/v1\n"
    (houses / "train-0002.glb").write_text(pointer)
    cause = "train-0002.glb: it is a Git LFS pointer"
    assert sandbox.train(SHORT + DEPTH)["finished"] and cause in sandbox.last.log()
    assert "1 scene(s) cannot be loaded" in sandbox.troupe("dataset", "check", DATASET, status=1)
    (houses / "val-0000.navmesh").write_text(pointer)
    assert "val-0000.navmesh" in sandbox.troupe("eval", "run", status=1)
    assert sandbox.troupe("eval", "run", "--json", "--scenes=val-0001")["episodes"] == 6
    for mesh in houses.glob("*.glb"):
        mesh.write_text(pointer)
    assert "Git LFS pointer" in sandbox.train(SHORT + DEPTH, "--set=steps=1e6", status=1)


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("env.kwargs.sensors=['rgb']", "`env.kwargs.sensors[0]`: unknown variant `rgb`"),
        ("env.kwargs.depth_size=[0, 4]", "each side must be 1 to 4096"),
        ("env.kwargs.split=test", "test/test.json.gz: No such file"),
        ("eval={ split = 'test', after_training = true }", "evaluation would fail"),
        ("eval={ split = 'val', scenes = 'train-0001' }", "leave `eval.split` unset"),
        ("env.kwargs.dataset=elsewhere/{split}.json.gz", "--data-root"),
        ("env.kwargs.houses.seed=1", "not both"),
        ("env.scenes=train-7", "lists no scene"),
    ],
)
def test_a_mistake_is_named(sandbox, houses, setting, cause):
    assert cause in sandbox.train(SHORT, f"--set={setting}", status=1)


def test_scenes_can_be_balanced_by_their_episodes_though_one_is_corrupt(sandbox, houses):
    content(sandbox, "train-0001").resolve().write_text("not gzip")
    assert sandbox.train(SHORT, "--set=fleet.scene_order=balanced")["finished"]
    assert "train-0001.json.gz: it is truncated or corrupt" in sandbox.last.log()


def test_a_dataset_of_one_split_is_not_passed_off_as_another(sandbox, houses):
    sandbox.train(SHORT, f"--set=env.kwargs.dataset={DATASET.format(split='train')}")
    assert 'there is no split "val"' in sandbox.troupe("eval", "run", status=1)


def test_scenes_can_be_held_out_of_the_training_split_from_python(sandbox, houses):
    (sandbox.folder / "task.toml").write_text(
        SHORT + "eval = { scenes = 'train-0004', after_training = true }"
    )
    assert troupe.train(sandbox.folder / "task.toml", sandbox.run_dir).wait()["finished"]
    [scene] = sandbox.troupe("eval", "run", "--json")["scenes"]
    assert (scene["name"], scene["episodes"], scene["is_held_out"]) == ("train-0004", 9, True)
    assert sandbox.troupe("eval", "run", "--json", "--split=val")["episodes"] == 12
