//! Tensor graphs over any op type.
