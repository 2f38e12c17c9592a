//! The packer, on chosen problems and against exhaustive search on tiny random ones.

mod oracle;
mod random;
