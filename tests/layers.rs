//! A folder of `src/` names only the folders below it, and the table knows nothing of its users.

use std::collections::BTreeMap;
use std::path::Path;

/// From the bottom up. Folders of one rank may name each other.
const RANKS: [&[&str]; 5] =
    [&["table"], &["metrics"], &["set"], &["stream"], &["arrow", "kafka", "spill", "store"]];
/// The public error enum has a variant for the errors of each top folder.
const ERROR_ENUM: &str = "stream/error.rs";
const NOT_IN_THE_TABLE: [&str; 7] =
    ["waker", "mutex", "instant", "store", "partition", "arrow", "kafka"];

/// The text of each Rust file, by its path within `src/`.
type Sources = BTreeMap<String, String>;

fn sources() -> Sources {
    fn read(folder: &Path, prefix: &str, sources: &mut Sources) {
        for entry in folder.read_dir().unwrap().map(Result::unwrap) {
            let name = format!("{prefix}{}", entry.file_name().display());
            if entry.path().is_dir() {
                read(&entry.path(), &format!("{name}/"), sources);
            } else if name.ends_with(".rs") {
                sources.insert(name, std::fs::read_to_string(entry.path()).unwrap());
            }
        }
    }
    let mut sources = Sources::new();
    read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), "", &mut sources);
    sources
}

fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// Splits code into words, literals, `::` and other punctuation, and leaves out the comments.
fn tokens(mut code: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    while let Some(first) = code.chars().next() {
        let through = |end: &str, from: usize| {
            code[from..].find(end).map_or(code.len(), |at| from + at + end.len())
        };
        let length = match code.as_bytes() {
            [b'/', b'/', ..] => through("\n", 2),
            [b'/', b'*', ..] => through("*/", 2),
            [b'r', b'"', ..] => through("\"", 2),
            [b'r', b'#', b'"', ..] => through("\"#", 3),
            [b'"', ..] => string_length(code),
            [b'\'', b'\\', ..] => through("'", 3),
            [b'\'', _, b'\'', ..] => 3,
            [b':', b':', ..] => 2,
            _ if is_in_word(first) => code.find(|c| !is_in_word(c)).unwrap_or(code.len()),
            _ => first.len_utf8(),
        };
        let (token, rest) = code.split_at(length);
        if !(first.is_whitespace() || token.starts_with("//") || token.starts_with("/*")) {
            tokens.push(token);
        }
        code = rest;
    }
    tokens
}

fn string_length(code: &str) -> usize {
    let mut end = 1;
    while code.as_bytes()[end] != b'"' {
        end += if code.as_bytes()[end] == b'\\' { 2 } else { 1 };
    }
    end + 1
}

/// The paths that start at the first token, one for each member of a group, with the name that
/// each is imported as.
fn paths<'a>(tokens: &mut &[&'a str], mut path: Vec<&'a str>) -> Vec<(Vec<&'a str>, &'a str)> {
    let mut take = |token| tokens.first() == Some(&token) && tokens.split_off_first().is_some();
    if take("{") {
        let mut members = Vec::new();
        while tokens.first().is_some_and(|token| *token != "}") {
            members.extend(paths(tokens, path.clone()));
            *tokens = tokens.strip_prefix(&[","]).unwrap_or(tokens);
        }
        tokens.split_off_first();
        return members;
    }
    let mut name = *tokens.split_off_first().expect("a path does not end in `::`");
    path.push(name);
    match *tokens {
        ["::", rest @ ..] => {
            *tokens = rest;
            return paths(tokens, path);
        }
        ["as", alias, rest @ ..] => (name, *tokens) = (alias, rest),
        _ => {}
    }
    vec![(path, name)]
}

/// The folder behind each name that `lib.rs` re-exports.
fn re_exports(lib: &str) -> BTreeMap<&str, &str> {
    let tokens = tokens(lib);
    let imports = (0..tokens.len()).filter_map(|at| tokens[at..].strip_prefix(&["pub", "use"]));
    let paths = imports.flat_map(|mut import| paths(&mut import, Vec::new()));
    let folder = |(path, name): (Vec<_>, _)| {
        Some((name, path.into_iter().find(|segment| !["self", "crate"].contains(segment))?))
    };
    paths.filter_map(folder).collect()
}

/// The names at the crate's root that a file reaches, through `crate` or through enough `super`s.
fn root_names<'a>(file: &str, tokens: &[&'a str]) -> Vec<&'a str> {
    let depth = file.trim_end_matches("/mod.rs").split('/').count();
    // For each open brace, whether it is that of a module.
    let mut braces = Vec::new();
    let mut names = Vec::new();
    for (at, token) in tokens.iter().enumerate() {
        match (*token, &tokens[..at], tokens.get(at + 1)) {
            ("{", before, _) => braces.push(matches!(before, [.., "mod", _])),
            ("}", ..) => _ = braces.pop(),
            (_, [.., "::"], _) => {}
            ("crate" | "super", _, Some(&"::")) => {
                let depth = depth + braces.iter().filter(|is_module| **is_module).count();
                for (path, _) in paths(&mut &tokens[at..], Vec::new()) {
                    let supers = path.iter().take_while(|segment| **segment == "super").count();
                    match supers {
                        0 => names.push(path[1]),
                        _ if supers == depth => names.extend(path.get(supers)),
                        _ => {}
                    }
                }
            }
            _ => {}
        }
    }
    names
}

fn rank(folder: &str) -> Option<usize> {
    RANKS.iter().position(|folders| folders.contains(&folder))
}

