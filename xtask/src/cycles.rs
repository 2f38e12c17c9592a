//! No two files of a crate may import each other, directly or through others.
//!
//! An import counts for the file that defines the item, whichever module re-exports it. Tests are left out.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use petgraph::algo::tarjan_scc;
use petgraph::graph::DiGraph;
use syn::visit::{self, Visit};
use syn::{Item, ItemMod, ItemUse, UseTree};

/// A path from the crate's root.
type ItemPath = Vec<String>;

/// What one file names.
#[derive(Default)]
struct Module {
    file: PathBuf,
    /// Every path in it, as it is written.
    paths: Vec<ItemPath>,
    /// What each `use` brings in, by its local name. A glob's name is `*`.
    imports: Vec<(String, ItemPath)>,
    defined: Vec<String>,
}

/// Checks every library and binary of the workspace.
pub(crate) fn check() -> Result<()> {
    let packages = cargo_metadata::MetadataCommand::new().no_deps().exec()?.packages;
    let targets = packages.iter().flat_map(|package| &package.targets);
    let mut found = Vec::new();
    for target in targets.filter(|target| target.is_lib() || target.is_bin()) {
        let read = |file: &Path| fs::read_to_string(file).ok();
        found.extend(cycles(target.src_path.as_std_path(), &read)?.iter().map(|files| format!("{files:#?}")));
    }
    ensure!(found.is_empty(), "the files of each list import each other: {}", found.join("\n"));
    Ok(())
}

fn cycles(root: &Path, read: &dyn Fn(&Path) -> Option<String>) -> Result<Vec<Vec<PathBuf>>> {
    let mut modules = BTreeMap::new();
    add_module(&mut modules, Vec::new(), root, read)?;
    let mut graph = DiGraph::<_, ()>::new();
    let nodes: BTreeMap<_, _> =
        modules.iter().map(|(path, module)| (path, graph.add_node(&module.file))).collect();
    for (path, module) in &modules {
        for owner in module.paths.iter().filter_map(|used| owner(&modules, path, used, 0)) {
            graph.update_edge(nodes[path], nodes[&owner], ());
        }
    }
    let groups = tarjan_scc(&graph).into_iter().filter(|group| group.len() > 1);
    Ok(groups.map(|group| group.iter().map(|&node| graph[node].clone()).collect()).collect())
}

fn add_module(
    modules: &mut BTreeMap<ItemPath, Module>,
    path: ItemPath,
    file: &Path,
    read: &dyn Fn(&Path) -> Option<String>,
) -> Result<()> {
    let text = read(file).with_context(|| format!("cannot read {}", file.display()))?;
    let syntax = syn::parse_file(&text).with_context(|| format!("cannot parse {}", file.display()))?;
    let mut module = Module { file: file.into(), ..Module::default() };
    module.visit_file(&syntax);
    let folder = if path.is_empty() || file.ends_with("mod.rs") {
        file.with_file_name("")
    } else {
        file.with_extension("")
    };
    for item in &syntax.items {
        module.defined.extend(name_of(item));
        if let Item::Mod(child @ ItemMod { content: None, ident, .. }) = item
            && !is_test(child)
        {
            let flat = folder.join(format!("{ident}.rs"));
            let file = if read(&flat).is_some() { flat } else { folder.join(format!("{ident}/mod.rs")) };
            add_module(modules, [&path[..], &[ident.to_string()]].concat(), &file, read)?;
        }
    }
    modules.insert(path, module);
    Ok(())
}

