//! What firmware needs to run a program. With `--no-default-features` this brings its own panic handler, so it
//! compiles only as long as nothing under the runtime links `std`.

#![no_std]

extern crate alloc;

use alloc::vec::Vec;

use runtime::{Bytes, Error, Executable, Program, Runner, ThreadPool};

/// Runs a program of one input on weights that lie in flash, and gives its first output.
pub fn run<'a>(
    program: Program,
    weights: &[&'static [u8]],
    (shape, input): (&[usize], &[u8]),
    arena: &'a mut [u8],
) -> Result<&'a [u8], Error> {
    let weights = weights.iter().map(|segment| Bytes::from_static(segment)).collect();
    let (executable, pool) = (Executable::new(program.check()?, weights, Vec::new())?, ThreadPool::new(1));
    let mut runner = Runner::new(&executable);
    runner.write_input(0, shape, input, arena, &pool)?;
    runner.run(arena, &pool)?;
    runner.output(0, arena)
}

#[cfg(not(feature = "std"))]
#[panic_handler]
fn halt(_: &core::panic::PanicInfo<'_>) -> ! {
    loop {
        core::hint::spin_loop();
    }
}
