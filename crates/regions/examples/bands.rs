//! Cuts a stack of convolutions into bands of rows, and finds what each band needs of the input.
//!
//! Run it with `cargo run -p popfit-regions --example bands`.

use regions::{Error, Reads, Region, RegionMap};

/// What a 3x3 convolution with padding one reads of its channels-first input.
fn convolution(
    [channels, height, width]: [usize; 3],
    filters: usize,
    stride: usize,
) -> Result<RegionMap, Error> {
    let window = |axis| Reads::Window { axis, stride, dilation: 1, size: 3, padding: 1 };
    let output = [filters, height.div_ceil(stride), width.div_ceil(stride)];
    RegionMap::reads([channels, height, width], output, [Reads::All, window(1), window(2)])
}

fn main() -> Result<(), Error> {
    // Ops in series compose, and the two sides of a residual connection are a union.
    let stem = convolution([3, 224, 224], 32, 2)?;
    let branch = convolution([32, 112, 112], 32, 1)?;
    let block = branch.then(&branch)?.union(&RegionMap::identity([32, 112, 112]))?;
    let stack = stem.then(&block)?;

    let mut already_read = Region::empty(stack.source());
    for band in Region::full(stack.target()).cut(1, &[28, 56, 84])? {
        let needed = stack.backward(&band)?;
        println!("{band} reads {needed}");
        println!("  shared with earlier bands: {}", needed.intersection(&already_read)?);
        already_read = already_read.union(&needed)?;
    }
    assert!(already_read.is_full());
    Ok(())
}
