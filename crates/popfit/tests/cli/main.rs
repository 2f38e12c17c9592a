//! The command line, as its users and their scripts see it.

mod desk;
mod faults;
mod files;
mod ipu;
mod models;
mod pack;
mod page;
mod schedule;
mod shell;
mod train;
