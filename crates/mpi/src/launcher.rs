//! What a launcher tells the processes that it starts, and where its library may be.

use std::ffi::OsString;
use std::path::PathBuf;

/// The variables that have the number of ranks: those of Open MPI, of MPICH and its kin, and of Slurm.
const SIZES: [&str; 4] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"];
const LOCAL_SIZES: [&str; 3] = ["OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "MV2_COMM_WORLD_LOCAL_SIZE"];
const OPEN_MPI: &[&str] = &["libmpi.so.40", "libmpi.40.dylib"];
const OTHERS: &[&str] =
    &["libmpi_abi.so.1", "libmpi.so.12", "libmpich.so.12", "libmpi_abi.1.dylib", "libmpi.12.dylib"];

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Launcher {
    /// `None` if it does not say.
    pub(crate) ranks: Option<usize>,
    /// How many of them are on this machine.
    pub(crate) local_ranks: usize,
    /// What to try to load, in order.
    pub(crate) libraries: Vec<PathBuf>,
}

impl Launcher {
    /// `None` for a process that is alone. `parent` is the program that started it.
    pub(crate) fn of(variable: &dyn Fn(&str) -> Option<OsString>, parent: Option<PathBuf>) -> Option<Self> {
        let count =
            |names: &[&str]| names.iter().find_map(|name| variable(name)?.to_str()?.parse::<usize>().ok());
        let ranks = count(&SIZES);
        if ranks.map_or(variable("PMIX_RANK").or(variable("PMI_RANK")).is_none(), |ranks| ranks < 2) {
            return None;
        }
        let names = match (variable(SIZES[0]), variable(SIZES[1])) {
            (Some(_), _) => OPEN_MPI.into(),
            (None, Some(_)) => OTHERS.into(),
            (None, None) => [OPEN_MPI, OTHERS].concat(),
        };
        // A launcher's library is in the `lib` beside its `bin`, which is often not among the system's folders.
        let path = variable("PATH").unwrap_or_default();
        let on_path = std::env::split_paths(&path).map(|folder| folder.join("mpiexec"));
        let programs = parent.into_iter().chain(on_path.filter(|program| program.exists()).take(1));
        let folders =
            Vec::from_iter(programs.filter_map(|program| Some(program.parent()?.parent()?.join("lib"))));
        let found = folders
            .iter()
            .flat_map(|folder| names.iter().map(|name| folder.join(name)))
            .filter(|file| file.exists());
        let libraries = match variable("POPFIT_MPI") {
            Some(given) => vec![given.into()],
            None => found.chain(names.iter().map(PathBuf::from)).collect(),
        };
        Some(Self { ranks, local_ranks: count(&LOCAL_SIZES).unwrap_or(1).max(1), libraries })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn launcher(variables: &[(&str, &str)]) -> Option<Launcher> {
        Launcher::of(&|name| variables.iter().find(|own| own.0 == name).map(|own| own.1.into()), None)
    }

    #[test]
    fn a_process_is_alone_unless_a_launcher_has_started_several() {
        for variables in [&[][..], &[("PMI_SIZE", "1"), ("PMI_RANK", "0")], &[("SLURM_NTASKS", "4")]] {
            assert_eq!(launcher(variables), None);
        }
        assert_eq!(launcher(&[("SLURM_STEP_NUM_TASKS", "4")]).unwrap().ranks, Some(4));
        assert_eq!(launcher(&[("PMIX_RANK", "0")]).unwrap().ranks, None);
    }

    #[test]
    fn only_the_launcher_s_kind_of_library_or_the_given_one_is_tried() {
        let libraries = |variables| launcher(variables).unwrap().libraries;
        assert_eq!(
            libraries(&[("OMPI_COMM_WORLD_SIZE", "2")]),
            OPEN_MPI.iter().map(PathBuf::from).collect::<Vec<_>>()
        );
        assert!(!libraries(&[("PMI_SIZE", "2")]).contains(&OPEN_MPI[0].into()));
        assert_eq!(libraries(&[("PMI_SIZE", "2"), ("POPFIT_MPI", "mine.so")]), [PathBuf::from("mine.so")]);
    }
}
