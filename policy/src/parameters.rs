//! All of a network's numbers in one flat buffer, and all their gradients in another.
//!
//! An optimiser step is then a few operations however many layers there are, and a weight push is
//! one copy. Layers hold [`Slot`]s, and look their tensors up when they run.

use std::cell::{RefCell, RefMut};
use std::collections::BTreeMap;
use std::ops::Index;

use bytes::Bytes;
use itertools::Itertools;
use tch::{Device, Kind, Tensor};
use troupe_common::space::{Array, DType};

use crate::Rng;
use crate::host::{self, Unfit};
use crate::init::Init;

#[derive(Clone, Copy, Debug)]
pub struct Slot(usize);

/// One named tensor's place in the flat buffer.
#[derive(Clone, Debug)]
pub struct Entry {
    pub name: String,
    pub shape: Vec<i64>,
    pub is_trained: bool,
    offset: i64,
    init: Init,
}

impl Entry {
    /// This entry's part of `flat`: the values, the gradients, or any buffer laid out like them.
    pub fn view(&self, flat: &Tensor) -> Tensor {
        flat.narrow(0, self.offset, self.size()).view(&self.shape[..])
    }

    pub fn size(&self) -> i64 {
        self.shape.iter().product()
    }
}

/// Collects entries while layers are built, since the buffer's size is only known afterwards.
#[derive(Default)]
pub struct Layout {
    entries: Vec<Entry>,
}

impl Layout {
    pub(crate) fn parameter(&mut self, name: String, shape: &[usize], init: Init) -> Slot {
        self.add(name, shape, init, true)
    }

    /// Travels with the weights, but is set directly rather than by gradients.
    pub(crate) fn statistic(&mut self, name: String, shape: &[usize], value: f64) -> Slot {
        self.add(name, shape, Init::Constant(value), false)
    }

    fn add(&mut self, name: String, shape: &[usize], init: Init, is_trained: bool) -> Slot {
        let shape = host::sizes(shape);
        self.entries.push(Entry { name, shape, is_trained, offset: 0, init });
        Slot(self.entries.len() - 1)
    }

    /// How many numbers the buffer will hold.
    pub(crate) fn size(&self) -> i64 {
        self.entries.iter().map(Entry::size).sum()
    }

    /// All zeros: trained entries, and then the statistics.
    pub fn allocate(mut self, device: Device) -> Parameters {
        let (mut trained, statistics): (Vec<_>, Vec<_>) =
            self.entries.iter_mut().partition(|entry| entry.is_trained);
        // cuDNN uses recurrent weights in place only from the start of a buffer.
        trained.sort_by_key(|entry| !entry.name.starts_with("rnn."));
        let trained_len = trained.iter().map(|entry| entry.size()).sum();
        let mut end = 0;
        for entry in trained.into_iter().chain(statistics) {
            entry.offset = end;
            end += entry.size();
        }
        let flat = Tensor::zeros([end], (Kind::Float, device));
        Parameters {
            tensors: self.entries.iter().map(|entry| entry.view(&flat).detach()).collect(),
            entries: self.entries,
            flat,
            trained_len,
            is_traced: false,
        }
    }
}

pub struct Parameters {
    entries: Vec<Entry>,
    /// Views of `flat`, one for each entry.
    tensors: Vec<Tensor>,
    flat: Tensor,
    trained_len: i64,
    /// Whether layers must keep to libtorch's operations, as a trace sees no others.
    pub(crate) is_traced: bool,
}

impl Parameters {
    pub fn initialize(&self, rng: &mut Rng) {
        for entry in self.entries.iter().sorted_by_key(|entry| entry.offset) {
            entry.view(&self.flat).copy_(&entry.init.sample(&entry.shape, rng));
        }
    }

    /// Makes `tensor`, which a module holds, this slot's view of the buffer.
    pub(crate) fn adopt(&mut self, slot: Slot, mut tensor: Tensor) {
        tensor.set_data(&self.tensors[slot.0]);
        self.tensors[slot.0] = tensor;
    }

    /// Names the parts of a copy of the flat buffer.
    pub fn arrays(&self, flat: &Bytes) -> BTreeMap<String, Array> {
        let byte = |index: i64| index as usize * size_of::<f32>();
        let array = |entry: &Entry| Array {
            dtype: DType::Float32,
            shape: entry.shape.iter().map(|&size| size as usize).collect(),
            data: flat.slice(byte(entry.offset)..byte(entry.offset + entry.size())),
        };
        self.entries.iter().map(|entry| (entry.name.clone(), array(entry))).collect()
    }

    /// The inverse of [`Self::arrays`].
    pub fn load(&self, arrays: &BTreeMap<String, Array>) -> Result<(), Unfit> {
        let mut entries = self.entries.iter();
        entries.try_for_each(|entry| host::fill(&mut entry.view(&self.flat), arrays, &entry.name))
    }

    /// Turns on gradients, and returns the flat buffer in which backward passes add them up.
    pub fn track_gradients(&self) -> Tensor {
        let gradients = self.trained().zeros_like();
        let tensors = self.entries.iter().zip(&self.tensors);
        for (entry, tensor) in tensors.filter(|(entry, _)| entry.is_trained) {
            // tch cannot assign `.grad`, so have autograd make one and point that at the buffer.
            tensor.set_requires_grad(true).sum(Kind::Float).backward();
            tensor.grad().set_data(&entry.view(&gradients));
        }
        gradients
    }

    pub fn device(&self) -> Device {
        self.flat.device()
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// The whole buffer. Writing to the result changes the network.
    pub fn flat(&self) -> Tensor {
        self.flat.shallow_clone()
    }

    /// The part of the buffer that gradients change.
    pub fn trained(&self) -> Tensor {
        self.flat.narrow(0, 0, self.trained_len)
    }

    /// Whether layers may use the CPU's kernels.
    pub(crate) fn has_kernels(&self) -> bool {
        !self.is_traced && self.device() == Device::Cpu
    }

    /// Changes whenever any view of the buffer is written to, so that caches cannot go stale.
    pub(crate) fn revision(&self) -> i64 {
        self.flat.internal_version()
    }
}

impl Index<Slot> for Parameters {
    type Output = Tensor;

    fn index(&self, slot: Slot) -> &Tensor {
        &self.tensors[slot.0]
    }
}

/// What a layer derives from its weights, kept until they change.
pub(crate) struct Derived<T>(RefCell<Option<(i64, T)>>);

impl<T> Default for Derived<T> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

impl<T> Derived<T> {
    pub fn get(&self, parameters: &Parameters, derive: impl FnOnce() -> T) -> RefMut<'_, T> {
        RefMut::map(self.0.borrow_mut(), |kept| {
            kept.take_if(|(revision, _)| *revision != parameters.revision());
            &mut kept.get_or_insert_with(|| (parameters.revision(), derive())).1
        })
    }
}
