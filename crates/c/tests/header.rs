//! The header is what cbindgen makes of the two crates. `POPFIT_BLESS=1` writes it.

use std::path::Path;

use cbindgen::{Builder, Config, DocumentationStyle, Language, Style};

#[test]
fn the_header_is_current() {
    let crates = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let config = Config {
        language: Language::C,
        header: Some(
            "/* popfit's C interface, which docs/c.md describes. cbindgen writes this file. */".into(),
        ),
        include_guard: Some("POPFIT_H".into()),
        sys_includes: ["stdbool.h", "stddef.h", "stdint.h"].map(String::from).into(),
        no_includes: true,
        cpp_compat: true,
        usize_is_size_t: true,
        style: Style::Both,
        documentation_style: DocumentationStyle::C99,
        ..Config::default()
    };
    let builder = ["c-runtime", "c"].iter().fold(Builder::new().with_config(config), |builder, name| {
        builder.with_src(crates.join(name).join("src/lib.rs"))
    });
    let (mut made, path) = (Vec::new(), crates.join("../c/include/popfit.h"));
    builder.generate().unwrap().write(&mut made);
    if std::env::var_os("POPFIT_BLESS").is_some() {
        std::fs::write(&path, &made).unwrap();
    }
    assert!(std::fs::read(path).unwrap() == made, "run this test with POPFIT_BLESS=1");
}
