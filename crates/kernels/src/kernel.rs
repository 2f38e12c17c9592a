//! A planned kernel, and the one way to run it.

use core::marker::PhantomData;

use crate::address::{Address, SharedAddress};
use crate::error::{Error, Result, require_bytes, require_strides};
use crate::list::List;
use crate::matrix::Matrix;
use crate::nest::{Cursor, SLOTS, WEIGHTS};
use crate::recycler::{Held, Recycled};
use crate::simd::{Simd, with_simd};
use crate::{Level, Machine, ThreadPool, View, WeightFormat};

/// Bytes that a kernel reads or writes. Unlike slices, they may overlap. No alignment is needed,
/// though 64 bytes is fastest.
#[derive(Clone, Copy, Debug)]
pub struct RawBuffer<'a> {
    start: *mut u8,
    len: usize,
    borrow: PhantomData<&'a [u8]>,
}

impl<'a> RawBuffer<'a> {
    /// A buffer that may only be an input.
    pub fn new<T>(elements: &'a [T]) -> Self {
        Self::from_raw(elements.as_ptr().cast_mut().cast(), size_of_val(elements))
    }

    /// A buffer for any use. Copy it to run in place.
    pub fn new_mut<T>(elements: &'a mut [T]) -> Self {
        Self::from_raw(elements.as_mut_ptr().cast(), size_of_val(elements))
    }

    /// `len` bytes, for which the caller of [`Kernel::run`] answers.
    pub fn from_raw(start: *mut u8, len: usize) -> Self {
        Self { start, len, borrow: PhantomData }
    }
}

/// The work of a kernel, cut into tasks that write different elements.
pub(crate) trait Tasks: Send + Sync + 'static {
    /// Whether the tasks leave partial results for `merge`. Then each has scratch of its own.
    const HAS_PARTIAL_RESULTS: bool = false;

    fn count(&self) -> usize;

    /// The floats of scratch that one thread needs.
    fn scratch(&self) -> usize {
        0
    }

    /// Refuses values that would lead a task out of its operands.
    ///
    /// # Safety
    /// As for `run`.
    unsafe fn check(&self, _origin: &Cursor) -> Result<()> {
        Ok(())
    }

    /// # Safety
    /// `origin` is the first element of each operand that the tasks were planned for, under the contract
    /// of [`Kernel::run`], and no other thread uses `scratch`.
    unsafe fn run<V: Simd>(&self, task: usize, origin: &Cursor, scratch: *mut f32);

    /// Merges the tasks' partial results, which are the rows of `scratch`, once all are done.
    ///
    /// # Safety
    /// As for `run`.
    unsafe fn merge<V: Simd>(&self, _origin: &Cursor, _scratch: Matrix) {}
}

/// What a run asks of a kernel's tasks.
enum Stage {
    Check,
    Task(usize),
    Merge,
}

type Body = dyn Fn(Stage, &Cursor, Matrix) -> Result<()> + Send + Sync;

fn held(body: impl Fn(Stage, &Cursor, Matrix) -> Result<()> + Send + Sync + 'static) -> Held<Body> {
    allocator_api2::unsize_box!(Held::new_in(body, Recycled))
}

/// Where an operand starts and ends in its buffer, in bytes.
#[derive(Clone, Copy)]
struct Extent {
    origin: usize,
    end: usize,
}

/// What every kernel declares besides its tasks.
pub(crate) struct KernelInfo {
    name: &'static str,
    /// By slot.
    extents: List<Extent>,
    flops: u64,
    weights: Option<WeightFormat>,
    /// The form that each run first gives input 1, at the start of the scratch.
    repacked: Option<WeightFormat>,
}

impl KernelInfo {
    pub(crate) fn new<'a>(output: &'a View, inputs: impl IntoIterator<Item = &'a View>) -> Result<Self> {
        let extent = |view: &View| {
            Ok(Extent { end: view.buffer_bytes()?, origin: view.offset.wrapping_mul(view.element.size()) })
        };
        let extents: List<_> = core::iter::once(output).chain(inputs).map(extent).collect::<Result<_>>()?;
        if extents.len() > SLOTS {
            return Err(Error::ExpressionTooLarge { what: "inputs", limit: crate::Expression::MAX_INPUTS });
        }
        let repeats = output.dims.iter().zip(&output.strides).any(|(&dim, &stride)| dim > 1 && stride == 0);
        require_strides(!repeats || output.len() == 0, "an output cannot be broadcast")?;
        Ok(Self { name: "", extents, flops: 0, weights: None, repacked: None })
    }

    /// Names the method, and counts its operations as a product of factors.
    pub(crate) fn named(self, name: &'static str, flops: &[usize]) -> Self {
        Self { name, flops: flops.iter().fold(1, |product, &n| product.saturating_mul(n as u64)), ..self }
    }

    /// Input 1 is given in this format rather than as its view says.
    pub(crate) fn packing(mut self, format: WeightFormat) -> Self {
        self.extents[WEIGHTS] = Extent { origin: 0, end: format.bytes() };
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
        let body: Held<Body> = with_simd!(machine.level, V => held(move |stage, origin, scratch| {
            // SAFETY: the one caller is `Kernel::run`, which has checked the level and the buffers.
            unsafe {
                match stage {
                    Stage::Check => return tasks.check(origin),
                    Stage::Task(task) => tasks.run::<V>(task, origin, scratch.start),
                    Stage::Merge => tasks.merge::<V>(origin, scratch),
                }
            }
            Ok(())
        }));
        Kernel {
            info: self,
            level: machine.level,
            threads: threads.min(count),
            count,
            has_partial_results: T::HAS_PARTIAL_RESULTS && count > 0,
            thread_scratch,
            body,
        }
    }
}

