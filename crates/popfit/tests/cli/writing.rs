//! How every command writes its files.

use crate::train::desk;

/// Each command that writes a file, less the file's name.
const WRITERS: [&str; 5] = [
    "run model.onnx --inputs data.npz --out",
    "export model.onnx --dim batch=1 --out",
    "plan model.onnx --dim batch=1 --html",
    "train model.onnx --data data.npz --out",
    "pack buffers.csv --out",
];

fn desk_for_writers() -> crate::desk::Desk {
    let desk = desk();
    let rows: String = (0..500).map(|id| format!("{id},{id},{},8\n", id + 1)).collect();
    desk.write("buffers.csv", format!("id,lower,upper,size\n{rows}"));
    desk
}

#[test]
fn a_failed_write_leaves_the_old_file_and_no_draft() {
    let desk = desk_for_writers();
    desk.write("file", "precious");
    let before = desk.listing();
    let others = [
        "export model.onnx --dim batch=1 --external-data --out",
        "train model.onnx --data data.npz --checkpoint saved --out",
    ];
    for command in WRITERS.into_iter().chain(others) {
        let failed = desk.shell(&format!("ulimit -f 1; exec \"$0\" {command} file")).output().unwrap();
        assert!(
            failed.status.code() == Some(1)
                && String::from_utf8_lossy(&failed.stderr).contains("cannot write"),
            "{failed:?}"
        );
        assert!(desk.listing() == before && desk.read("file") == b"precious", "{command}");
    }
}

#[test]
fn a_descriptor_that_appends_is_appended_to() {
    let desk = desk_for_writers();
    for command in WRITERS {
        desk.popfit(&format!("{command} file"), 0);
        for script in [
            "echo first > log; \"$0\" COMMAND /dev/stdout >> log; echo last >> log",
            "echo first > log; \"$0\" COMMAND /dev/fd/3 3>> log; echo last >> log",
            "{ echo first; \"$0\" COMMAND /dev/stdout; echo last; } > log",
        ] {
            desk.shell(&script.replace("COMMAND", command)).output().unwrap();
            assert!(
                desk.read("log") == [b"first\n", &desk.read("file")[..], b"last\n"].concat(),
                "{command}: {script}"
            );
        }
    }
}

/// Takes the place of the C library's `fsync`, and says what is synced and whether `file` has its name by then.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
const FSYNC: &str = r#"
    #include <stdio.h>
    #include <sys/stat.h>
    #include <unistd.h>
    int fsync(int descriptor) {
        struct stat status;
        fstat(descriptor, &status);
        printf("synced %s %s\n", S_ISDIR(status.st_mode) ? "folder" : "draft", access("file", F_OK) ? "before" : "after");
        return fflush(stdout);
    }"#;

#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[test]
fn a_draft_is_synced_before_its_rename_and_its_folder_after() {
    let desk = desk_for_writers();
    desk.write("fsync.c", FSYNC);
    assert!(desk.shell("cc -shared -fPIC -o fsync.so fsync.c").status().unwrap().success());
    for command in
        WRITERS.into_iter().chain(["train model.onnx --data data.npz --out /dev/null --checkpoint"])
    {
        let script = format!("rm -f file; LD_PRELOAD=./fsync.so \"$0\" {command} file | grep ^synced | uniq");
        let synced = String::from_utf8(desk.shell(&script).output().unwrap().stdout).unwrap();
        assert_eq!(synced, "synced draft before\nsynced folder after\n", "{command}");
    }
}
