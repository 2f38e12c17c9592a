//! Builds the C libraries, and installs them with their header and their files for pkg-config and CMake.

use std::env::consts::DLL_SUFFIX;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::commands::{cargo, root, run, target};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The folder for include/ and lib/
    #[arg(long, value_name = "DIR")]
    prefix: PathBuf,
    /// Leave out the compiler, which takes most of the time to build
    #[arg(long)]
    runtime_only: bool,
    /// The runtime's kernels: all, or only those of avx512, avx2, neon or portable [default: this processor's best]
    #[arg(long, value_name = "LEVEL", value_parser = ["all", "avx512", "avx2", "neon", "portable"])]
    simd: Option<String>,
    /// Build without optimising, for tests
    #[arg(long)]
    debug: bool,
}

struct Library {
    name: &'static str,
    package: &'static str,
    /// What Cargo calls its files.
    built_name: &'static str,
    description: &'static str,
    is_runtime: bool,
}

const LIBRARIES: [Library; 2] = [
    Library {
        name: "popfit_runtime",
        package: "popfit-c-runtime",
        built_name: "c_runtime",
        description: "Runs the programs that popfit has saved",
        is_runtime: true,
    },
    Library {
        name: "popfit",
        package: "popfit-c",
        built_name: "c_compiler",
        description: "Compiles and runs ONNX models",
        is_runtime: false,
    },
];

const IS_APPLE: bool = cfg!(target_vendor = "apple");

pub(crate) fn install(args: &Args) -> Result<()> {
    ensure!(cfg!(unix), "the C libraries can be installed only on Unix so far");
    let metadata = cargo_metadata::MetadataCommand::new().no_deps().exec()?;
    let version = metadata
        .packages
        .iter()
        .find(|own| own.name == "popfit")
        .context("there is no crate popfit")?
        .version
        .to_string();
    let (lib, mut static_flags) = (args.prefix.join("lib"), String::new());
    for library in LIBRARIES.iter().filter(|library| library.is_runtime || !args.runtime_only) {
        let built = build(library, args)?;
        for suffix in [DLL_SUFFIX, ".a"] {
            let contents = fs::read(built.join(format!("lib{}{suffix}", library.built_name)))?;
            replace(&lib.join(format!("lib{}{suffix}", library.name)), &contents)?;
        }
        // A static library has all of Rust's standard library, most of which the linker can drop.
        let drop_unused = if IS_APPLE { "-Wl,-dead_strip" } else { "-Wl,--gc-sections" };
        static_flags =
            format!("{drop_unused} {}", fs::read_to_string(system_libraries(library, &built))?.trim());
        let values = [
            ("NAME", library.name),
            ("DESCRIPTION", library.description),
            ("VERSION", &version),
            ("STATIC_FLAGS", &static_flags),
        ];
        fill_in("popfit.pc.in", &values, &lib.join(format!("pkgconfig/{}.pc", library.name)))?;
    }
    let values = [
        ("VERSION", &*version),
        ("SHARED_SUFFIX", DLL_SUFFIX),
        ("STATIC_FLAGS_LIST", &static_flags.replace(" -", ";-")),
    ];
    for file in ["popfitConfig.cmake", "popfitConfigVersion.cmake"] {
        fill_in(&format!("cmake/{file}.in"), &values, &lib.join("cmake/popfit").join(file))?;
    }
    fill_in("include/popfit.h", &[], &args.prefix.join("include/popfit.h"))
}

/// Gives the folder that it is built in.
fn build(library: &Library, args: &Args) -> Result<PathBuf> {
    let profile = match (args.debug, library.is_runtime) {
        (true, _) => "unoptimised",
        (false, true) => "c",
        (false, false) => "release",
    };
    let simd = args.simd.as_deref().unwrap_or(if args.debug { "all" } else { best_simd() });
    let only = (library.is_runtime && simd != "all").then_some(("POPFIT_ONLY_SIMD", simd));
    let (built, file) = (target()?.join(profile), format!("lib{}{DLL_SUFFIX}", library.name));
    let own_name = if IS_APPLE { format!("-install_name,@rpath/{file}") } else { format!("-soname,{file}") };
    run(cargo()
        .envs(only)
        .args(["rustc", "--locked", "--lib", "--package", library.package, "--profile", profile])
        .args(["--crate-type", "cdylib,staticlib", "--"])
        .arg(format!("-Clink-arg=-Wl,{own_name}"))
        .arg(format!("--print=native-static-libs={}", system_libraries(library, &built).display())))?;
    Ok(built)
}

fn best_simd() -> &'static str {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        return if is_x86_feature_detected!("avx512bw") { "avx512" } else { "avx2" };
    }
    if cfg!(target_arch = "aarch64") { "neon" } else { "portable" }
}

/// The file in which rustc lists the system's libraries that a static one needs.
fn system_libraries(library: &Library, built: &Path) -> PathBuf {
    built.join(format!("{}.libs", library.name))
}

fn fill_in(template: &str, values: &[(&str, &str)], to: &Path) -> Result<()> {
    let text = fs::read_to_string(root().join("c").join(template))?;
    replace(
        to,
        values.iter().fold(text, |text, (key, value)| text.replace(&format!("@{key}@"), value)).as_bytes(),
    )
}

/// A program that has the old library loaded would crash if that were written over.
fn replace(path: &Path, contents: &[u8]) -> Result<()> {
    let _ = fs::remove_file(path);
    let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, contents));
    written.with_context(|| format!("cannot write {}", path.display()))
}