/// An operation planned for fixed views on a fixed [`Machine`]. [`Spec::plan`](crate::Spec::plan) makes one.
pub struct Kernel {
    info: KernelInfo,
    level: Level,
    threads: usize,
    count: usize,
    has_partial_results: bool,
    thread_scratch: usize,
    body: Held<Body>,
}

impl Kernel {
    /// The position of the input that a kernel may want [packed](Self::weight_format).
    pub const PACKED_INPUT: usize = WEIGHTS - 1;

    /// The method that was chosen, for profiles.
    pub fn name(&self) -> &'static str {
        self.info.name
    }

    /// The scratch that a run needs, for all threads together. Its content does not matter.
    pub fn scratch_bytes(&self) -> usize {
        self.info.repacked_bytes()
            + self.thread_scratch * if self.has_partial_results { self.count } else { self.threads }
    }

    /// The floating-point operations that the textbook method takes.
    pub fn flops(&self) -> u64 {
        self.info.flops
    }

    /// If there is a format, input 1 must be the weights as [`WeightFormat::pack`] writes them.
    pub fn weight_format(&self) -> Option<&WeightFormat> {
        self.info.weights.as_ref()
    }

    /// Runs the kernel on inputs in the order that its spec documents. It allocates nothing, writes only
    /// the output's elements and the scratch, and gives the same bits on a pool of any size.
    ///
    /// # Errors
    /// If an input is missing, a buffer is too short, an index is out of range or this processor lacks the level.
    /// Nothing is written then.
    ///
    /// # Safety
    /// - Every buffer is valid for reads, and `output` and `scratch` for writes.
    /// - Nothing else writes the inputs' elements, or touches the output's or the scratch, during the run.
    /// - The output's elements are distinct, and the scratch overlaps no operand's elements.
    /// - An input shares no element with the output, unless the spec [allows](crate::Spec::may_overwrite) it. Then
    ///   both are the same elements in the same order. Operands may interleave freely.
    pub unsafe fn run(
        &self,
        pool: &ThreadPool,
        inputs: &[RawBuffer<'_>],
        output: RawBuffer<'_>,
        scratch: RawBuffer<'_>,
    ) -> Result<()> {
        self.level.require()?;
        let extents = &self.info.extents;
        if inputs.len() + 1 != extents.len() {
            return Err(Error::InputCount { expected: extents.len() - 1, given: inputs.len() });
        }
        require_bytes("the scratch", scratch.len, self.scratch_bytes())?;
        let mut origin = Cursor([core::ptr::null_mut(); SLOTS]);
        for (slot, (buffer, extent)) in core::iter::once(&output).chain(inputs).zip(extents).enumerate() {
            require_bytes(if slot == 0 { "the output" } else { "an input" }, buffer.len, extent.end)?;
            origin.0[slot] = buffer.start.at(extent.origin);
        }
        if let Some(format) = self.info.repacked.as_ref().filter(|_| self.count > 0) {
            format.pack_at_run_time(pool, self.threads, &origin, scratch.start.cast());
            origin.0[WEIGHTS] = scratch.start;
        }
        let start = SharedAddress(scratch.start.at(self.info.repacked_bytes()).cast());
        let scratch = || Matrix::dense(start.get(), self.thread_scratch / size_of::<f32>());
        if self.count > 0 {
            (self.body)(Stage::Check, &origin, scratch())?;
        }
        pool.run_on(self.threads, self.count, &|task, worker| {
            let own = scratch().from(if self.has_partial_results { task } else { worker }, 0);
            _ = (self.body)(Stage::Task(task), &origin, own); // Only the check can fail.
        });
        if self.has_partial_results { (self.body)(Stage::Merge, &origin, scratch()) } else { Ok(()) }
    }
}

impl core::fmt::Debug for Kernel {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_struct(self.name())
            .field("level", &self.level)
            .field("threads", &self.threads)
            .field("tasks", &self.count)
            .field("scratch_bytes", &self.scratch_bytes())
            .finish()
    }
}
