//! The command line, as its users and their scripts see it.

mod desk;
mod models;
mod pack;
mod page;
mod schedule;
