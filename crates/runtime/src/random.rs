//! What a program's random ops draw from.

/// The name of the input, one `u64`, that a program has if it has random ops. Give it a [`random_key`] for each run.
pub const RANDOM_KEY: &str = "popfit.random_key";

/// The key for the run of this number, counted from zero.
pub fn random_key(seed: u64, run: u64) -> u64 {
    xxhash_rust::xxh3::xxh3_64_with_seed(&run.to_le_bytes(), seed)
}
