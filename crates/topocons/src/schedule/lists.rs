//! Many short lists in one allocation.

use std::ops::Index;

/// A list of numbers for each key from zero up.
#[derive(Clone)]
pub(super) struct Lists {
    starts: Vec<usize>,
    items: Vec<u32>,
}

impl Lists {
    /// Groups `(key, item)` pairs. Each list comes out ascending, without repeats.
    pub(super) fn new(keys: usize, pairs: impl Iterator<Item = (u32, u32)> + Clone) -> Self {
        let mut starts = vec![0; keys + 1];
        pairs.clone().for_each(|(key, _)| starts[key as usize] += 1);
        (0..keys).for_each(|key| starts[key + 1] += starts[key]);
        let mut grouped = vec![0; starts[keys]];
        for (key, item) in pairs {
            starts[key as usize] -= 1;
            grouped[starts[key as usize]] = item;
        }

        let mut items = Vec::with_capacity(grouped.len());
        for key in 0..keys {
            let list = &mut grouped[starts[key]..starts[key + 1]];
            list.sort_unstable();
            starts[key] = items.len();
            items.extend(list.chunk_by(u32::eq).map(|repeats| repeats[0]));
        }
        starts[keys] = items.len();
        Self { starts, items }
    }

    /// The same lists, each in ascending order of `key`.
    pub(super) fn sorted_by_key<K: Ord>(&self, key: impl Fn(u32) -> K) -> Self {
        let mut sorted = self.clone();
        for bounds in self.starts.windows(2) {
            sorted.items[bounds[0]..bounds[1]].sort_by_key(|&item| key(item));
        }
        sorted
    }

    pub(super) fn pairs(&self) -> impl Iterator<Item = (u32, u32)> + Clone {
        (0..self.starts.len() as u32 - 1).flat_map(|key| self[key].iter().map(move |&item| (key, item)))
    }

    pub(super) fn item_count(&self) -> usize {
        self.items.len()
    }
}

impl Index<u32> for Lists {
    type Output = [u32];

    fn index(&self, key: u32) -> &[u32] {
        &self.items[self.starts[key as usize]..self.starts[key as usize + 1]]
    }
}
