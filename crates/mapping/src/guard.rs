//! Surviving a read past the end of a mapped file that was cut short.
//!
//! Such a read raises SIGBUS. The handler puts zeros in the mapping's place and notes the fault, so the reader
//! finishes, and its result is then thrown away. Any other SIGBUS goes to whatever handled it before.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::{mem, ptr};

/// A handler can take no lock, so this is a list that only grows, and whose entries are reused.
static ENTRIES: Block = Block::new();
static PREVIOUS: OnceLock<libc::sigaction> = OnceLock::new();

struct Block {
    entries: [Entry; 64],
    next: OnceLock<Box<Self>>,
}

impl Block {
    const fn new() -> Self {
        Self { entries: [const { Entry::new() }; _], next: OnceLock::new() }
    }
}

struct Entry {
    is_taken: AtomicBool,
    /// Zero unless a mapping is there.
    start: AtomicUsize,
    len: AtomicUsize,
    has_faulted: AtomicBool,
}

impl Entry {
    const fn new() -> Self {
        Self {
            is_taken: AtomicBool::new(false),
            start: AtomicUsize::new(0),
            len: AtomicUsize::new(0),
            has_faulted: AtomicBool::new(false),
        }
    }

    /// If the address is in its mapping, makes all of that readable.
    fn recover(&self, address: usize) -> bool {
        let (start, len) = (self.start.load(SeqCst), self.len.load(SeqCst));
        // The entry may have gone to another mapping between the two loads.
        if start == 0 || address.wrapping_sub(start) >= len || self.start.load(SeqCst) != start {
            return false;
        }
        self.has_faulted.store(true, SeqCst);
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
        // SAFETY: the range is a mapping of ours, which the thread that faulted is borrowing, so it is still there.
        // `mmap` is a bare system call, which a handler may make.
        unsafe {
            libc::mmap(ptr::without_provenance_mut(start), len, libc::PROT_READ, flags, -1, 0)
                != libc::MAP_FAILED
        }
    }
}

/// Guards one mapping, and must be dropped before that is.
pub(super) struct Guard(&'static Entry);

impl Guard {
    pub(super) fn new(mapping: &[u8]) -> Self {
        PREVIOUS.get_or_init(install);
        let blocks = std::iter::successors(Some(&ENTRIES), |block| {
            let is_full = block.entries.iter().all(|entry| entry.is_taken.load(SeqCst));
            Some(if is_full { block.next.get_or_init(|| Box::new(Block::new())) } else { block })
        });
        let entry = blocks.flat_map(|block| &block.entries).find(|entry| !entry.is_taken.swap(true, SeqCst));
        let entry = entry.expect("the list has no end");
        entry.has_faulted.store(false, SeqCst);
        entry.len.store(mapping.len(), SeqCst);
        entry.start.store(mapping.as_ptr().addr(), SeqCst);
        Self(entry)
    }

    pub(super) fn has_faulted(&self) -> bool {
        self.0.has_faulted.load(SeqCst)
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.0.start.store(0, SeqCst);
        self.0.is_taken.store(false, SeqCst);
    }
}

/// Gives the action that it replaces.
fn install() -> libc::sigaction {
    // SAFETY: zeros are a valid action, and the handler has the signature that `SA_SIGINFO` asks for.
    unsafe {
        let [mut action, mut previous]: [libc::sigaction; 2] = mem::zeroed();
        action.sa_sigaction = handle as *const () as usize;
        // Some systems report a stack overflow as SIGBUS, and its handler needs the other stack.
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_RESTART;
        libc::sigaction(libc::SIGBUS, &action, &mut previous);
        previous
    }
}

extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the system passes a valid description, which has an address if its code is that of a fault.
    let address = unsafe {
        (libc::BUS_ADRALN..=libc::BUS_OBJERR).contains(&(*info).si_code).then(|| (*info).si_addr().addr())
    };
    let blocks = std::iter::successors(Some(&ENTRIES), |block| block.next.get().map(|next| &**next));
    let mut entries = blocks.flat_map(|block| &block.entries);
    if address.is_some_and(|address| entries.any(|entry| entry.recover(address))) {
        return;
    }
    let (handler, flags) = PREVIOUS.get().map_or((libc::SIG_DFL, 0), |own| (own.sa_sigaction, own.sa_flags));
    // SAFETY: `signal` and `raise` may be called in a handler. The earlier handler is called with the signature
    // that its flags declare.
    unsafe {
        match handler {
            libc::SIG_IGN if address.is_none() => {}
            libc::SIG_DFL | libc::SIG_IGN => {
                libc::signal(signal, libc::SIG_DFL);
                libc::raise(signal);
            }
            _ if flags & libc::SA_SIGINFO == 0 => {
                mem::transmute::<usize, extern "C" fn(c_int)>(handler)(signal)
            }
            _ => mem::transmute::<usize, extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void)>(handler)(
                signal, info, context,
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;
    use std::process::{Command, ExitStatus};

    use super::*;

    const CASE: &str = "POPFIT_GUARD_CASE";

    fn truncated_mapping() -> memmap2::Mmap {
        let file = tempfile::tempfile().unwrap();
        file.set_len(1 << 16).unwrap();
        // SAFETY: the fault is what is being tested.
        let map = unsafe { memmap2::Mmap::map(&file) }.unwrap();
        file.set_len(0).unwrap();
        map
    }

    #[test]
    fn any_number_of_mappings_are_guarded_each_on_its_own() {
        let maps: Vec<_> = (0..150).map(|_| truncated_mapping()).collect();
        let guards: Vec<_> = maps.iter().map(|map| Guard::new(map)).collect();
        for (map, guard) in maps.iter().zip(&guards) {
            assert!(!guard.has_faulted());
            assert_eq!(std::hint::black_box(map[5000]), 0);
            assert!(guard.has_faulted());
        }
    }

    extern "C" fn exit_with_42(_signal: c_int) {
        // SAFETY: a handler may call it.
        unsafe { libc::_exit(42) }
    }

    /// Runs the test below again in a process of its own, which the fault ends.
    fn status_after(case: &str) -> ExitStatus {
        let mut test = Command::new(std::env::current_exe().unwrap());
        test.arg("a_fault_elsewhere_is_passed_on").env(CASE, case).output().unwrap().status
    }

    #[test]
    fn a_fault_elsewhere_is_passed_on() {
        let Ok(case) = std::env::var(CASE) else {
            assert_eq!(status_after("handler").code(), Some(42));
            return ["default", "runtime"]
                .into_iter()
                .for_each(|case| assert_eq!(status_after(case).signal(), Some(libc::SIGBUS)));
        };
        // SAFETY: the limit is valid, and the handler has the signature that `signal` asks for.
        unsafe {
            libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
            match &*case {
                "handler" => libc::signal(libc::SIGBUS, exit_with_42 as *const () as usize),
                "default" => libc::signal(libc::SIGBUS, libc::SIG_DFL),
                _ => 0,
            };
        }
        let (ours, theirs) = (truncated_mapping(), truncated_mapping());
        let _guard = Guard::new(&ours);
        drop(Guard::new(&theirs));
        std::hint::black_box([ours[0], theirs[0]]);
    }
}
