//! Which weights are loaded together, and which are not loaded at all.

/// What each load costs besides its bytes, as the bytes that could be copied in that time.
const LOAD_OVERHEAD: f64 = (32 << 10) as f64;

/// The phase of each step, given the bytes that each loads and whether it must begin a phase.
///
/// The phases load about equally much, and at most `phase_bytes` where no one step loads more.
pub fn phases(steps: &[(usize, bool)], phase_bytes: usize) -> Vec<usize> {
    let total = steps.iter().fold(0, |total: usize, &(bytes, _)| total.saturating_add(bytes));
    let (share, mut phase, mut held) = (total / total.div_ceil(phase_bytes.max(1)).max(1), 0, 0usize);
    let place = |&(bytes, begins): &(usize, bool)| {
        let is_full = bytes > 0 && held > 0 && (held >= share || held.saturating_add(bytes) > phase_bytes);
        if is_full || begins {
            (phase, held) = (phase + 1, 0);
        }
        held = held.saturating_add(bytes);
        phase
    };
    steps.iter().map(place).collect()
}

/// What it would cost to keep a weight, and to stream it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct WeightUse {
    /// The memory that it would take.
    pub bytes: usize,
    /// How often a run would load from it.
    pub loads: f64,
    /// The bytes of all those loads.
    pub loaded_bytes: f64,
}

impl WeightUse {
    /// The time of a run's loads, as the bytes that could be copied in it.
    pub fn cost(&self) -> f64 {
        self.loaded_bytes + self.loads * LOAD_OVERHEAD
    }
}

/// Fills the room with the weights that save the most time for each byte. It gives the rank of each that is kept, from
/// zero for the best.
pub fn resident_ranks(weights: &[WeightUse], mut room: usize) -> Vec<Option<usize>> {
    let worth = |weight: &WeightUse| weight.cost() / weight.bytes.max(1) as f64;
    let (mut order, mut ranks) = (Vec::from_iter(0..weights.len()), vec![None; weights.len()]);
    order.sort_by(|&a, &b| worth(&weights[b]).total_cmp(&worth(&weights[a])));
    for (rank, weight) in order.into_iter().enumerate() {
        if let Some(left) = room.checked_sub(weights[weight].bytes) {
            (room, ranks[weight]) = (left, Some(rank));
        }
    }
    ranks
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn phases_are_even_and_within_their_limit() {
        let steps = [4, 0, 4, 4, 20, 1, 1].map(|bytes| (bytes, false));
        assert_eq!(phases(&steps, 10), [0, 0, 0, 1, 2, 3, 3]);
        assert_eq!(phases(&[(1, false), (0, true), (1, false)], 10), [0, 1, 1]);
    }

    #[test]
    fn what_a_loop_reads_is_kept_first_and_a_table_of_rows_last() {
        let weight = |bytes: usize, loads: f64, each: usize| WeightUse {
            bytes,
            loads,
            loaded_bytes: loads * each as f64,
        };
        let (once, looped, table) =
            (weight(1 << 20, 1.0, 1 << 20), weight(2 << 20, 50.0, 2 << 20), weight(1 << 20, 1.0, 1024));
        assert_eq!(resident_ranks(&[table, once, looped], 3 << 20), [None, Some(1), Some(0)]);
        assert_eq!(resident_ranks(&[table, once, looped], 1 << 20), [None, Some(1), None]);
    }
}
