//! Small models that cover the op set.

use crate::parse::parse;
use crate::{Declaration, Graph, Model};

/// The project's own small models, which between them use every core op. Each has fixed shapes, and runs on
/// [`seeded`](crate::seeded) inputs. Where one lists no outputs, they are all the results that no node reads.
pub fn samples() -> Vec<Model> {
    let files = [
        include_str!("../samples/control.txt"),
        include_str!("../samples/elementwise.txt"),
        include_str!("../samples/indexing.txt"),
        include_str!("../samples/layers.txt"),
        include_str!("../samples/quantised.txt"),
        include_str!("../samples/sequences.txt"),
    ];
    let mut models: Vec<_> = files.into_iter().flat_map(|file| file.split("\n\n")).map(parse).collect();
    for Graph { outputs, nodes, .. } in models.iter_mut().map(|model| &mut model.graph) {
        if outputs.is_empty() {
            let is_unread = |name: &&String| nodes.iter().all(|node| !node.inputs.contains(name));
            let unread = nodes.iter().flat_map(|node| &node.outputs).filter(is_unread);
            outputs.extend(unread.map(|name| Declaration { name: name.clone(), ty: None }));
        }
    }
    models
}
