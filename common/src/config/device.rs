//! The `device` setting.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum DeviceChoice {
    #[default]
    Auto,
    Cpu,
    Cuda(usize),
}

impl DeviceChoice {
    /// The GPU that this choice means on this host, or `None` for the CPU.
    ///
    /// `auto` looks at the driver and not at libtorch, so that a GPU which torch cannot use is an
    /// error rather than a slow run.
    pub fn gpu_index(self) -> Option<usize> {
        let has_driver = ["/dev/nvidiactl", "/usr/lib/wsl/lib/libcuda.so.1"]
            .iter()
            .any(|path| Path::new(path).exists());
        let hidden =
            std::env::var("CUDA_VISIBLE_DEVICES").is_ok_and(|list| matches!(&*list, "" | "-1"));
        match self {
            DeviceChoice::Auto => (has_driver && !hidden).then_some(0),
            DeviceChoice::Cpu => None,
            DeviceChoice::Cuda(index) => Some(index),
        }
    }
}

impl FromStr for DeviceChoice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "auto" => Ok(DeviceChoice::Auto),
            "cpu" => Ok(DeviceChoice::Cpu),
            "cuda" => Ok(DeviceChoice::Cuda(0)),
            _ => (text.strip_prefix("cuda:"))
                .and_then(|index| index.parse().ok())
                .map(DeviceChoice::Cuda)
                .ok_or_else(|| format!("{text:?} is not a device: use auto, cpu or cuda:N")),
        }
    }
}

impl fmt::Display for DeviceChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            DeviceChoice::Auto => f.write_str("auto"),
            DeviceChoice::Cpu => f.write_str("cpu"),
            DeviceChoice::Cuda(index) => write!(f, "cuda:{index}"),
        }
    }
}

impl TryFrom<String> for DeviceChoice {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<DeviceChoice> for String {
    fn from(device: DeviceChoice) -> String {
        device.to_string()
    }
}
