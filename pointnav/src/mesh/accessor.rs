//! glTF's typed views of its binary data.

use anyhow::{Context, Result, bail, ensure};
use bytemuck::pod_read_unaligned as read;
use serde::Deserialize;
use serde::de::IgnoredAny;

const INT8: u32 = 5120;
const UINT8: u32 = 5121;
const INT16: u32 = 5122;
const UINT16: u32 = 5123;
pub const UINT32: u32 = 5125;
pub const FLOAT: u32 = 5126;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Accessor {
    buffer_view: Option<usize>,
    byte_offset: usize,
    component_type: u32,
    normalized: bool,
    pub count: usize,
    r#type: String,
    sparse: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct View {
    buffer: usize,
    byte_offset: usize,
    byte_length: usize,
    byte_stride: Option<usize>,
}

/// An accessor that is known to lie within its data.
pub struct Numbers<'a> {
    pub count: usize,
    data: &'a [u8],
    stride: usize,
    /// Of one component, in bytes.
    size: usize,
    decode: Decode,
    /// The integer that stands for 1, if they are normalised.
    unit: Option<f64>,
}

type Decode = fn(&[u8]) -> f64;

impl Accessor {
    /// `kind` is `SCALAR` or `VEC3`.
    pub fn open<'a>(&self, kind: &str, views: &[View], data: &'a [u8]) -> Result<Numbers<'a>> {
        ensure!(self.sparse.is_none(), "it is sparse, which is not supported");
        ensure!(self.r#type == kind, "it is a {:?}, and not a {kind}", self.r#type);
        let (size, unit, decode): (usize, f64, Decode) = match self.component_type {
            INT8 => (1, 127.0, |bytes| read::<i8>(bytes).into()),
            UINT8 => (1, 255.0, |bytes| read::<u8>(bytes).into()),
            INT16 => (2, 32_767.0, |bytes| read::<i16>(bytes).into()),
            UINT16 => (2, 65_535.0, |bytes| read::<u16>(bytes).into()),
            UINT32 => (4, 1.0, |bytes| read::<u32>(bytes).into()),
            FLOAT => (4, 1.0, |bytes| read::<f32>(bytes).into()),
            other => bail!("it has the unknown component type {other}"),
        };
        let view = self.buffer_view.and_then(|id| views.get(id)).context("it has no data")?;
        ensure!(view.buffer == 0, "its data is in another file, which is not supported");
        let element = size * if kind == "VEC3" { 3 } else { 1 };
        let stride = view.byte_stride.unwrap_or(element).max(element);
        let within = || {
            let viewed = data.get(view.byte_offset..)?.get(..view.byte_length)?;
            let span = self.count.checked_mul(stride)?.saturating_sub(stride - element);
            viewed.get(self.byte_offset..)?.get(..span)
        };
        let data = within().context("it runs past the end of its data")?;
        let unit = self.normalized.then_some(unit);
        Ok(Numbers { count: self.count, data, stride, size, decode, unit })
    }
}

impl Numbers<'_> {
    pub fn number(&self, element: usize, component: usize) -> f64 {
        let start = element * self.stride + component * self.size;
        let number = (self.decode)(&self.data[start..start + self.size]);
        self.unit.map_or(number, |unit| (number / unit).max(-1.0))
    }
}
