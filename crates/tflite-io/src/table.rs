//! The tables of a flatbuffer. A field is known by its place in the schema, and every read is checked.

use ops::Error;
use planus::errors::ErrorKind;
use planus::{SliceWithStartOffset, TableRead, Vector, VectorRead};

/// Whether a file that starts with these 8 bytes is a TensorFlow Lite model.
pub fn is_tflite(start: &[u8]) -> bool {
    start.get(4..8) == Some(b"TFL3")
}

pub(crate) fn invalid(why: impl Into<String>) -> Error {
    Error::Invalid(why.into())
}

fn damaged(_: impl std::error::Error) -> Error {
    invalid("the file is cut off or damaged")
}

/// One that is not there has only defaults.
#[derive(Clone, Copy, Default)]
pub(crate) struct Table<'a>(Option<planus::table_reader::Table<'a>>);

impl<'a> TableRead<'a> for Table<'a> {
    fn from_buffer(buffer: SliceWithStartOffset<'a>, offset: usize) -> Result<Self, ErrorKind> {
        planus::table_reader::Table::from_buffer(buffer, offset).map(|own| Self(Some(own)))
    }
}

struct Tables<'a>(Vec<Table<'a>>);

impl<'a> TableRead<'a> for Tables<'a> {
    fn from_buffer(buffer: SliceWithStartOffset<'a>, offset: usize) -> Result<Self, ErrorKind> {
        let count = <Vector<'a, u32> as TableRead<'a>>::from_buffer(buffer, offset)?.len();
        let first = offset + <u32 as TableRead<'a>>::from_buffer(buffer, offset)? as usize + 4;
        (0..count).map(|at| Table::from_buffer(buffer, first + 4 * at)).collect::<Result<_, _>>().map(Self)
    }
}

impl<'a> Table<'a> {
    pub(crate) fn root(buffer: &'a [u8]) -> Result<Self, Error> {
        Self::from_buffer(SliceWithStartOffset { buffer, offset_from_start: 0 }, 0).map_err(damaged)
    }

    pub(crate) fn is_there(self) -> bool {
        self.0.is_some()
    }

    pub(crate) fn optional<T: TableRead<'a>>(self, field: usize) -> Result<Option<T>, Error> {
        self.0.map_or(Ok(None), |own| own.access(field, "", "").map_err(damaged))
    }

    pub(crate) fn get<T: TableRead<'a> + Default>(self, field: usize) -> Result<T, Error> {
        self.optional(field).map(Option::unwrap_or_default)
    }

    pub(crate) fn list<T: VectorRead<'a>>(self, field: usize) -> Result<Vec<T>, Error> {
        Ok(self.optional::<Vector<'a, T>>(field)?.into_iter().flatten().collect())
    }

    pub(crate) fn tables(self, field: usize) -> Result<Vec<Self>, Error> {
        Ok(self.optional::<Tables<'a>>(field)?.map_or(Vec::new(), |own| own.0))
    }

    pub(crate) fn text(self, field: usize) -> Result<String, Error> {
        Ok(String::from_utf8_lossy(self.get::<&[u8]>(field)?).into())
    }
}
