use std::fs;
use std::path::Path;

use anyhow::Result;
use glam::{Quat, Vec3};
use gltf::binary::{Glb, Header};
use serde_json::{Value, json};
use troupe_pointnav::depth::{Camera, Model};
use troupe_pointnav::mesh::{self, Triangle};

use crate::{assert_refused, house};

/// A square of side 2 at glTF's y = 3, facing −y: a strip of 16-bit positions.
fn square() -> Value {
    json!({
        "extensionsRequired": ["KHR_mesh_quantization", "KHR_texture_basisu", "GOOGLE_texture_basis"],
        "textures": [{ "extensions": { "KHR_texture_basisu": { "source": 0 } } }],
        "scenes": [{ "nodes": [0] }],
        "nodes": [{ "translation": [0, 3, 0], "children": [1] }, { "mesh": 0 }],
        "meshes": [{ "primitives": [{ "attributes": { "POSITION": 0 }, "mode": 5 }] }],
        "accessors": [{ "bufferView": 0, "componentType": 5122, "normalized": true, "type": "VEC3", "count": 4 }],
        "bufferViews": [{ "buffer": 0, "byteLength": 32, "byteStride": 8 }],
    })
}

fn load(document: &Value, stage: Option<&str>) -> Result<Vec<Triangle>> {
    let corners =
        [(-1, -1), (1, -1), (-1, 1), (1, 1)].map(|(x, z)| [x * i16::MAX, 0, z * i16::MAX, 0]);
    let glb = Glb {
        header: Header { magic: *b"glTF", version: 2, length: 0 },
        json: serde_json::to_vec(document)?.into(),
        bin: Some(bytemuck::cast_slice(&corners).into()),
    };
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("room.basis.glb"), glb.to_vec()?)?;
    if let Some(text) = stage {
        fs::write(folder.path().join("room.basis.stage_config.json"), text)?;
    }
    mesh::load(&folder.path().join("room.basis.glb"))
}

/// From the origin, along −Z.
fn view(triangles: &[Triangle], height: usize, width: usize) -> Vec<f32> {
    let feet = Vec3::new(0.0, -1.25, 0.0);
    let mut camera = Camera::new(height, width);
    let frame = camera.render(&Model::new(triangles), feet, Quat::IDENTITY);
    frame.iter().map(|depth| (depth * 1e4).round() / 1e4).collect()
}

#[test]
fn a_quantised_strip_with_texture_extensions_is_drawn_at_any_size() {
    let triangles = load(&square(), None).unwrap();
    for (height, width) in [(1, 1), (1, 7), (5, 19), (41, 34)] {
        // The square fills a third of the width.
        let is_within = |pixel: usize, side: usize| 3 * (2 * pixel + 1).abs_diff(side) < width;
        let expected = itertools::iproduct!(0..height, 0..width).map(|(row, column)| {
            if is_within(row, height) && is_within(column, width) { 3.0 } else { 0.0 }
        });
        assert_eq!(view(&triangles, height, width), Vec::from_iter(expected));
    }
}

#[test]
fn a_back_face_is_not_drawn_and_a_mirror_keeps_the_front() {
    let mut document = square();
    document["nodes"][1]["scale"] = json!([-1, 1, 1]);
    assert_eq!(view(&load(&document, None).unwrap(), 1, 1), [3.0]);
    document["nodes"][1]["rotation"] = json!([0, 0, 1, 0]);
    assert_eq!(view(&load(&document, None).unwrap(), 1, 1), [0.0]);
}

#[test]
fn a_stage_config_places_the_mesh() {
    let corner = |stage| load(&square(), stage).unwrap()[0][0];
    assert_eq!(corner(None), Vec3::new(-1.0, -1.0, -3.0));
    let stage = "\u{feff}{\"up\": [0, 1, 0], \"front\": [0, 0, -1],\r\n\"scale\": [2, 2, 2], \"origin\": [0, 1, 0]}";
    assert_eq!(corner(Some(stage)), Vec3::new(-2.0, 4.0, -2.0));
    assert_refused(
        load(&square(), Some(r#"{"up": [0, 1, 0]}"#)),
        &["stage_config.json", "right angles"],
    );
    assert_refused(load(&square(), Some("{")), &["stage_config.json", "EOF"]);
}

#[test]
fn what_is_unsupported_or_broken_is_named() {
    for (pointer, value, cause) in [
        (
            "/extensionsRequired/0",
            json!("KHR_draco_mesh_compression"),
            "KHR_draco_mesh_compression",
        ),
        ("/accessors/0/count", json!(5), "past the end"),
        ("/accessors/0/count", json!(u64::MAX), "over 30000000 triangles"),
        ("/bufferViews/0/buffer", json!(1), "another file"),
        ("/nodes/0/children", json!([0]), "two parents"),
        ("/nodes/1/mesh", json!(7), "mesh 7"),
        ("/meshes/0/primitives/0/mode", json!(1), "no triangles"),
    ] {
        let mut document = square();
        *document.pointer_mut(pointer).unwrap() = value;
        assert_refused(load(&document, None), &["room.basis.glb", cause]);
    }
    let mut document = square();
    document["accessors"][0]["sparse"] = json!({});
    assert_refused(load(&document, None), &["room.basis.glb", "sparse"]);

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.glb");
    assert_refused(mesh::load(&path), &["a.glb", "No such file"]);
    assert_refused(mesh::load(Path::new("/")), &["not an ordinary file"]);
    for (bytes, cause) in [
        (
            &b"version https://git-lfs.github.com/spec/v1\r\noid sha256:00\r\n"[..],
            "Git LFS pointer",
        ),
        (&fs::read(house("glb")).unwrap()[..9000], "truncated"),
        (b"<html>", "not binary glTF"),
        (b"", "empty"),
    ] {
        fs::write(&path, bytes).unwrap();
        assert_refused(mesh::load(&path), &["a.glb", cause]);
    }
}
