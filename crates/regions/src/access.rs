//! Which elements are read, and which are written.

use std::ops::BitOr;

use crate::error::check_shape;
use crate::{Error, Region};

/// How an element is accessed. Types combine with `|`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Access {
    /// Neither read nor written.
    None,
    /// Only read.
    Read,
    /// Only written.
    Write,
    /// Both.
    #[default]
    ReadWrite,
}

impl Access {
    /// The type that does these things.
    pub fn new(reads: bool, writes: bool) -> Self {
        match (reads, writes) {
            (false, false) => Self::None,
            (true, false) => Self::Read,
            (false, true) => Self::Write,
            (true, true) => Self::ReadWrite,
        }
    }

    /// Whether it includes a read.
    pub fn reads(self) -> bool {
        matches!(self, Self::Read | Self::ReadWrite)
    }

    /// Whether it includes a write.
    pub fn writes(self) -> bool {
        matches!(self, Self::Write | Self::ReadWrite)
    }
}

impl BitOr for Access {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self::new(self.reads() || other.reads(), self.writes() || other.writes())
    }
}

/// An [`Access`] for each element of a shape. Merging and mapping keep every element's own type.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Accesses {
    read: Region,
    written: Region,
}

impl Accesses {
    /// One type of access to a region, and none to the rest.
    pub fn new(region: &Region, access: Access) -> Self {
        let part = |included| if included { region.clone() } else { Region::empty(region.shape()) };
        Self { read: part(access.reads()), written: part(access.writes()) }
    }

    /// Reads of one region and writes of another.
    pub fn from_regions(read: Region, written: Region) -> Result<Self, Error> {
        check_shape(written.shape(), read.shape())?;
        Ok(Self { read, written })
    }

    /// The elements that are read, whether or not they are written.
    pub fn read(&self) -> &Region {
        &self.read
    }

    /// The elements that are written, whether or not they are read.
    pub fn written(&self) -> &Region {
        &self.written
    }

    /// How the element with this index on each axis may be accessed.
    pub fn at(&self, index: &[usize]) -> Access {
        Access::new(self.read.contains_index(index), self.written.contains_index(index))
    }

    /// The elements whose type is just this one.
    pub fn with(&self, access: Access) -> Region {
        let side = |region: &Region, included| if included { region.clone() } else { region.complement() };
        let read = side(&self.read, access.reads());
        read.intersection(&side(&self.written, access.writes())).unwrap_or(read)
    }

    /// The accesses of both.
    pub fn union(&self, other: &Self) -> Result<Self, Error> {
        Ok(Self { read: self.read.union(&other.read)?, written: self.written.union(&other.written)? })
    }

    /// Whether the order of the two may matter: one writes an element that the other accesses.
    pub fn conflicts_with(&self, other: &Self) -> Result<bool, Error> {
        Ok(self.written.overlaps(&other.read)?
            || self.written.overlaps(&other.written)?
            || self.read.overlaps(&other.written)?)
    }

    /// Sends the read and the written elements through one function, such as a reshape or a map's image.
    pub fn map(&self, mut image: impl FnMut(&Region) -> Result<Region, Error>) -> Result<Self, Error> {
        Self::from_regions(image(&self.read)?, image(&self.written)?)
    }
}
