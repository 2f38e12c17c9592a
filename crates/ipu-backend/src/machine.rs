//! The figures that describe one IPU.

use ir_core::DType;

/// One IPU. Start from a real one, and change what you like.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[must_use]
pub struct Machine {
    /// How many tiles it has.
    pub tiles: usize,
    /// The memory of each, for code and data.
    pub tile_bytes: usize,
    /// Cycles per second.
    pub clock_hertz: f64,
    /// What a tile's matrix unit does in a cycle with `f32`. With `f16` it does four times as many.
    pub matrix_flops_per_cycle: u64,
    /// What a tile loads or stores in a cycle. It is also the width of its vectors.
    pub memory_bytes_per_cycle: u64,
    /// What a tile sends, and receives, in a cycle. Two neighbours receive the same data twice as fast.
    pub exchange_bytes_per_cycle: u64,
    /// The cycles that it takes to start a vertex.
    pub start_cycles: u64,
    /// The cycles that it takes the tiles to meet before an exchange.
    pub sync_cycles: u64,
    /// The speed of the link to another IPU.
    pub link_bytes_per_second: f64,
    /// The speed of remote memory, from which weights are streamed.
    pub remote_bytes_per_second: f64,
}

impl Machine {
    /// The first generation, GC2.
    pub const MK1: Self = Self {
        tiles: 1216,
        tile_bytes: 256 << 10,
        clock_hertz: 1.6e9,
        matrix_flops_per_cycle: 16,
        ..Self::MK2
    };

    /// The second generation, GC200.
    pub const MK2: Self = Self {
        tiles: 1472,
        tile_bytes: 624 << 10,
        clock_hertz: 1.33e9,
        matrix_flops_per_cycle: 32,
        memory_bytes_per_cycle: 8,
        exchange_bytes_per_cycle: 4,
        start_cycles: 11,
        sync_cycles: 150,
        link_bytes_per_second: 64e9,
        remote_bytes_per_second: 20e9,
    };

    /// The second generation with a faster clock.
    pub const BOW: Self = Self { clock_hertz: 1.85e9, ..Self::MK2 };

    /// The same, with so many tiles.
    pub fn with_tiles(self, tiles: usize) -> Self {
        Self { tiles, ..self }
    }

    /// The same, with so much memory on each tile.
    pub fn with_tile_bytes(self, tile_bytes: usize) -> Self {
        Self { tile_bytes, ..self }
    }

    /// The memory of all its tiles.
    pub fn bytes(&self) -> usize {
        self.tiles.saturating_mul(self.tile_bytes)
    }

    /// What a tile does in a cycle, on its matrix unit if the work and the type suit that.
    pub(crate) fn flops_per_cycle(&self, is_product: bool, dtype: DType) -> u64 {
        match dtype {
            DType::F32 if is_product => self.matrix_flops_per_cycle,
            DType::F16 if is_product => self.matrix_flops_per_cycle.saturating_mul(4),
            _ => (self.memory_bytes_per_cycle / dtype.size() as u64).max(1),
        }
    }

    /// The cycles that so many bytes take at a speed that does not follow the clock.
    pub(crate) fn cycles_at(&self, bytes: usize, bytes_per_second: f64) -> u64 {
        (bytes as f64 / bytes_per_second * self.clock_hertz).ceil() as u64
    }
}
