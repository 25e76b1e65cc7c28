//! The modules of `src/store` do not import each other in a circle.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// The first word of each path that follows `prefix`, alone or in braces.
fn names_after(code: &str, prefix: &str) -> Vec<String> {
    let paths = code.split(prefix).skip(1).flat_map(|rest| match rest.strip_prefix('{') {
        Some(group) => group.split(';').next().unwrap().split(',').collect(),
        None => vec![rest],
    });
    let is_in_word = |c: &char| c.is_alphanumeric() || *c == '_';
    paths.map(|path| path.trim().chars().take_while(is_in_word).collect()).collect()
}

/// What a file, or all the files of a folder, name in `src/store`.
fn imports(path: &Path, is_top: bool) -> Vec<String> {
    if path.is_dir() {
        let files = path.read_dir().unwrap().map(|entry| entry.unwrap().path());
        return files.flat_map(|file| imports(&file, file.ends_with("mod.rs"))).collect();
    }
    let text = std::fs::read_to_string(path).unwrap();
    let code: String = text.lines().filter(|line| !line.trim().starts_with("//")).collect();
    let prefixes = ["crate::store::"].into_iter().chain(is_top.then_some("super::"));
    prefixes.flat_map(|prefix| names_after(&code, prefix)).collect()
}

#[test]
fn there_is_no_circle() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/store");
    let mut modules = BTreeMap::new();
    for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        modules.insert(path.file_stem().unwrap().display().to_string(), imports(&path, true));
    }
    assert!(modules["db"].contains(&"sql".into()));
    // What is left is in a circle, or imports one.
    for _ in 0..modules.len() {
        let left: BTreeSet<_> = modules.keys().cloned().collect();
        modules.retain(|name, imports| imports.iter().any(|it| it != name && left.contains(it)));
    }
    assert_eq!(Vec::from_iter(modules.keys()), [""; 0]);
}
