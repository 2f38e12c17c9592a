//! The checker, on chosen plans and against a byte-by-byte replay of random ones.

mod cases;
mod oracle;
mod random;
