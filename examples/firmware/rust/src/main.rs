//! Reads a handwritten seven on a Cortex-M4.

#![no_std]
#![no_main]

use cortex_m_semihosting::{debug, hprintln};
use panic_halt as _;

const PICTURE: [&[u8; 8]; 8] =
    [b" ###### ", b"     ## ", b"    ##  ", b"  ##### ", b"   ##   ", b"   ##   ", b"  ##    ", b"  ##    "];

#[cortex_m_rt::entry]
fn main() -> ! {
    // This attribute makes it a `&'static mut`.
    static mut ARENA: digits::Arena = digits::Arena::new();

    let outputs = ARENA.run(|inputs| {
        for (pixel, &mark) in inputs.pixels.iter_mut().zip(PICTURE.into_iter().flatten()) {
            *pixel = if mark == b'#' { 16.0 } else { 0.0 };
        }
    });
    if let Ok(outputs) = &outputs {
        hprintln!("the digit is {}", outputs.digit[0]);
    }
    debug::exit(if outputs.is_ok() { debug::EXIT_SUCCESS } else { debug::EXIT_FAILURE });
    loop {}
}
