//! A float that a spec can hold and still be compared and hashed.

use core::fmt;

use serde::{Deserialize, Serialize};

/// An `f32` that is compared by its bits, so that a NaN equals itself and the two zeros differ.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Constant(u32);

impl Constant {
    /// Its value.
    #[inline(always)]
    pub fn get(self) -> f32 {
        f32::from_bits(self.0)
    }
}

impl From<f32> for Constant {
    fn from(value: f32) -> Self {
        Self(value.to_bits())
    }
}

impl fmt::Debug for Constant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.get().fmt(f)
    }
}
