//! The op set: one family in each file, with its shape rule, aliasing and evaluation together.

mod attention;
mod call;
mod concat;
mod conv;
mod dynamic;
mod function;
mod fused;
mod gather;
mod lanes;
mod matmul;
mod norm;
mod pad;
mod pool;
mod reduce;
mod scatter;
mod softmax;
mod view;
mod window;

pub use attention::{Attention, Mask};
pub use call::Call;
pub use concat::Concat;
pub use conv::Conv;
pub use dynamic::{Dynamic, DynamicKind};
pub use function::Function;
pub use fused::Fused;
pub use gather::Gather;
pub use matmul::MatMul;
pub use norm::Norm;
pub use pad::Pad;
pub use pool::{Pool, PoolKind};
pub use reduce::{Reduce, ReduceKind};
pub use scatter::Scatter;
pub use softmax::Softmax;
pub use view::View;
pub use window::Window;
