//! Why an op could not be prepared or run.

use alloc::string::String;
use core::fmt;

/// Why an op could not be prepared or run.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Types or attributes break the op's rules, or a value met at run time does.
    #[error("{0}")]
    Invalid(String),
    /// The op lacks this feature.
    #[error("{0} is not supported")]
    Unsupported(String),
    /// The op cannot take this where its length varies.
    #[error("{0} cannot vary from run to run")]
    Ranged(String),
    /// A length that depends on data is over the limit that the user set.
    #[error("{name:?} would be {len} long, which is over the maximum length of {limit}")]
    TooLong {
        /// The tensor that has the length.
        name: String,
        /// The length.
        len: i64,
        /// The limit.
        limit: i64,
    },
}

impl Error {
    /// Kept out of line, so that a check adds little code to its caller.
    #[cold]
    #[inline(never)]
    pub(crate) fn invalid(message: fmt::Arguments<'_>) -> Self {
        Self::Invalid(alloc::fmt::format(message))
    }
}

/// An [`Error::Invalid`] with a formatted message.
macro_rules! invalid {
    ($($message:tt)*) => { $crate::Error::invalid(format_args!($($message)*)) };
}

/// Returns an [`Error::Invalid`] unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)*) => {
        match $condition {
            true => {}
            false => return Err($crate::error::invalid!($($message)*)),
        }
    };
}

pub(crate) use {invalid, require};
