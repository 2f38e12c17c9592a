//! Reports on a program for IPUs. All of its cycles are estimates.

mod figures;
pub(super) mod page;

pub(super) use figures::{figures, profile_json, summary, write_plan, write_profile};
