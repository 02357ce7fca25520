//! A checkpoint: one safetensors file, whose header holds everything that is not an array.

use std::collections::{BTreeMap, HashMap};
use std::error::Error;
use std::path::Path;

use bytes::Bytes;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::{Deserialize, Serialize};
use troupe_common::config::Config;
use troupe_common::scenes::Scene;
use troupe_common::space::{Array, DType};
use troupe_common::spaces::Spaces;
use troupe_common::wire::Fingerprints;

use crate::{Counters, FORMAT, StoreError, cannot, check_format, write_atomically};

/// Of the arrays that acting needs.
pub const POLICY_PREFIX: &str = "policy.";
/// The array of the config's `encoder_module`.
const ENCODER: &str = "encoder";

const DTYPES: [(DType, Dtype); 3] =
    [(DType::Float32, Dtype::F32), (DType::Float64, Dtype::F64), (DType::Uint8, Dtype::U8)];

#[derive(Clone, Debug, PartialEq)]
pub struct Checkpoint {
    pub config: Config,
    pub spaces: Spaces,
    pub scenes: Vec<Scene>,
    pub fingerprints: Fingerprints,
    pub counters: Counters,
    /// Weights, Adam's moments, the normalisers' statistics and the generator's state.
    pub arrays: BTreeMap<String, Array>,
}

#[derive(Serialize, Deserialize)]
struct State {
    /// TOML, since JSON could not hold every keyword argument.
    config: String,
    spaces: Spaces,
    scenes: Vec<Scene>,
    fingerprints: Fingerprints,
    counters: Counters,
}

impl Checkpoint {
    /// Under the policy's own names.
    pub fn policy_arrays(&self) -> BTreeMap<String, Array> {
        let own = |(name, array): (&String, &Array)| {
            Some((name.strip_prefix(POLICY_PREFIX)?.to_owned(), array.clone()))
        };
        self.arrays.iter().filter_map(own).collect()
    }

    pub fn write(&self, path: &Path) -> Result<(), StoreError> {
        let state = serde_json::json!(State {
            config: self.config.to_toml(),
            spaces: self.spaces.clone(),
            scenes: self.scenes.clone(),
            fingerprints: self.fingerprints.clone(),
            counters: self.counters.clone(),
        })
        .to_string();
        let (mut arrays, module) = (self.arrays.clone(), &self.config.network.encoder_module);
        if !module.is_empty() {
            let array =
                Array { dtype: DType::Uint8, shape: vec![module.len()], data: module.clone() };
            arrays.insert(ENCODER.to_owned(), array);
        }
        let header = HashMap::from([
            ("troupe_format".to_owned(), FORMAT.to_string()),
            ("crc32".to_owned(), checksum(&state, &arrays)),
            ("state".to_owned(), state),
        ]);
        let views = arrays.iter().map(|(name, array)| {
            let (_, dtype) =
                DTYPES.iter().find(|(ours, _)| *ours == array.dtype).expect("a storable dtype");
            (
                name,
                TensorView::new(*dtype, array.shape.clone(), &array.data).expect("a whole array"),
            )
        });
        let bytes = safetensors::serialize(views, Some(header)).map_err(std::io::Error::other);
        write_atomically(path, &bytes.map_err(cannot("write", path))?)
    }

    pub fn read(path: &Path) -> Result<Self, StoreError> {
        let damaged = |problem: String| StoreError::Damaged { path: path.to_owned(), problem };
        let bytes = Bytes::from(std::fs::read(path).map_err(cannot("read", path))?);
        let (_, layout) =
            SafeTensors::read_metadata(&bytes).map_err(|error| damaged(error.to_string()))?;
        let header = layout.metadata().clone().unwrap_or_default();
        let field = |name: &str| header.get(name).map_or("", String::as_str);
        check_format(path, field("troupe_format"))?;
        Self::decode(&bytes, field("state"), field("crc32"))
            .map_err(|error| damaged(error.to_string()))
    }

    fn decode(bytes: &Bytes, state: &str, crc32: &str) -> Result<Self, Box<dyn Error>> {
        let mut arrays = BTreeMap::new();
        for (name, view) in SafeTensors::deserialize(bytes)?.iter() {
            let (dtype, _) = *DTYPES
                .iter()
                .find(|(_, theirs)| *theirs == view.dtype())
                .ok_or("unknown dtype")?;
            let array =
                Array { dtype, shape: view.shape().to_vec(), data: bytes.slice_ref(view.data()) };
            arrays.insert(name.to_owned(), array);
        }
        if checksum(state, &arrays) != crc32 {
            return Err("its checksum is wrong".into());
        }
        let State { config, spaces, scenes, fingerprints, counters } = serde_json::from_str(state)?;
        let mut config = Config::parse(&config, &[])?;
        config.network.encoder_module =
            arrays.remove(ENCODER).map(|array| array.data).unwrap_or_default();
        Ok(Self {
            spaces: spaces.for_network(&config.network)?,
            config,
            scenes,
            fingerprints,
            counters,
            arrays,
        })
    }
}

fn checksum(state: &str, arrays: &BTreeMap<String, Array>) -> String {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(state.as_bytes());
    for (name, array) in arrays {
        hasher.update(name.as_bytes());
        hasher.update(&array.data);
    }
    format!("{:08x}", hasher.finalize())
}