/// The module that defines what a path in the module `from` names, if that is in this crate.
fn owner(
    modules: &BTreeMap<ItemPath, Module>,
    from: &[String],
    written: &[String],
    depth: usize,
) -> Option<ItemPath> {
    const MOST_RE_EXPORTS: usize = 8;
    let is_child = |module: &[String], name: &String| {
        modules.contains_key(&[module, std::slice::from_ref(name)].concat())
    };
    let (mut at, mut rest) = (from.to_vec(), written);
    while let [first, further @ ..] = rest {
        match &**first {
            "crate" => at.clear(),
            "super" => _ = at.pop()?,
            "self" => {}
            _ if is_child(&at, first) => at.push(first.clone()),
            _ => break,
        }
        rest = further;
    }
    // A path that starts elsewhere is another crate's, or was imported by a `use`, which has been counted.
    if rest.len() == written.len() || depth > MOST_RE_EXPORTS {
        return None;
    }
    let (module, Some(name)) = (&modules[&at], rest.first().filter(|&name| name != "*")) else {
        return Some(at);
    };
    if module.defined.contains(name) {
        return Some(at);
    }
    module.imports.iter().filter(|(local, _)| local == name || local == "*").find_map(|(local, path)| {
        let kept = &path[..path.len() - usize::from(local == "*")];
        owner(modules, &at, &[kept, if local == "*" { rest } else { &rest[1..] }].concat(), depth + 1)
    })
}

fn name_of(item: &Item) -> Option<String> {
    let name = match item {
        Item::Const(item) => &item.ident,
        Item::Enum(item) => &item.ident,
        Item::Fn(item) => &item.sig.ident,
        Item::Macro(item) => item.ident.as_ref()?,
        Item::Static(item) => &item.ident,
        Item::Struct(item) => &item.ident,
        Item::Trait(item) => &item.ident,
        Item::Type(item) => &item.ident,
        _ => return None,
    };
    Some(name.to_string())
}

fn is_test(module: &ItemMod) -> bool {
    module.ident == "tests"
}

impl Module {
    fn add_use(&mut self, mut path: ItemPath, tree: &UseTree) {
        let (name, local) = match tree {
            UseTree::Path(more) => {
                return self.add_use([path, vec![more.ident.to_string()]].concat(), &more.tree);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.add_use(path.clone(), tree));
            }
            UseTree::Name(name) => (name.ident.to_string(), name.ident.to_string()),
            UseTree::Rename(rename) => (rename.ident.to_string(), rename.rename.to_string()),
            UseTree::Glob(_) => ("*".into(), "*".into()),
        };
        path.push(name);
        self.paths.push(path.clone());
        self.imports.push((local, path));
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &ItemUse) {
        self.add_use(Vec::new(), &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.paths.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }

    /// A module within a file is that file's own, so its `super` is the file itself.
    fn visit_item_mod(&mut self, item: &ItemMod) {
        let mut inner = Self::default();
        if !is_test(item) {
            visit::visit_item_mod(&mut inner, item);
        }
        self.paths.extend(inner.paths.into_iter().filter(|path| path[0] == "crate"));
    }

    /// `pub(super)` and `pub(in path)` import nothing.
    fn visit_vis_restricted(&mut self, _: &syn::VisRestricted) {}
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sizes(files: &[(&str, &str)]) -> Vec<usize> {
        let read = |file: &Path| {
            files.iter().find(|(name, _)| Path::new(name) == file).map(|(_, text)| text.to_string())
        };
        cycles(Path::new("src/lib.rs"), &read).unwrap().iter().map(Vec::len).collect()
    }

    #[test]
    fn a_cycle_is_found_through_re_exports_and_inline_paths() {
        let root = ("src/lib.rs", "mod a; mod b; pub use a::A; pub use b::*; pub use other::C;");
        let a = ("src/a.rs", "use crate::{B, C}; pub struct A(B, C);");
        assert_eq!(sizes(&[root, a, ("src/b/mod.rs", "pub struct B(crate::C);")]), [0; 0]);
        assert_eq!(sizes(&[root, a, ("src/b/mod.rs", "pub struct B(Box<crate::A>);")]), [2]);
        assert_eq!(sizes(&[root, a, ("src/b/mod.rs", "pub struct B; mod tests { use crate::A; }")]), [0; 0]);
    }

    #[test]
    fn a_parent_and_a_child_that_use_each_other_are_a_cycle() {
        let root = ("src/lib.rs", "mod a; struct Shared; fn run() { a::run() }");
        assert_eq!(sizes(&[root, ("src/a.rs", "use super::Shared; pub fn run() {}")]), [2]);
    }
}
