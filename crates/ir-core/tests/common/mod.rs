use proptest::test_runner::{Config, RngSeed};

/// The same cases on every run.
pub(crate) fn seeded(cases: u32) -> Config {
    Config { rng_seed: RngSeed::Fixed(7), cases, failure_persistence: None, ..Config::default() }
}
