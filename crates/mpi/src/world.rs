//! All the ranks of a job.

use std::ffi::c_int;
use std::sync::{Mutex, OnceLock, PoisonError};

use crate::Error;
use crate::launcher::Launcher;
use crate::library::{self, Combine, Constants, Functions, Handle};

/// MPI counts elements in an `int`, and takes scratch in proportion.
pub(crate) const MAX_MESSAGE_BYTES: usize = 16 << 20;

static JOINED: OnceLock<Result<Option<World>, Error>> = OnceLock::new();

/// The ranks that a launcher has started. All must make the same calls in the same order.
pub struct World {
    /// `None` once it has left.
    functions: Mutex<Option<Functions>>,
    pub(crate) constants: Constants,
    /// A second communicator, so that buckets and blocking calls may take turns differently on each rank.
    pub(crate) background: Handle,
    rank: usize,
    ranks: usize,
    local_ranks: usize,
}

impl World {
    /// Loads and initialises MPI, the first time. It gives `None` unless a launcher has started several ranks.
    ///
    /// # Errors
    /// If the launcher's library cannot be loaded. The processes would otherwise all run as if alone.
    pub fn join() -> Result<Option<&'static Self>, Error> {
        let join =
            || Launcher::of(&|name| std::env::var_os(name), parent_program()).map(Self::new).transpose();
        let joined = JOINED.get_or_init(join).as_ref().map_err(Error::clone)?;
        Ok(joined.as_ref().filter(|world| world.ranks > 1))
    }

    /// The world that [`join`](Self::join) has made, if any. It may have only one rank.
    pub fn joined() -> Option<&'static Self> {
        JOINED.get()?.as_ref().ok()?.as_ref()
    }

    fn new(launcher: Launcher) -> Result<Self, Error> {
        if !cfg!(all(target_pointer_width = "64", target_endian = "little")) {
            return Err(Error::NoLibrary("that needs a little-endian 64-bit system".into()));
        }
        let mut first_failure = None;
        let loaded = launcher.libraries.iter().find_map(|path| match library::load(path) {
            Ok(loaded) => Some((loaded, path)),
            Err(error) => {
                first_failure.get_or_insert(error.to_string());
                None
            }
        });
        let ((functions, constants), path) =
            loaded.ok_or_else(|| Error::NoLibrary(first_failure.unwrap_or_default()))?;
        let (mut rank, mut ranks, mut background) = (0, 0, 0);
        // SAFETY: this happens once, and before any other call. The mutex then keeps threads from calling at the same time.
        unsafe {
            functions.init(0, 0, constants.thread_serialized, &mut 0)?;
            functions.rank(constants.world, &mut rank)?;
            functions.size(constants.world, &mut ranks)?;
            functions.duplicate(constants.world, &mut background)?;
        }
        let (rank, ranks) = (rank as usize, ranks as usize);
        // A library that is not the launcher's makes each process the first of one.
        if launcher.ranks.is_some_and(|started| started != ranks) {
            return Err(Error::WrongLibrary {
                library: path.display().to_string(),
                started: launcher.ranks.unwrap_or(0),
                seen: ranks,
            });
        }
        Ok(Self {
            functions: Some(functions).into(),
            constants,
            background,
            rank,
            ranks,
            local_ranks: launcher.local_ranks,
        })
    }

    pub(crate) fn call(&self, call: impl FnOnce(&Functions) -> Result<(), Error>) -> Result<(), Error> {
        let functions = self.functions.lock().unwrap_or_else(PoisonError::into_inner);
        call(functions.as_ref().ok_or(Error::Failed("a call after MPI_Finalize", 0))?)
    }

    /// This one's number, from zero.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// How many there are.
    pub fn ranks(&self) -> usize {
        self.ranks
    }

    /// This rank's share of its machine's cores, or those that it is bound to if they are fewer.
    pub fn cores(&self) -> usize {
        let own = std::thread::available_parallelism().map_or(1, usize::from);
        own.min(all_cores().unwrap_or(own) / self.local_ranks).max(1)
    }

    /// Leaves the combination of all ranks' elements in each one's.
    pub fn all_reduce(&self, combine: Combine, bytes: &mut [u8]) -> Result<(), Error> {
        let (Constants { in_place, world, .. }, [ty, op]) = (self.constants, self.constants.of(combine));
        bytes.chunks_mut(MAX_MESSAGE_BYTES).try_for_each(|bytes| {
            let count = (bytes.len() / combine.element_bytes()) as c_int;
            // SAFETY: the bytes hold so many elements, and the call returns when it is done with them.
            self.call(|mpi| unsafe { mpi.all_reduce(in_place, bytes.as_mut_ptr(), count, ty, op, world) })
        })
    }

    /// Gives every rank the first one's bytes.
    pub fn broadcast(&self, bytes: &mut [u8]) -> Result<(), Error> {
        let ([ty, _], world) = (self.constants.of(Combine::BitOr), self.constants.world);
        bytes.chunks_mut(MAX_MESSAGE_BYTES).try_for_each(|bytes| {
            // SAFETY: as above.
            self.call(|mpi| unsafe { mpi.broadcast(bytes.as_mut_ptr(), bytes.len() as c_int, ty, 0, world) })
        })
    }

    /// Whether any rank says yes.
    pub fn any(&self, answer: bool) -> Result<bool, Error> {
        let mut byte = [answer.into()];
        self.all_reduce(Combine::BitOr, &mut byte).map(|()| byte[0] != 0)
    }

    /// Ends this rank's part. Every rank must, or the launcher takes it for dead.
    pub fn leave(&self) -> Result<(), Error> {
        let functions = self.functions.lock().unwrap_or_else(PoisonError::into_inner).take();
        // SAFETY: no call can follow.
        functions.map_or(Ok(()), |mpi| unsafe { mpi.finalize() })
    }

    /// Ends every rank, with this exit status.
    pub fn abort(&self, status: u8) -> ! {
        // SAFETY: it may be called at any time.
        let _ = self.call(|mpi| unsafe { mpi.abort(self.constants.world, status.into()) });
        std::process::exit(status.into())
    }
}

impl std::fmt::Debug for World {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "World({} ranks)", self.ranks)
    }
}

fn parent_program() -> Option<std::path::PathBuf> {
    #[cfg(unix)]
    return std::fs::read_link(format!("/proc/{}/exe", std::os::unix::process::parent_id())).ok();
    #[cfg(not(unix))]
    None
}

fn all_cores() -> Option<usize> {
    // SAFETY: it only reads a setting.
    #[cfg(unix)]
    return usize::try_from(unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }).ok();
    #[cfg(not(unix))]
    None
}
