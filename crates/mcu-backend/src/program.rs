//! A compiled model: calls of kernels at fixed addresses.

use std::ops::Range;
use std::sync::Arc;

use ir_core::{Data, TensorType};
use mcu_kernels::Address;
use mcu_kernels::task::{self, PADDING, Task};

use crate::flash::Flash;
use crate::{Error, cost_model};

/// A kernel with its numbers.
#[derive(Clone, Debug)]
pub(crate) struct Kernel {
    pub(crate) run: Arc<dyn task::Kernel + Send + Sync>,
    /// It names the modules that it needs.
    pub(crate) type_name: &'static str,
    pub(crate) operands: usize,
}

/// An input or an output, which lies in the arena in row-major order.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Port {
    /// Its name.
    pub name: String,
    /// Its type.
    pub ty: TensorType,
    /// Where it lies.
    pub bytes: Range<usize>,
    /// Whether it is carried from run to run.
    pub is_state: bool,
}

/// An op, with those that are fused into it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Layer {
    /// The name of its node.
    pub node: String,
    /// Such as `IntegerConv+Requantise`.
    pub op: String,
    /// The type of its result.
    pub result: TensorType,
    /// About how many arithmetic operations it takes.
    pub flops: u64,
    /// Whether it computes with floats.
    pub has_floats: bool,
}

/// One call of a kernel, which computes a piece of a layer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    /// The number of its layer.
    pub layer: usize,
    /// An estimate of its instructions on a Cortex-M4.
    pub instructions: u64,
    pub(crate) kernel: usize,
    pub(crate) addresses: Vec<Address>,
}

/// A piece of a tensor, usually a row, or a step's scratch.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Buffer {
    /// Where it lies.
    pub bytes: Range<usize>,
    /// When it is live. Point 0 is before the first step, and step `i` runs at point `i + 1`.
    pub live_range: Range<usize>,
    /// The name and the type of the whole tensor. Scratch has none.
    pub tensor: Option<(String, TensorType)>,
}

/// A model for a microcontroller, which has passed the checker. It runs here, or is [emitted](Self::emit) as a crate that gives the same bits.
#[derive(Clone, Debug)]
pub struct Program {
    pub(crate) kernels: Vec<Kernel>,
    pub(crate) steps: Vec<Step>,
    pub(crate) layers: Vec<Layer>,
    pub(crate) buffers: Vec<Buffer>,
    pub(crate) inputs: Vec<Port>,
    pub(crate) outputs: Vec<Port>,
    pub(crate) arena_bytes: usize,
    pub(crate) alignment: usize,
    pub(crate) constants: Flash,
    pub(crate) weights: Flash,
}

impl Program {
    /// All the RAM that it needs beside its stack.
    pub fn arena_bytes(&self) -> usize {
        self.arena_bytes
    }

    /// The flash for its weights, with their biases, multipliers and tables.
    pub fn weight_bytes(&self) -> usize {
        self.constants.bytes().len() + self.weights.bytes().len()
    }

    /// An estimate from above of the rest of its flash on a Cortex-M4: the code, and the list of steps.
    pub fn estimated_code_bytes(&self) -> usize {
        let types = std::collections::BTreeSet::from_iter(self.kernels.iter().map(|kernel| kernel.type_name));
        let words: usize = self.steps.iter().map(|step| 1 + step.addresses.len()).sum();
        types.into_iter().map(|name| cost_model::stack_and_code_bytes(name)[1]).sum::<usize>()
            + self.kernels.len() * cost_model::KERNEL_BYTES
            + words * self.address_bytes()
    }

    /// An estimate from above of its stack there.
    pub fn estimated_stack_bytes(&self) -> usize {
        self.kernels
            .iter()
            .map(|kernel| kernel.type_name)
            .chain([""])
            .map(|name| cost_model::stack_and_code_bytes(name)[0])
            .fold(0, usize::max)
    }

    /// Its inputs.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// Its outputs.
    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// Its layers.
    pub fn layers(&self) -> &[Layer] {
        &self.layers
    }

