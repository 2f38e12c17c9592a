//! Inputs and outputs as bytes, for callers that know their types only at run time, such as another language's.

use std::ops::Range;
use std::sync::Arc;

use ir_core::{DType, Data, TensorType};

use super::{Instance, Memory, Worker, element_count, prepare, wrong_type};
use crate::Error;
use crate::slot::Slot;

impl<'a> Instance<'a> {
    /// As [`set_input_data`](Self::set_input_data), from bytes in row-major order.
    pub fn set_input_bytes(
        &mut self,
        name: &str,
        dtype: DType,
        shape: &[usize],
        bytes: &[u8],
    ) -> Result<(), Error> {
        let is_whole = element_count(shape).checked_mul(dtype.size()) == Some(bytes.len());
        let own = |ty: &TensorType| (ty.dtype == dtype && is_whole).then(|| shape.into());
        self.write(name, bytes, own, || TensorType::new(dtype, shape).to_string())
    }

    /// Gives an input a shape, counts it as set, and says where the caller must now write it: from this byte of the arena on,
    /// with these strides in elements.
    pub fn claim_input(&mut self, name: &str, shape: &[usize]) -> Result<(usize, &[isize]), Error> {
        let input = self.input_number(name)?;
        let slot = &self.model.inputs[input];
        match &mut self.worker {
            Worker::Host(runner) => runner.set_shape(input, shape)?,
            Worker::Ipu(_) | Worker::Mcu if *shape == *slot.ty.shape => {}
            Worker::Ipu(_) | Worker::Mcu => return Err(wrong_type(slot, format!("{shape:?}"))),
        }
        (self.has_input[input], self.has_outputs) = (true, false);
        Ok((slot.bytes.start, &slot.strides))
    }

    /// The bytes of the arena that hold an output in row-major order, unless it is a state with gaps.
    pub fn output_place(&self, name: &str) -> Result<Option<Range<usize>>, Error> {
        let output = self.output_number(name)?;
        let bytes = &self.model.outputs[output].bytes;
        match &self.worker {
            Worker::Host(runner) => Ok(runner
                .output_unless_in_pieces(output, &self.arena)?
                .map(|own| bytes.start..bytes.start + own.len())),
            Worker::Ipu(_) | Worker::Mcu => Ok(Some(bytes.clone())),
        }
    }

    /// Copies an output in row-major order, to bytes of just its size.
    pub fn copy_output(&self, name: &str, to: &mut [u8]) -> Result<(), Error> {
        let output = self.output_number(name)?;
        match (&self.worker, &self.model.outputs[output]) {
            (Worker::Host(runner), _) => runner.copy_output(output, &self.arena, to)?,
            (Worker::Ipu(_) | Worker::Mcu, slot) if slot.bytes.len() == to.len() => {
                to.copy_from_slice(&self.arena[slot.bytes.clone()])
            }
            (Worker::Ipu(_) | Worker::Mcu, slot) => {
                return Err(wrong_type(slot, format!("{} bytes", to.len())));
            }
        }
        Ok(())
    }

    /// Goes on in other memory, with the states and the inputs that are set. The last outputs stay behind, untouched.
    pub fn move_to(&mut self, arena: &'a mut [u8]) -> Result<(), Error> {
        match &self.worker {
            Worker::Host(runner) => runner.executable().check_arena(arena)?,
            Worker::Ipu(_) | Worker::Mcu => drop(prepare(&self.model, arena)?),
        }
        for (slot, _) in self.model.inputs.iter().zip(&self.has_input).filter(|(_, is_set)| **is_set) {
            arena[slot.bytes.clone()].copy_from_slice(&self.arena[slot.bytes.clone()]);
        }
        (self.arena, self.has_outputs) = (Memory::Borrowed(arena), false);
        Ok(())
    }
}

impl Instance<'static> {
    /// Every output with its name. They stay in the arena, so this takes no memory for a copy.
    pub fn into_outputs(mut self) -> Result<Vec<(String, Data)>, Error> {
        let (model, mut copies) = (Arc::clone(&self.model), Vec::new());
        // Closing the gaps of one would spoil another that lies in the same bytes.
        let overlaps = |a: &Slot, b: &Slot| {
            !std::ptr::eq(a, b) && a.bytes.start < b.bytes.end && b.bytes.start < a.bytes.end
        };
        for slot in &model.outputs {
            let is_own = matches!((&self.worker, &self.arena), (Worker::Host(_), Memory::Owned(..)));
            let is_apart = !model.outputs.iter().any(|other| {
                (slot.ty.shape.is_ranged() || other.ty.shape.is_ranged()) && overlaps(slot, other)
            });
            let ty = TensorType::new(slot.ty.dtype, self.output_shape(&slot.name)?);
            copies.push((ty, (!is_own || !is_apart).then(|| self.output_data(&slot.name)).transpose()?));
        }
        let mut places = vec![0..0; copies.len()];
        if let Worker::Host(runner) = &self.worker {
            for (output, _) in copies.iter().enumerate().filter(|(_, (_, copy))| copy.is_none()) {
                places[output] = runner.pack_output(output, &mut self.arena)?;
            }
        }
        let arena = bytes::Bytes::from_owner(self.arena);
        let output = |((slot, (ty, copy)), place): ((&Slot, (_, Option<Data>)), _)| {
            Ok((slot.name.clone(), copy.map_or_else(|| Data::from_bytes(ty, arena.slice(place)), Ok)?))
        };
        model.outputs.iter().zip(copies).zip(places).map(output).collect()
    }
}
