//! Estimates for a Cortex-M4, fitted to `benches/firmware.py`.

/// The instructions of a kernel for each of its terms, such as a product or an element read, and for each element that it writes.
#[derive(Clone, Copy)]
pub(crate) struct Cost(f64, f64);

pub(crate) const PRODUCT_IN_PAIRS: Cost = Cost(1.45, 32.0);
pub(crate) const PRODUCT: Cost = Cost(1.8, 32.0);
/// For each tap, and for each patch that a product copies.
pub(crate) const PATCH: Cost = Cost(10.0, 40.0);
pub(crate) const DEPTHWISE: Cost = Cost(4.6, 31.0);
pub(crate) const FLOAT_PRODUCT: Cost = Cost(6.0, 40.0);
pub(crate) const COPY: Cost = Cost(0.0, 4.0);
/// Of the kernels that find each element's type as they run.
pub(crate) const GENERAL: Cost = Cost(30.0, 15.0);

impl Cost {
    pub(crate) fn instructions(self, terms_each: usize, elements: usize) -> u64 {
        const CALL: f64 = 100.0;
        (CALL + elements as f64 * (self.0 * terms_each as f64 + self.1)) as u64
    }
}

/// From above, the stack of a run with one type of kernel, and the code for that with all that it calls. No kernel recurses.
pub(crate) fn stack_and_code_bytes(type_name: &str) -> [usize; 2] {
    // To reduce a large angle takes tables, and room for many digits.
    let known = [
        ("::transcendental::Sin", [1152, 8000]),
        ("::transcendental::Cos", [1152, 8000]),
        ("::transcendental::", [768, 4000]),
        ("::product::", [768, 4000]),
        ("::WiderForm", [960, 2000]),
        ("::float_conv::", [768, 2600]),
        ("::depthwise::", [768, 2000]),
    ];
    known.iter().find(|(part, _)| type_name.contains(part)).map_or([768, 1800], |own| own.1)
}

/// The numbers of one kernel and the code that calls it.
pub(crate) const KERNEL_BYTES: usize = 200;
