//! A planned kernel, and the one way to run it.

use std::marker::PhantomData;

use crate::error::{Error, Result, require_bytes, require_strides};
use crate::matrix::Matrix;
use crate::nest::{Address, Cursor, SLOTS};
use crate::simd::{Simd, with_simd};
use crate::supply::WEIGHTS;
use crate::{Level, Machine, Pool, View, WeightFormat};

/// Bytes that a kernel reads or writes. Unlike slices, handles may overlap. No alignment is needed,
/// though 64 bytes is fastest.
#[derive(Clone, Copy, Debug)]
pub struct Handle<'a> {
    start: *mut u8,
    len: usize,
    borrow: PhantomData<&'a [u8]>,
}

impl<'a> Handle<'a> {
    /// A handle that may only be an input.
    pub fn new<T>(elements: &'a [T]) -> Self {
        Self::from_raw(elements.as_ptr().cast_mut().cast(), size_of_val(elements))
    }

    /// A handle for any use. Copy it to run in place.
    pub fn new_mut<T>(elements: &'a mut [T]) -> Self {
        Self::from_raw(elements.as_mut_ptr().cast(), size_of_val(elements))
    }

    /// A handle to `len` bytes, for which the caller of [`Kernel::run`] answers.
    pub fn from_raw(start: *mut u8, len: usize) -> Self {
        Self { start, len, borrow: PhantomData }
    }
}

/// The work of a kernel, cut into tasks that write different elements.
pub(crate) trait Tasks: Send + Sync + 'static {
    /// Whether the tasks leave partial results for `conclude`. Then each has scratch of its own.
    const CONCLUDES: bool = false;

    fn count(&self) -> usize;

    /// The floats of scratch that one thread needs.
    fn scratch(&self) -> usize {
        0
    }

    /// # Safety
    /// `origin` is the first element of each operand that the tasks were planned for, under the contract
    /// of [`Kernel::run`], and no other thread uses `scratch`.
    unsafe fn run<V: Simd>(&self, task: usize, origin: &Cursor, scratch: *mut f32);

    /// Merges the tasks' partial results, which are the rows of `scratch`, once all are done.
    ///
    /// # Safety
    /// As for `run`.
    unsafe fn conclude<V: Simd>(&self, _origin: &Cursor, _scratch: Matrix) {}
}

/// Runs a task, or with none the conclusion.
type Body = dyn Fn(Option<usize>, &Cursor, Matrix) + Send + Sync;

/// Where an operand starts and ends in its buffer, in bytes.
#[derive(Clone, Copy)]
struct Extent {
    origin: usize,
    end: usize,
}

/// What every kernel declares besides its tasks.
pub(crate) struct Outline {
    name: &'static str,
    /// By slot.
    extents: Vec<Extent>,
    flops: u64,
    weights: Option<WeightFormat>,
    /// The form that each run first gives input 1, at the start of the scratch.
    repacked: Option<WeightFormat>,
}

impl Outline {
    pub(crate) fn new<'a>(output: &'a View, inputs: impl IntoIterator<Item = &'a View>) -> Result<Self> {
        let extent = |view: &View| {
            Ok(Extent { end: view.buffer_bytes()?, origin: view.offset.wrapping_mul(view.element_bytes) })
        };
        let extents: Vec<_> = std::iter::once(output).chain(inputs).map(extent).collect::<Result<_>>()?;
        if extents.len() > SLOTS {
            return Err(Error::ProgramTooLarge { what: "inputs", limit: crate::Program::MAX_INPUTS });
        }
        let repeats = output.dims.iter().zip(&output.strides).any(|(&dim, &stride)| dim > 1 && stride == 0);
        require_strides(!repeats || output.len() == 0, "an output cannot be broadcast")?;
        Ok(Self { name: "", extents, flops: 0, weights: None, repacked: None })
    }

    /// Names the method, and counts its operations as a product of factors.
    pub(crate) fn doing(self, name: &'static str, flops: &[usize]) -> Self {
        Self { name, flops: flops.iter().fold(1, |product, &n| product.saturating_mul(n as u64)), ..self }
    }

    /// Input 1 is given in this format rather than as its view says.
    pub(crate) fn packing(mut self, format: WeightFormat) -> Self {
        self.extents[2] = Extent { origin: 0, end: format.bytes() };
        Self { weights: Some(format), ..self }
    }

    /// The tasks get input 1 in this format, which each run makes anew.
    pub(crate) fn repacking(self, format: WeightFormat) -> Self {
        Self { repacked: Some(format), ..self }
    }

    fn repacked_bytes(&self) -> usize {
        self.repacked.as_ref().map_or(0, |format| format.bytes().next_multiple_of(64))
    }

    pub(crate) fn finish<T: Tasks>(self, machine: &Machine, threads: usize, tasks: T) -> Kernel {
        let count = if self.extents[0].end == 0 { 0 } else { tasks.count() };
        let thread_scratch = (tasks.scratch() * size_of::<f32>()).next_multiple_of(64);
        let body: Box<Body> = with_simd!(machine.level, V => Box::new(move |task, origin, scratch| {
            // SAFETY: a `Machine` has only levels that this processor runs, and the one caller is
            // `Kernel::run`, which has checked the buffers.
            unsafe {
                match task {
                    Some(task) => tasks.run::<V>(task, origin, scratch.start),
                    None => tasks.conclude::<V>(origin, scratch),
                }
            }
        }));
        Kernel {
            outline: self,
            level: machine.level,
            threads: threads.min(count),
            count,
            concludes: T::CONCLUDES && count > 0,
            thread_scratch,
            body,
        }
    }
}

