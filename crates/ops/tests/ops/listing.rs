use std::fs;

use ops::Registry;

/// The page's last section is the registry's own table. `POPFIT_BLESS=1` rewrites it.
#[test]
fn the_page_of_operators_is_current() {
    const HEADING: &str = "## Every op\n\n";
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/operators.md");
    let page = fs::read_to_string(path).unwrap();
    let current = [page.split_once(HEADING).unwrap().0, HEADING, &Registry::default().to_markdown()].concat();
    if std::env::var_os("POPFIT_BLESS").is_some() {
        fs::write(path, &current).unwrap();
    }
    assert!(
        fs::read_to_string(path).unwrap() == current,
        "docs/operators.md is stale: test again with POPFIT_BLESS=1"
    );
}
