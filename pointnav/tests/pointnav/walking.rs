use glam::{Quat, Vec3};
use troupe_pointnav::dataset::{Episode, Goal};
use troupe_pointnav::navmesh::{self, NavMesh};
use troupe_pointnav::task::{Action, Rules, Walk};

/// A bare floor, and an agent in the middle of it that faces −X.
fn begin(goals: &[[f32; 2]]) -> (NavMesh, Walk) {
    let [a, b, c, d] =
        [(-5, -5), (-5, 5), (5, 5), (5, -5)].map(|(x, z)| Vec3::new(x as f32, 0.0, z as f32));
    let navmesh = NavMesh::parse(&navmesh::build(&[[a, b, c], [a, c, d]]).unwrap()).unwrap();
    let start_position = navmesh.snap(Vec3::ZERO).unwrap();
    let goal = |&[x, z]: &[f32; 2]| Goal { position: start_position + Vec3::new(x, 0.0, z) };
    let start_rotation = Quat::from_rotation_y(90f32.to_radians());
    let episode =
        Episode { start_position, start_rotation, goals: goals.iter().map(goal).collect() };
    let walk = Walk::new(&navmesh, episode, Rules::default()).unwrap();
    (navmesh, walk)
}

#[test]
fn gps_and_compass_are_relative_to_the_start() {
    let (navmesh, mut walk) = begin(&[[3.0, 3.0]]);
    for (action, count) in [(Action::Forward, 4), (Action::Right, 9), (Action::Forward, 2)] {
        (0..count).for_each(|_| _ = walk.step(&navmesh, action));
    }
    let [ahead, right] = walk.gps();
    let readings = Vec3::new(ahead, right, walk.compass().to_degrees());
    assert!(readings.abs_diff_eq(Vec3::new(1.0, 0.5, -90.0), 1e-3), "{readings}");
}

#[test]
fn the_nearest_goal_counts_and_beginning_on_it_gives_no_nan() {
    let (navmesh, mut walk) = begin(&[[3.0, 4.0], [0.0, 0.0]]);
    assert!((walk.point_goal()[0] - 5.0).abs() < 1e-5);
    assert_eq!(walk.step(&navmesh, Action::Stop), 2.49);
    assert_eq!([walk.success(), walk.spl(), walk.soft_spl()], [1.0; 3]);

    let (navmesh, mut walk) = begin(&[[0.0, 0.0]]);
    walk.step(&navmesh, Action::Forward);
    walk.step(&navmesh, Action::Stop);
    assert_eq!([walk.success(), walk.spl(), walk.soft_spl()], [0.0; 3]);
}
