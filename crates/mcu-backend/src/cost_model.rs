//! Estimates for a Cortex-M4, fitted to `benches/firmware.py`.

/// The instructions of a kernel for each of its terms, such as a product or an element read, and for each element that it writes.
#[derive(Clone, Copy)]
pub(crate) struct Cost(f64, f64);

pub(crate) const PRODUCT_IN_PAIRS: Cost = Cost(1.45, 32.0);
pub(crate) const PRODUCT: Cost = Cost(1.8, 32.0);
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

/// The kernels do not recurse, and none has much on its stack.
pub(crate) const STACK_BYTES: usize = 768;

/// The code for one type of kernel with all that it calls, from above.
pub(crate) fn code_bytes(type_name: &str) -> usize {
    [("::transcendental::", 4000), ("::product::", 4000), ("::depthwise::", 2000)]
        .iter()
        .find(|(module, _)| type_name.contains(module))
        .map_or(1800, |own| own.1)
}

/// The numbers of one kernel and the code that calls it.
pub(crate) const KERNEL_BYTES: usize = 200;
