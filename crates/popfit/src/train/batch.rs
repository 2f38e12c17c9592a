//! The inputs of one batch, where they lie in the arena.

use ir_core::{Data, Element};

use crate::error::find;
use crate::slot::Slot;
use crate::{Error, InputMut, Instance};

/// Where one batch goes: each of the model's inputs, and the [labels](Self::LABELS). All must be set.
#[derive(Debug)]
pub struct Batch<'t> {
    pub(super) instance: &'t mut Instance<'static>,
    pub(super) ports: &'t [Port],
}

/// An input of a batch. The labels are the last.
#[derive(Debug)]
pub(super) struct Port {
    pub(super) name: String,
    pub(super) slot: Slot,
}

impl<'t> Batch<'t> {
    /// The name of the input that takes the labels. [`Loss`](crate::Loss) gives their type.
    pub const LABELS: &'static str = "labels";

    /// Copies an input's elements, in row-major order, into the arena.
    pub fn set_input<T: Element>(&mut self, name: &str, values: &[T]) -> Result<(), Error> {
        let port = self.port(name)?;
        self.instance.set_input(&port.slot.name, values)
    }

    /// The same, from the bytes of elements whose type is known only at run time.
    pub fn set_input_bytes(&mut self, name: &str, bytes: &[u8]) -> Result<(), Error> {
        let (port, given) = (self.port(name)?, || format!("{} bytes", bytes.len()));
        self.instance.write(
            &port.slot.name,
            bytes,
            |ty| (ty.byte_len() == bytes.len()).then(|| ty.shape[..].into()),
            given,
        )
    }

    /// The same, from a value of the input's type and shape.
    pub fn set_input_data(&mut self, name: &str, value: &Data) -> Result<(), Error> {
        let port = self.port(name)?;
        self.instance.set_input_data(&port.slot.name, value)
    }

    /// An input where it lies, to fill with no copy. It holds arbitrary bytes at first, so fill all of it.
    pub fn input_mut<T: Element>(&mut self, name: &str) -> Result<InputMut<'_, T>, Error> {
        let port = self.port(name)?;
        self.instance.input_mut(&port.slot.name)
    }

    fn port(&self, name: &str) -> Result<&'t Port, Error> {
        Ok(&self.ports[find("input", name, self.ports.iter().map(|port| &*port.name))?])
    }
}
