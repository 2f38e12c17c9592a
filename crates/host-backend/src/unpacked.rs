//! A program whose weights are still as the model has them.

use std::io::Write;
use std::sync::Arc;

use kernels::ThreadPool;
use ops::{Evaluator, Operands};
use runtime::file::{Entry, FileWriter};
use runtime::{Bytes, CheckedProgram, CustomKernel, Executable, Program};

use crate::Error;
use crate::weights::{self, SegmentSource, WeightCache, WeightWriter};

/// A checked program, with what each of its weight segments is made from. It holds no graph.
#[derive(Debug)]
pub struct Unpacked {
    pub(crate) program: CheckedProgram,
    pub(crate) custom_ops: Vec<Arc<Evaluator>>,
    pub(crate) sources: Vec<SegmentSource>,
}

impl Unpacked {
    /// The bytes of each of the program's weight segments. This works for any instruction set, on any processor.
    ///
    /// Segments that the cache holds for another plan are shared, and new ones are added to it.
    pub fn pack_weights(&self, cache: &WeightCache, pool: &ThreadPool) -> Result<Vec<Bytes>, Error> {
        // What planning freed would otherwise stay resident beside the weights.
        mapping::trim_heap();
        weights::load(&self.sources, cache, pool)
    }

    /// [Packs the weights](Self::pack_weights), and keeps only what running needs.
    ///
    /// # Errors
    /// If this processor lacks the instruction set that was planned for, or memory runs out.
    pub fn into_executable(self, cache: &WeightCache, pool: &ThreadPool) -> Result<Executable, Error> {
        self.program.machine.level().require()?;
        let weights = self.pack_weights(cache, pool)?;
        let custom_kernels = self.custom_kernels();
        Ok(Executable::new(self.program, weights, custom_kernels)?)
    }

    /// The program.
    pub fn program(&self) -> &Program {
        &self.program
    }

    /// A kernel for each of the program's custom ops.
    pub fn custom_kernels(&self) -> Vec<Box<dyn CustomKernel>> {
        self.custom_ops.iter().map(|evaluator| Box::new(CustomOp(Arc::clone(evaluator))) as _).collect()
    }

    /// Adds the program to a file, with the weights that it does not have yet. Only one is in memory at a time.
    pub fn save(
        &self,
        entry: Entry,
        file: &mut FileWriter<&mut dyn Write>,
        weights: &mut WeightWriter,
        pool: &ThreadPool,
    ) -> Result<(), Error> {
        let offsets = weights.write(&self.sources, file, pool)?;
        file.add_entry(entry, &self.program, offsets).map_err(Error::Write)
    }
}

struct CustomOp(Arc<Evaluator>);

impl CustomKernel for CustomOp {
    fn run<'a>(
        &self,
        inputs: &[&'a [u8]],
        outputs: &mut [&'a mut [u8]],
        scratch: &mut [u8],
    ) -> Result<(), String> {
        self.0.run(Operands::new(inputs, outputs, scratch)).map_err(|error| error.to_string())
    }
}
