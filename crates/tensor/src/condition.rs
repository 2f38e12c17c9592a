//! What must be true of sizes for a model to run.

use alloc::format;
use alloc::string::String;
use core::fmt;

use serde::{Deserialize, Serialize};

use crate::{Size, Variable};

/// A relation between two sizes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Condition {
    /// They are equal.
    Equal(Size, Size),
    /// They are not equal.
    Unequal(Size, Size),
    /// The first is no more than the second.
    AtMost(Size, Size),
}

impl Condition {
    /// The two sizes.
    pub fn sides(&self) -> [&Size; 2] {
        let (Self::Equal(left, right) | Self::Unequal(left, right) | Self::AtMost(left, right)) = self;
        [left, right]
    }

    /// Whether it holds, if the bounds show that to be the same in every run.
    pub fn decided(&self) -> Option<bool> {
        let [left, right] = self.sides();
        let room = right.clone() - left.clone();
        match self {
            Self::Equal(..) if room.range().contains(&0) => room.fixed().map(|_| true),
            Self::Equal(..) => Some(false),
            Self::Unequal(..) => Self::Equal(left.clone(), right.clone()).decided().map(|is_equal| !is_equal),
            Self::AtMost(..) if room.low() >= 0 || left.high() <= right.low() => Some(true),
            Self::AtMost(..) => (room.high() < 0).then_some(false),
        }
    }

    /// Says how it fails for these values of its variables, if it does. Only then does it allocate.
    pub fn check(&self, value: &dyn Fn(&Variable) -> i64) -> Result<(), String> {
        let [left, right] = self.sides().map(|side| side.at(value));
        let holds = match self {
            Self::Equal(..) => left == right,
            Self::Unequal(..) => left != right,
            Self::AtMost(..) => left <= right,
        };
        if holds {
            return Ok(());
        }
        let varying = self.sides().into_iter().zip([left, right]).filter(|(side, _)| side.fixed().is_none());
        let found: alloc::vec::Vec<_> = varying.map(|(side, value)| format!("{side} is {value}")).collect();
        Err(format!("it needs {self}, but {}", found.join(" and ")))
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Equal(left, right) => write!(f, "{left} = {right}"),
            Self::Unequal(left, right) => write!(f, "{left} != {right}"),
            Self::AtMost(left, right) => write!(f, "{left} <= {right}"),
        }
    }
}