/// Each place where a folder names one above it.
fn upward_names(sources: &Sources) -> Vec<String> {
    let (re_exports, top) = (re_exports(&sources["lib.rs"]), RANKS.len() - 1);
    let mut found = Vec::new();
    for (file, code) in sources {
        let tokens = tokens(code);
        let own = match file.split_once('/') {
            None => continue,
            // The command is a crate of its own, so the compiler keeps it from all else that is private.
            Some(("bin", _)) => {
                found.extend(tokens.contains(&"internals").then(|| format!("{file}: internals")));
                continue;
            }
            Some(_) if file == ERROR_ENUM => top,
            Some((folder, _)) => rank(folder).unwrap_or_else(|| panic!("`{folder}` has no rank")),
        };
        for name in root_names(file, &tokens) {
            let named = match name {
                // Each of these can bring in names from any folder.
                "*" | "self" | "internals" => Some(top),
                _ => rank(re_exports.get(name).unwrap_or(&name)),
            };
            found.extend((named > Some(own)).then(|| format!("{file}: {name}")));
        }
    }
    found
}

/// The words of an identifier or a literal, in lower case.
fn words(token: &str) -> Vec<String> {
    let mut spaced = String::new();
    for c in token.chars() {
        if c.is_uppercase() && spaced.ends_with(char::is_lowercase) {
            spaced.push(' ');
        }
        spaced.push(if c.is_alphabetic() { c } else { ' ' });
    }
    spaced.split_whitespace().map(str::to_lowercase).collect()
}

/// Each word in the table's code, outside its tests, that belongs to its users.
fn foreign_words(sources: &Sources) -> Vec<String> {
    let mut found = Vec::new();
    for (file, code) in sources {
        if file.starts_with("table/") && !file.starts_with("table/tests/") {
            let code = code.split("#[cfg(test)]\nmod tests {").next().unwrap();
            let words = tokens(code).into_iter().flat_map(words);
            let foreign =
                words.filter(|word| NOT_IN_THE_TABLE.contains(&word.trim_end_matches('s')));
            found.extend(foreign.map(|word| format!("{file}: {word}")));
        }
    }
    found
}

#[test]
fn no_folder_names_one_above_it() {
    assert_eq!(upward_names(&sources()), [""; 0]);
}

#[test]
fn the_table_has_no_word_of_its_users() {
    assert_eq!(foreign_words(&sources()), [""; 0]);
}

/// What a check finds in a crate that has the real `lib.rs` and one planted file.
fn planted(check: fn(&Sources) -> Vec<String>, file: &str, code: &str) -> String {
    let files = [("lib.rs", include_str!("../src/lib.rs")), (file, code)];
    let found = check(&files.map(|(file, code)| (file.into(), code.into())).into());
    found.join(" ").replace(&format!("{file}: "), "")
}

#[test]
fn a_planted_name_from_above_is_found_however_it_is_written() {
    for (file, code, expected) in [
        ("table/a.rs", "use crate::set::Guard;", "set"),
        ("table/a.rs", "fn f() -> crate::Metrics {}", "Metrics"),
        ("table/a.rs", "use crate::{Reason, table::{A, B}, Lock as L, set::{self}};", "Lock set"),
        ("table/a.rs", "use crate::*;", "*"),
        ("table/a.rs", "use super::super::metrics::nanos;", "metrics"),
        ("table/mod.rs", "use super::{stream::Lock, Reason};", "stream"),
        ("table/a.rs", "mod tests { use super::super::super::Guard; }", "Guard"),
        ("metrics/a.rs", "let a = ('\"', \"//\\\"\", crate::LockSet::<u8>::new());", "LockSet"),
        ("set/a.rs", "macro_rules! m { () => { $crate::internals::Granter } }", "internals"),
        ("stream/a.rs", "use crate::{arrow::A, kafka::K, store::S};", "arrow kafka store"),
        ("bin/lockset/a.rs", "use lockset::{Lock, internals::Granter};", "internals"),
    ] {
        assert_eq!(planted(upward_names, file, code), expected, "{file}: {code}");
    }
}

#[test]
fn comments_and_names_from_below_are_allowed() {
    for (file, code) in [
        ("table/a.rs", "/// See [`crate::Lock`].\n/* crate::set */ pub(crate) use crate::Reason;"),
        ("table/mod.rs", "mod tests { use super::*; }"),
        ("set/a.rs", "use crate::{Metrics, nonzero, table::Table}; use futures::stream::iter;"),
        ("stream/error.rs", "use crate::store::StoreError;"),
        ("store/a.rs", "use crate::{Lock, arrow::Batches};"),
    ] {
        assert_eq!(planted(upward_names, file, code), "", "{file}: {code}");
    }
}

#[test]
fn a_planted_word_is_found_in_the_tables_code_and_nowhere_else() {
    for (file, code, expected) in [
        ("table/a.rs", "struct A { wakers: MutexGuard<Instant> }", "wakers mutex instant"),
        ("table/a.rs", "fn on_store(_: KafkaPartition) {}", "store kafka partition"),
        ("table/a.rs", "#[cfg(feature = \"arrow\")] fn f() {}", "arrow"),
        ("table/a.rs", "// No waker.\nfn restore_narrow() {}", ""),
        ("table/a.rs", "#[cfg(test)]\nmod tests { use std::sync::Mutex; }", ""),
        ("table/tests/a.rs", "use std::time::Instant;", ""),
        ("set/a.rs", "use std::task::Waker;", ""),
    ] {
        assert_eq!(planted(foreign_words, file, code), expected, "{file}: {code}");
    }
}
