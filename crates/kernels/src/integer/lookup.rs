//! Each byte replaced by its entry in a table.

use serde::{Deserialize, Serialize};

use crate::blocks::Blocks;
use crate::error::{Result, ensure, require_strides};
use crate::kernel::{KernelInfo, Tasks};
use crate::matrix::convert_matrix;
use crate::nest::{Axis, Cursor, OUTPUT};
use crate::simd::Simd;
use crate::view::exact_inputs;
use crate::{Kernel, Machine, View};

const TABLE: usize = 1;
const INDICES: usize = 2;

/// Looks up the bits of each byte of its second input in its first, a contiguous list of 256 bytes. The second has the
/// output's shape and any strides, and may be the output.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Lookup;

impl Lookup {
    pub(crate) fn plan(&self, inputs: &[View], output: &View, machine: &Machine) -> Result<Kernel> {
        let [table, indices] = exact_inputs(inputs)?;
        let info = KernelInfo::new(output, inputs)?.named("lookup", &[output.len()]);
        let are_bytes = [table, indices, output].iter().all(|view| view.element.is_byte());
        ensure!(
            are_bytes && table.dims[..] == [256] && indices.dims == output.dims,
            "a lookup takes 256 bytes, and one for each result"
        );
        require_strides(table.is_unit(0), "a table must be contiguous")?;
        let blocks = Blocks::new(
            Axis::of(&output.dims, [Some(output), None, Some(indices)]),
            machine.level.lanes(),
            machine,
        );
        Ok(info.finish(machine, blocks.threads, Plan(blocks)))
    }
}

struct Plan(Blocks);

impl Tasks for Plan {
    fn count(&self) -> usize {
        self.0.tasks.parts
    }

    unsafe fn run<V: Simd>(&self, task: usize, origin: &Cursor, _scratch: *mut f32) {
        let table = &*origin.0[TABLE].cast::<[u8; 256]>();
        self.0.visit(task, origin, |site, size| {
            convert_matrix(site.matrix::<u8>(INDICES), site.matrix(OUTPUT), size, |byte| {
                table[usize::from(byte)]
            });
        });
    }
}
