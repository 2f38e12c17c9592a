//! The packer, on chosen problems and against exhaustive search on tiny random ones.

mod cases;
mod generate;
mod oracle;
mod random;
