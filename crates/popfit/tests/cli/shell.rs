//! What a shell expects of any command.

use std::process::{Command, Stdio};

use crate::desk::Desk;

#[test]
fn it_tells_its_version_and_completes_its_options() {
    let desk = Desk::new();
    assert_eq!(desk.popfit("--version", 0).0.trim(), concat!("popfit ", env!("CARGO_PKG_VERSION")));
    for shell in ["bash", "Zsh", "fish"] {
        assert!(desk.popfit(&format!("completions {shell}"), 0).0.contains("checkpoint-every"));
    }
}

#[test]
fn no_color_overrules_a_wish_for_colour() {
    let is_styled = |no_color: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_popfit"));
        let help =
            command.arg("--help").env("CLICOLOR_FORCE", "1").env("NO_COLOR", no_color).output().unwrap();
        help.stdout.contains(&0x1b)
    };
    assert_eq!(["", "1"].map(is_styled), [true, false]);
}

#[test]
fn a_closed_pipe_is_no_error() {
    let desk = Desk::new();
    for arguments in ["--help", "completions bash", "plan model.onnx --dim batch=1"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = Command::new(env!("CARGO_BIN_EXE_popfit"));
        command.current_dir(desk.0.path()).args(arguments.split(' ')).stdout(writer).stderr(Stdio::piped());
        let output = command.output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{arguments}: {output:?}");
    }
}

#[cfg(unix)]
#[test]
fn a_file_that_goes_down_a_pipe_is_the_same_file() {
    let desk = Desk::new();
    std::os::unix::fs::symlink("/dev/stdout", desk.0.path().join("link")).unwrap();
    for (arguments, out) in
        [("run model.onnx --inputs samples.npz", "/dev/stdout"), ("export model.onnx --dim batch=1", "link")]
    {
        desk.popfit(&format!("{arguments} --out file"), 0);
        let mut command = Command::new(env!("CARGO_BIN_EXE_popfit"));
        let piped = command
            .current_dir(desk.0.path())
            .args(arguments.split(' '))
            .args(["--out", out])
            .output()
            .unwrap();
        assert!(piped.status.success() && piped.stdout == desk.read("file"), "{arguments}");
    }
}

#[cfg(unix)]
#[test]
fn a_link_that_leads_nowhere_yet_gets_its_file_and_the_weights_lie_beside_that() {
    let desk = Desk::new();
    let path = |name: &str| desk.0.path().join(name);
    std::fs::create_dir(path("kept")).unwrap();
    std::os::unix::fs::symlink("kept/first.onnx", path("latest.onnx")).unwrap();
    desk.popfit("export model.onnx --dim batch=10 --external-data --out latest.onnx", 0);
    assert!(path("latest.onnx").is_symlink() && path("kept/first.onnx.data").is_file());
    assert!(desk.popfit("run kept/first.onnx --inputs samples.npz", 0).0.contains("0 1 2 3 4 5 6 7 8 9"));

    std::fs::set_permissions(path("latest.onnx"), std::os::unix::fs::PermissionsExt::from_mode(0o444))
        .unwrap();
    desk.refuses("export model.onnx --dim batch=1 --out latest.onnx", "it is read-only");
}
