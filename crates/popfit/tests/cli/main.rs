//! The command line, as its users and their scripts see it.

#[cfg(unix)]
mod changed_files;
mod checkpoints;
mod desk;
mod emit;
mod faults;
mod files;
mod generate;
mod ipu;
mod models;
mod names;
mod options;
mod pack;
mod page;
mod ranges;
#[cfg(target_os = "linux")]
mod ranks;
mod saved;
mod schedule;
mod shell;
mod tflite;
mod train;
#[cfg(unix)]
mod writing;
