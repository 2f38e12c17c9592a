//! The functions and the constants of a loaded library.
//!
//! A handle is a pointer in Open MPI and in the standard ABI, and an `int` in MPICH. On the little-endian 64-bit systems that this
//! supports, both fit a register, so one set of signatures serves all three.

use std::ffi::{c_int, c_void};
use std::path::Path;

use crate::Error;

pub(crate) type Handle = usize;

/// Room for the `MPI_Status` of any library.
pub(crate) type Status = [u64; 8];

/// What an all-reduce does with the ranks' elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Combine {
    /// Adds `f32`.
    SumF32,
    /// Adds `f64`.
    SumF64,
    /// Keeps the bits that any has.
    BitOr,
}

impl Combine {
    pub(crate) fn element_bytes(self) -> usize {
        [4, 8, 1][self as usize]
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Constants {
    pub(crate) world: Handle,
    /// For each [`Combine`].
    pub(crate) types: [Handle; 3],
    sum: Handle,
    bit_or: Handle,
    pub(crate) in_place: usize,
    pub(crate) thread_serialized: c_int,
}

const STANDARD: Constants = Constants {
    world: 0x101,
    types: [0x210, 0x214, 0x247],
    sum: 0x21,
    bit_or: 0x29,
    in_place: 1,
    thread_serialized: 2048,
};
const MPICH: Constants = Constants {
    world: 0x4400_0000,
    types: [0x4c00_040a, 0x4c00_080b, 0x4c00_010d],
    sum: 0x5800_0003,
    bit_or: 0x5800_0008,
    in_place: usize::MAX,
    thread_serialized: 2,
};

impl Constants {
    /// The datatype and the operation.
    pub(crate) fn of(&self, combine: Combine) -> [Handle; 2] {
        [self.types[combine as usize], if combine == Combine::BitOr { self.bit_or } else { self.sum }]
    }
}

macro_rules! functions {
    ($($method:ident = $name:ident($($argument:ident: $ty:ty),*);)*) => {
        pub(crate) struct Functions {
            $($method: unsafe extern "C" fn($($ty),*) -> c_int,)*
        }

        impl Functions {
            unsafe fn find(library: &libloading::Library) -> Result<Self, libloading::Error> {
                // SAFETY: MPI's standard gives these signatures.
                unsafe { Ok(Self { $($method: *library.get(stringify!($name).as_bytes())?,)* }) }
            }

            $(
                #[allow(clippy::too_many_arguments)]
                pub(crate) unsafe fn $method(&self, $($argument: $ty),*) -> Result<(), Error> {
                    // SAFETY: the caller keeps MPI's rules.
                    match unsafe { (self.$method)($($argument),*) } {
                        0 => Ok(()),
                        code => Err(Error::Failed(stringify!($name), code)),
                    }
                }
            )*
        }
    };
}

functions! {
    init = MPI_Init_thread(count: usize, arguments: usize, required: c_int, provided: &mut c_int);
    finalize = MPI_Finalize();
    abort = MPI_Abort(group: Handle, status: c_int);
    rank = MPI_Comm_rank(group: Handle, rank: &mut c_int);
    size = MPI_Comm_size(group: Handle, size: &mut c_int);
    duplicate = MPI_Comm_dup(group: Handle, copy: &mut Handle);
    broadcast = MPI_Bcast(buffer: *mut u8, count: c_int, ty: Handle, root: c_int, group: Handle);
    all_reduce = MPI_Allreduce(from: usize, to: *mut u8, count: c_int, ty: Handle, op: Handle, group: Handle);
    start_all_reduce = MPI_Iallreduce(from: usize, to: *mut u8, count: c_int, ty: Handle, op: Handle, group: Handle, request: &mut Handle);
    test = MPI_Test(request: &mut Handle, is_done: &mut c_int, status: &mut Status);
    wait = MPI_Wait(request: &mut Handle, status: &mut Status);
}

/// Loads a library for good.
pub(crate) fn load(path: &Path) -> Result<(Functions, Constants), libloading::Error> {
    // SAFETY: it is the user's MPI, whose initialisers are trusted as its launcher is. Open MPI's plug-ins need its symbols to be global.
    #[cfg(unix)]
    let library: libloading::Library =
        unsafe { libloading::os::unix::Library::open(Some(path), libc::RTLD_NOW | libc::RTLD_GLOBAL) }?
            .into();
    // SAFETY: as above.
    #[cfg(not(unix))]
    let library = unsafe { libloading::Library::new(path) }?;
    let library = &*Box::leak(Box::new(library));
    let address = |name: &str| {
        // SAFETY: only the symbol's address is taken.
        unsafe { library.get::<*mut c_void>(name.as_bytes()) }.map(|symbol| symbol.expose_provenance())
    };
    let constants = match address("ompi_mpi_comm_world") {
        _ if path.file_name().is_some_and(|name| name.to_string_lossy().contains("mpi_abi")) => STANDARD,
        Ok(world) => Constants {
            world,
            types: [address("ompi_mpi_float")?, address("ompi_mpi_double")?, address("ompi_mpi_byte")?],
            sum: address("ompi_mpi_op_sum")?,
            bit_or: address("ompi_mpi_op_bor")?,
            in_place: 1,
            thread_serialized: 2,
        },
        Err(_) => MPICH,
    };
    // SAFETY: the library is never unloaded.
    Ok((unsafe { Functions::find(library) }?, constants))
}
