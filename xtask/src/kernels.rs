//! The kernels' tests where `cargo test` does not take them.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::commands::{cargo, command, root, run};

const ARM: &str = "aarch64-unknown-linux-gnu";

fn test(mut cargo: Command, target: &str, folder: &str) -> Result<()> {
    run(cargo.args([
        "test",
        "--package",
        "popfit-kernels",
        "--lib",
        "--target",
        target,
        "--target-dir",
        folder,
    ]))
}

pub(crate) fn sanitize() -> Result<()> {
    let mut cargo = cargo();
    // Sanitizers are unstable. Naming the target keeps the flag away from build scripts.
    cargo.env("RUSTC_BOOTSTRAP", "1").env("RUSTFLAGS", "-Zsanitizer=address");
    test(cargo, "host-tuple", "target/sanitize")
}

pub(crate) fn neon(toolchain: Option<&Path>) -> Result<()> {
    let mut cargo = cargo();
    if let Some(toolchain) = toolchain {
        cargo = command(toolchain.join("bin/cargo"));
        cargo.env("RUSTC", toolchain.join("bin/rustc"));
    }
    cargo.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", "aarch64-linux-gnu-gcc");
    cargo.env(
        "CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER",
        "qemu-aarch64-static -L /usr/aarch64-linux-gnu",
    );
    test(cargo, ARM, "target/neon").with_context(|| {
        format!(
            "this needs `rustup target add {ARM}`, and Debian's gcc-aarch64-linux-gnu and qemu-user-static"
        )
    })
}

pub(crate) fn avx512(linux: &Path) -> Result<()> {
    let mut cargo = cargo();
    cargo.env("CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER", root().join("xtask/bochs.sh"));
    cargo.env("LINUX", std::path::absolute(linux)?).env("POPFIT_SIMD", "avx512,avx512-vnni");
    run(cargo.args(["test", "--package", "popfit-kernels", "--lib", "--release"])).context(
        "this needs Debian's bochs, bochs-term, bochsbios, vgabios, busybox-static, cpio, isolinux, \
         syslinux-common and xorriso",
    )
}
