//! Names that no two tensors of an IR share.

use ir_core::TensorId;
use ops::Ir;
use rustc_hash::FxHashMap;

/// Each name in use with its tensor, or with none if it is only reserved.
#[derive(Debug)]
pub(super) struct Names {
    taken: FxHashMap<String, Option<TensorId>>,
    /// The last suffix given to each stem, so that many names from one stem take linear time.
    suffixes: FxHashMap<String, usize>,
}

impl Names {
    pub(super) fn of(ir: &Ir) -> Self {
        let mut taken = FxHashMap::default();
        for (id, tensor) in ir.graphs().flat_map(|graph| graph.tensors()) {
            taken.entry(tensor.name().to_owned()).or_insert(Some(id));
        }
        Self { taken, suffixes: FxHashMap::default() }
    }

    pub(super) fn tensor(&self, name: &str) -> Option<TensorId> {
        *self.taken.get(name)?
    }

    pub(super) fn reserve(&mut self, stem: &str) -> String {
        let mut name = stem.to_owned();
        while self.taken.contains_key(&name) {
            let suffix = self.suffixes.entry(stem.to_owned()).or_default();
            *suffix += 1;
            name = format!("{stem}/{suffix}");
        }
        self.taken.insert(name.clone(), None);
        name
    }

    pub(super) fn unbind(&mut self, name: &str) {
        self.taken.remove(name);
    }

    pub(super) fn bind(&mut self, name: &str, tensor: TensorId) {
        self.taken.insert(name.to_owned(), Some(tensor));
    }
}
