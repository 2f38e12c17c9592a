//! Tensors that are weights, or views of them.

use ir_core::{Data, Layout, Source, TensorId};
use ops::{Graph, OpKind, View};

/// The longest chain of views that is followed. What is further from its weight is computed at run time.
const MAX_VIEWS: usize = 16;

/// A constant or a parameter, seen through any views. It takes no room in an arena: a back end reads it
/// where it lies, or packs it once.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Weight<'g> {
    /// The constant or parameter.
    pub root: TensorId,
    /// Its value.
    pub data: &'g Data,
    /// The views, in the order that they apply.
    pub views: Vec<&'g View>,
}

impl<'g> Weight<'g> {
    /// The weight that a tensor is, if it is one. A [`View::Copy`] of a weight is not.
    pub fn of(graph: &'g Graph, tensor: TensorId) -> Option<Self> {
        let (mut root, mut views) = (tensor, Vec::new());
        loop {
            match graph.tensor(root).ok()?.source() {
                Source::Constant(data) | Source::Parameter(data) => {
                    views.reverse();
                    return Some(Self { root, data, views });
                }
                Source::Op(port) if views.len() < MAX_VIEWS => match graph[port.op].op().kind() {
                    OpKind::View(view) if *view != View::Copy => {
                        views.push(view);
                        root = *graph[port.op].inputs().first()?;
                    }
                    _ => return None,
                },
                _ => return None,
            }
        }
    }

    /// Where its elements lie in [`data`](Self::data), unless a reshape on the way needs a copy.
    pub fn layout(&self) -> Option<Layout> {
        layout_of(self.data, &self.views)
    }

    /// Whether a run must check its lengths before it has these elements.
    pub(crate) fn is_conditional(&self) -> bool {
        self.views.iter().any(|view| matches!(view, View::Truncate(..)))
    }

    /// Its elements in row-major order, at its bounds. They are copied only if they do not lie so already.
    pub fn value(&self) -> Result<Data, ops::Error> {
        Self::viewed(self.data, &self.views)
    }

    /// As [`value`](Self::value), without a graph.
    pub fn viewed(data: &Data, views: &[&View]) -> Result<Data, ops::Error> {
        let in_place = layout_of(data, views).filter(Layout::is_dense).and_then(|layout| {
            let ty = ir_core::TensorType::new(data.ty().dtype, layout.shape().at_bounds());
            data.flat_slice(layout.span())?.reinterpreted(ty).ok()
        });
        let copied = || {
            views.iter().try_fold(data.clone(), |data, view| {
                Ok(ops::evaluate_op(&view.at_bounds(), &[data])?.remove(0))
            })
        };
        in_place.map_or_else(copied, Ok)
    }
}

fn layout_of(data: &Data, views: &[&View]) -> Option<Layout> {
    views.iter().try_fold(Layout::dense(&data.ty().shape), |layout, view| view.layout(&layout))
}
