//! Memory for an instance.

use std::ops::{Deref, DerefMut};

use kernels::Pages;

use crate::limit::Reservation;
use crate::{Compiled, Error};

/// Zeroed bytes that suit a model's instances, on huge pages where that helps. They count towards its limit.
#[derive(Debug)]
pub struct Arena {
    pages: Pages,
    _reservation: Option<Reservation>,
}

impl Compiled {
    /// Allocates an arena, for a caller who must own it apart from the [instance](Self::instance_in).
    pub fn arena(&self) -> Result<Arena, Error> {
        let _reservation = self.0.room.as_ref().map(|room| room.reserve(self.arena_bytes())).transpose()?;
        let pages = Pages::zeroed(self.arena_bytes())?;
        self.0
            .states()
            .filter(|slot| slot.ty.shape.is_ranged())
            .for_each(|slot| pages.expect_gaps(slot.bytes.clone()));
        Ok(Arena { pages, _reservation })
    }
}

impl Arena {
    pub(crate) fn release_from(&mut self, offset: usize) {
        self.pages.release_from(offset);
    }

    /// So many bytes, which count towards no limit.
    pub(crate) fn unlimited(bytes: usize) -> Result<Self, Error> {
        Ok(Self { pages: Pages::zeroed(bytes)?, _reservation: None })
    }
}

impl Deref for Arena {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.pages
    }
}

impl DerefMut for Arena {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.pages
    }
}