/// An operation planned for fixed views on a fixed [`Machine`]. Each spec's `build` makes one.
pub struct Kernel {
    outline: Outline,
    level: Level,
    threads: usize,
    count: usize,
    concludes: bool,
    thread_scratch: usize,
    body: Box<Body>,
}

impl Kernel {
    /// The method that was chosen, for profiles.
    pub fn name(&self) -> &'static str {
        self.outline.name
    }

    /// The scratch that a run needs, for all threads together. Its content does not matter.
    pub fn scratch_bytes(&self) -> usize {
        self.outline.repacked_bytes()
            + self.thread_scratch * if self.concludes { self.count } else { self.threads }
    }

    /// The floating-point operations that the textbook method takes.
    pub fn flops(&self) -> u64 {
        self.outline.flops
    }

    /// If there is a format, input 1 must be the weights as [`WeightFormat::pack`] writes them.
    pub fn weight_format(&self) -> Option<&WeightFormat> {
        self.outline.weights.as_ref()
    }

    /// Runs the kernel on inputs in the order that its spec documents. It allocates nothing, writes only
    /// the output's elements and the scratch, and gives the same bits on a pool of any size.
    ///
    /// # Errors
    /// If an input is missing or a handle is too short. Nothing is written then.
    ///
    /// # Safety
    /// - Every handle is valid for reads, and `output` and `scratch` for writes.
    /// - Nothing else writes the inputs' elements, or touches the output's or the scratch, during the run.
    /// - The output's elements are distinct, and the scratch overlaps no operand's elements.
    /// - An input shares no element with the output, unless the spec allows it to be the output: then
    ///   both are the same elements in the same order. Operands may interleave freely.
    pub unsafe fn run(
        &self,
        pool: &Pool,
        inputs: &[Handle<'_>],
        output: Handle<'_>,
        scratch: Handle<'_>,
    ) -> Result<()> {
        let extents = &self.outline.extents;
        if inputs.len() + 1 != extents.len() {
            return Err(Error::InputCount { expected: extents.len() - 1, given: inputs.len() });
        }
        require_bytes("the scratch", scratch.len, self.scratch_bytes())?;
        let mut origin = Cursor([std::ptr::null_mut(); SLOTS]);
        for (slot, (handle, extent)) in std::iter::once(&output).chain(inputs).zip(extents).enumerate() {
            require_bytes(if slot == 0 { "the output" } else { "an input" }, handle.len, extent.end)?;
            origin.0[slot] = handle.start.at(extent.origin);
        }
        if let Some(format) = self.outline.repacked.as_ref().filter(|_| self.count > 0) {
            format.pack_in_a_run(pool, self.threads, &origin, scratch.start.cast());
            origin.0[WEIGHTS] = scratch.start;
        }
        let start = SharedAddress(scratch.start.at(self.outline.repacked_bytes()).cast());
        let scratch = || Matrix::dense(start.get(), self.thread_scratch / size_of::<f32>());
        pool.run_on(self.threads, self.count, &|task, worker| {
            (self.body)(Some(task), &origin, scratch().from(if self.concludes { task } else { worker }, 0));
        });
        if self.concludes {
            (self.body)(None, &origin, scratch());
        }
        Ok(())
    }
}

impl std::fmt::Debug for Kernel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct(self.name())
            .field("level", &self.level)
            .field("threads", &self.threads)
            .field("tasks", &self.count)
            .field("scratch_bytes", &self.scratch_bytes())
            .finish()
    }
}

/// An address that the tasks of a job share.
pub(crate) struct SharedAddress<T>(pub(crate) *mut T);

// SAFETY: it is only an address; whoever follows it answers for that.
unsafe impl<T> Sync for SharedAddress<T> {}

impl<T> SharedAddress<T> {
    pub(crate) fn get(&self) -> *mut T {
        self.0
    }
}
