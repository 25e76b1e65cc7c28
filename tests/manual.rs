//! Every Rust block in the manual is a doctest, and every link in it leads somewhere.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).canonicalize().unwrap()
}

fn read(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path())
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|it| it == extension)
}

fn pages() -> impl Iterator<Item = PathBuf> {
    let docs = entries(&root().join("docs")).filter(|path| has_extension(path, "md"));
    docs.chain([root().join("README.md")])
}

/// The files that the sources in `directory` include as documentation.
fn included(directory: &Path) -> BTreeSet<PathBuf> {
    let mut found = BTreeSet::new();
    for path in entries(directory) {
        if path.is_dir() {
            found.extend(included(&path));
        } else if has_extension(&path, "rs") {
            for line in read(&path).lines().filter(|line| line.trim_start().starts_with('#')) {
                let rest = line.split_once("[doc = include_str!(\"").map(|it| it.1);
                let name = rest.and_then(|rest| rest.split('"').next());
                found.extend(name.map(|name| directory.join(name).canonicalize().unwrap()));
            }
        }
    }
    found
}

/// What follows each opening fence, such as `rust,no_run`, and the lines outside the blocks.
fn fences_and_prose(page: &str) -> (Vec<&str>, Vec<&str>) {
    let (mut fences, mut prose, mut is_inside) = (Vec::new(), Vec::new(), false);
    for line in page.lines() {
        let trimmed = line.trim();
        match trimmed.strip_prefix("```").or(trimmed.strip_prefix("~~~")) {
            Some(fence) => {
                fences.extend((!is_inside).then_some(fence.trim()));
                is_inside = !is_inside;
            }
            None if is_inside => {}
            None => prose.push(line),
        }
    }
    (fences, prose)
}

/// Why some of a page's Rust would not be compiled. Only known fences pass, since one such as
/// `rs` or `rust,ignore` looks like Rust to a reader and is passed over by rustdoc.
fn fault(page: &str, is_included: bool) -> Option<String> {
    fences_and_prose(page).0.into_iter().find_map(|fence| match fence {
        "rust" | "rust,no_run" if is_included => None,
        "rust" | "rust,no_run" => Some("add it to `mod manual` in src/lib.rs".to_owned()),
        "console" | "json" | "python" | "sh" | "sql" | "text" | "toml" | "yaml" => None,
        other => Some(format!("a block is marked {other:?}, which is not known to be checked")),
    })
}

fn links(page: &str) -> Vec<&str> {
    let targets = fences_and_prose(page).1.into_iter().flat_map(|line| line.split("](").skip(1));
    targets.filter_map(|rest| rest.split(')').next()).filter(|it| !it.contains("://")).collect()
}

/// The anchors that GitHub gives to a page's headings.
fn anchors(page: &str) -> Vec<String> {
    let headings = fences_and_prose(page).1.into_iter().filter(|line| line.starts_with('#'));
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|it: char| !it.is_alphanumeric() && !"-_".contains(it), "")
    };
    headings.map(anchor).collect()
}

#[test]
fn every_rust_block_is_a_doctest() {
    let included = included(&root().join("src"));
    for path in pages() {
        assert_eq!(fault(&read(&path), included.contains(&path)), None, "{}", path.display());
    }
}

#[test]
fn a_block_that_would_not_be_compiled_is_found() {
    let block = |fence| format!("Text.\n\n```{fence}\nlet x = 1;\n```\n");
    assert_eq!(fault(&block("rust"), true), None);
    assert_eq!(fault(&block("sh"), false), None);
    assert!(fault(&block("rust"), false).is_some());
    for fence in ["rust,ignore", "ignore", "rust,compile_fail", "rs", ""] {
        assert!(fault(&block(fence), true).is_some(), "{fence}");
    }
}

#[test]
fn every_link_leads_somewhere() {
    let mut broken = Vec::new();
    for path in pages() {
        // The package leaves the benchmarks out.
        for link in links(&read(&path)).into_iter().filter(|link| !link.contains("benches/")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_anchor = || anchors(&read(&target)).iter().any(|it| it == anchor);
            if !(target.exists() && (anchor.is_empty() || has_anchor())) {
                broken.push(format!("{}: {link}", path.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_readme_lists_every_page_and_example() {
    let readme = read(&root().join("README.md"));
    let linked: BTreeSet<_> = links(&readme).into_iter().map(|link| root().join(link)).collect();
    let examples = entries(&root().join("examples")).filter(|path| has_extension(path, "rs"));
    for path in pages().chain(examples).filter(|path| !path.ends_with("README.md")) {
        assert!(linked.contains(&path), "{} is not in the README", path.display());
    }
}