    /// Its steps, in order.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// The name of a step's kernel, such as `Depthwise`.
    pub fn kernel_name(&self, step: &Step) -> &'static str {
        let path = self.kernels[step.kernel].type_name.split('<').next().unwrap_or_default();
        path.rsplit("::").next().unwrap_or(path)
    }

    /// What lies where in the arena, and when.
    pub fn buffers(&self) -> &[Buffer] {
        &self.buffers
    }

    /// The bytes that are live at each [point](Buffer::live_range).
    pub fn live_bytes(&self) -> Vec<usize> {
        let mut changes = vec![0isize; self.steps.len() + 3];
        for Buffer { bytes, live_range, .. } in &self.buffers {
            changes[live_range.start] += bytes.len() as isize;
            changes[live_range.end] -= bytes.len() as isize;
        }
        changes[..self.steps.len() + 2]
            .iter()
            .scan(0, |live, change| {
                *live += change;
                Some(*live as usize)
            })
            .collect()
    }

    /// The size of a number in the emitted list of steps.
    pub(crate) fn address_bytes(&self) -> usize {
        let addresses =
            self.steps.iter().flat_map(|step| &step.addresses).filter(|&&address| address != PADDING);
        let most = addresses
            .fold(self.arena_bytes.max(self.kernels.len()), |most, &address| most.max(address as usize));
        if most < u16::MAX.into() { 2 } else { 4 }
    }

    /// Refuses an arena that is too small or not aligned.
    pub fn check_arena(&self, arena: &[u8]) -> Result<(), Error> {
        let (needed, alignment) = (self.arena_bytes, self.alignment);
        let suits = arena.len() >= needed && (needed == 0 || arena.as_ptr().addr().is_multiple_of(alignment));
        suits.then_some(()).ok_or_else(|| {
            Error::BadOperand(format!("the arena needs {needed} bytes, from a multiple of {alignment}"))
        })
    }

    /// Runs it on the inputs that are in an arena. `after_step` is given that, with the number of each step.
    #[allow(unsafe_code)]
    pub fn run(&self, arena: &mut [u8], after_step: &mut dyn FnMut(usize, &mut [u8])) -> Result<(), Error> {
        self.check_arena(arena)?;
        let (constants, weights) = (self.constants.bytes().as_ptr(), self.weights.bytes().as_ptr());
        for (number, step) in self.steps.iter().enumerate() {
            let task = Task {
                arena: arena.as_mut_ptr(),
                arena_bytes: self.arena_bytes,
                constants,
                weights,
                addresses: step.addresses.as_ptr(),
            };
            // SAFETY: the kernel was made for these operands, and the checker has placed them in an arena of this size.
            let outcome = unsafe { self.kernels[step.kernel].run.run(&task) };
            outcome.map_err(|_| Error::BadValue(format!("node {:?}", self.layers[step.layer].node)))?;
            after_step(number, arena);
        }
        Ok(())
    }

    /// The outputs for these inputs, states included. Each piece is overwritten once it is dead, so that a wrong read shows.
    pub fn evaluate(&self, inputs: &[Data]) -> Result<Vec<Data>, Error> {
        if !self.inputs.iter().map(|port| &port.ty).eq(inputs.iter().map(Data::ty)) {
            return Err(Error::BadOperand("the values do not have the types of the inputs".into()));
        }
        let (mut words, mut dying) =
            (vec![u64::MAX / 3; self.arena_bytes.div_ceil(8)], vec![Vec::new(); self.steps.len() + 3]);
        self.buffers.iter().for_each(|buffer| dying[buffer.live_range.end].push(buffer.bytes.clone()));
        let arena: &mut [u8] = bytemuck::cast_slice_mut(&mut words);
        self.inputs
            .iter()
            .zip(inputs)
            .for_each(|(port, value)| arena[port.bytes.clone()].copy_from_slice(value.bytes()));
        self.run(arena, &mut |step, arena| {
            dying[step + 2].drain(..).for_each(|bytes| arena[bytes].fill(0x55))
        })?;
        self.outputs
            .iter()
            .map(|port| Ok(Data::from_bytes(port.ty.clone(), arena[port.bytes.clone()].to_vec())?))
            .collect()
    }
}

/// Each kernel, and then each step with its kernel's number and its addresses.
impl std::fmt::Display for Program {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.kernels
            .iter()
            .enumerate()
            .try_for_each(|(number, kernel)| writeln!(f, "k{number} = {:?}", kernel.run))?;
        for step in &self.steps {
            let addresses = step
                .addresses
                .iter()
                .map(|&address| if address == PADDING { "-".into() } else { address.to_string() });
            writeln!(
                f,
                "k{}({})  {:?}",
                step.kernel,
                Vec::from_iter(addresses).join(", "),
                self.layers[step.layer].node
            )?;
        }
        Ok(())
    }
}
