//! The inputs of one batch, where they lie in the arena.

use std::ops::Range;

use ir_core::{Data, Element};

use crate::error::find;
use crate::slot::Slot;
use crate::{Error, InputMut, Instance, Loss, TrainError};

/// Where one batch goes: each of the model's inputs, and the [labels](Self::LABELS). All must be set.
#[derive(Debug)]
pub struct Batch<'t> {
    pub(super) instance: &'t mut Instance<'static>,
    pub(super) ports: &'t [Port],
    pub(super) examples: Range<u64>,
}

/// An input of a batch. Any labels are the last.
#[derive(Debug)]
pub(super) struct Port {
    pub(super) name: String,
    pub(super) slot: Slot,
}

impl Port {
    /// The ports for these inputs of a program.
    pub(super) fn all<'s>(slots: impl Iterator<Item = &'s Slot>, loss: Loss) -> Vec<Self> {
        let slots = slots.filter(|slot| slot.name != ops::RANDOM_KEY);
        let mut ports =
            Vec::from_iter(slots.map(|slot| Self { name: slot.name.clone(), slot: slot.clone() }));
        ports
            .last_mut()
            .filter(|_| loss.has_labels())
            .into_iter()
            .for_each(|labels| labels.name = Batch::LABELS.into());
        ports
    }
}

impl<'t> Batch<'t> {
    /// The name of the input that takes the labels. [`Loss`](crate::Loss) gives their type.
    pub const LABELS: &'static str = "labels";

    /// Which examples it takes, counted from the start of training. With several ranks, these are this one's.
    pub fn examples(&self) -> Range<u64> {
        self.examples.clone()
    }

    /// Refuses an input that is not set, and a label that is none of so many classes.
    pub(super) fn check(&self, classes: Option<usize>) -> Result<(), Error> {
        if let Some(port) = self.ports.iter().find(|port| !self.instance.has_input(&port.slot.name)) {
            return Err(Error::InputNotSet(port.name.clone()));
        }
        let Some((classes, port)) = classes.zip(self.ports.last()) else { return Ok(()) };
        let labels = self.instance.arena()[port.slot.bytes.clone()].as_chunks().0.iter();
        let is_bad = |&label: &i64| label != Loss::IGNORED && !(0..classes as i64).contains(&label);
        let bad = labels.copied().map(i64::from_ne_bytes).find(is_bad);
        bad.map_or(Ok(()), |label| Err(TrainError::BadLabel { label, classes }.into()))
    }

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
