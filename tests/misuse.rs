//! The usual mistakes do not compile, and the compiler's message names the cure.
//!
//! Each program is a binary of one scratch crate, which is checked once for all the tests.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

const PRELUDE: &str = "
    #![allow(unused)]
    use std::future::{pending, ready};
    use std::time::Duration;
    use futures::{StreamExt, stream};
    use lockset::backon::ConstantBuilder;
    use lockset::{Checkpoint, LockSet, LockStreamExt};

    struct NotClone;
    const SECOND: Duration = Duration::from_secs(1);
";
const LOCALS: &str = r#"
    let (set, checkpoint) = (LockSet::<u64>::new("set"), Checkpoint::new());
    let policy = ConstantBuilder::new();
    let lock = stream::iter([7_u64]).lock_by(&set, |n| *n);
    let unclonable = stream::iter([NotClone]).lock_by(&set, |_| 7);
"#;

const AFTER: &str = "goes after `process` or `try_process`";
const BEFORE: &str = "goes before `process` or `try_process`";
const CLONE: &str = "derive `Clone` for the record or put it in an `Arc`";
const NOT_A_STREAM: &str = "follow it with `process` or `try_process`";

/// Makes a test of each mistake, from its code and the cure that its first error must name.
macro_rules! mistakes {
    ($($name:ident: $code:literal => $cure:expr,)*) => {
        const MISTAKES: &[(&str, &str)] = &[$((stringify!($name), $code)),*];
        $(#[test]
        fn $name() {
            assert_names_the_cure(stringify!($name), $cure);
        })*
    };
}

mistakes! {
    retry_after_process: "lock.process(8, ready).retry(policy, |_| true)" => "use `try_process`",
    retry_after_process_with:
        "lock.process_with(8, |n, _| ready(n)).retry(policy, |_| true)" => "use `try_process`",

    retry_before_process:
        "lock.retry(policy, |_| true).try_process(8, |n, _| ready(Ok::<_, ()>(n)))" => AFTER,
    checkpoint_before_process: "lock.checkpoint(&checkpoint, |n| *n).process(8, ready)" => AFTER,
    in_input_order_before_process: "lock.in_input_order(8).process(8, ready)" => AFTER,

    named_after_process: "lock.process(8, ready).named(\"a\")" => BEFORE,
    owner_after_process: "lock.process(8, ready).owner(\"a\")" => BEFORE,
    max_waiting_after_process: "lock.process(8, ready).max_waiting(8)" => BEFORE,
    max_held_after_process: "lock.process(8, ready).max_held(8)" => BEFORE,
    refuse_when_full_after_process: "lock.process(8, ready).refuse_when_full()" => BEFORE,
    max_waiting_per_key_after_process: "lock.process(8, ready).max_waiting_per_key(8)" => BEFORE,
    max_wait_after_process: "lock.process(8, ready).max_wait(SECOND)" => BEFORE,
    lease_after_process: "lock.process(8, ready).lease(SECOND)" => BEFORE,
    lease_after_try_process:
        "lock.try_process(8, |n, _| ready(Ok::<_, ()>(n))).lease(SECOND)" => BEFORE,
    drain_on_after_process: "lock.process(8, ready).drain_on(pending::<()>(), SECOND)" => BEFORE,
    with_error_port_after_process: "lock.process(8, ready).with_error_port()" => BEFORE,
    shared_if_after_process: "lock.process(8, ready).shared_if(|n, _| *n == 7)" => BEFORE,
    in_chunks_after_process: "lock.process(8, ready).in_chunks(8)" => BEFORE,

    a_record_that_is_not_clone_under_a_lease: "unclonable.lease(SECOND).process(8, ready)" => CLONE,
    a_chunk_that_is_not_clone_under_a_lease:
        "unclonable.lease(SECOND).in_chunks(8).process(8, ready)" => CLONE,
    a_record_that_is_not_clone_in_try_process:
        "unclonable.try_process(8, |_, _| ready(Ok::<_, ()>(())))" => "#[derive(Clone)]",

    unlock_after_process: "lock.process(8, ready).unlock()" => "`process` unlocks by itself",
    unlock_after_try_process:
        "lock.try_process(8, |n, _| ready(Ok::<_, ()>(n))).unlock()" => "`process` unlocks by itself",

    chunks_passed_as_a_stream: "StreamExt::count(lock.in_chunks(8))" => NOT_A_STREAM,
    next_on_chunks:
        "let mut chunks = lock.in_chunks(8); async { while let Some(_) = chunks.next().await {} }"
        => NOT_A_STREAM,
    map_on_chunks: "lock.in_chunks(8).map(|chunk| chunk.len())" => NOT_A_STREAM,
    for_each_on_chunks: "lock.in_chunks(8).for_each(|chunk| ready(()))" => NOT_A_STREAM,
    collect_on_chunks: "async { let _: Vec<_> = lock.in_chunks(8).collect().await; }" => NOT_A_STREAM,
    collect_with_a_type_on_chunks: "lock.in_chunks(8).collect::<Vec<_>>()" => NOT_A_STREAM,
    unlock_on_chunks: "lock.in_chunks(8).unlock()" => NOT_A_STREAM,
}

/// The same calls in their right places.
const CONTROL: &str = "
    unclonable.max_wait(SECOND).process(8, ready).count();
    lock.lease(SECOND)
        .in_chunks(8)
        .try_process(8, |chunk, _| ready(Ok::<_, ()>(chunk)))
        .retry(policy, |_| true)
        .checkpoint(&checkpoint, |n| *n)
        .in_input_order(8)
        .count()
";

/// What Cargo printed: the compiler's messages as text, and what it checked as JSON.
struct Check {
    messages: String,
    artifacts: String,
}

static CHECK: LazyLock<Check> = LazyLock::new(|| {
    let lockset = Path::new(env!("CARGO_MANIFEST_DIR"));
    let scratch = Path::new(env!("CARGO_TARGET_TMPDIR")).join("misuse");
    _ = fs::remove_dir_all(scratch.join("src"));
    fs::create_dir_all(scratch.join("src/bin")).unwrap();
    let manifest = format!(
        r#"
        package = {{ name = "misuse", edition = "2024" }}
        [dependencies]
        futures = "0.3"
        lockset = {{ path = {lockset:?}, default-features = false }}
        [workspace]
        "#
    );
    fs::write(scratch.join("Cargo.toml"), manifest).unwrap();
    fs::copy(lockset.join("Cargo.lock"), scratch.join("Cargo.lock")).unwrap();
    for (name, code) in MISTAKES.iter().chain([&("control", CONTROL)]) {
        let program = format!("{PRELUDE}\nfn main() {{{LOCALS}\n{code};\n}}\n");
        fs::write(scratch.join(format!("src/bin/{name}.rs")), program).unwrap();
    }
    let output = Command::new(env!("CARGO"))
        .args(["check", "--bins", "--keep-going", "--offline", "--quiet", "--color=never"])
        .args(["--message-format=json-render-diagnostics", "--target-dir=target"])
        .current_dir(scratch)
        .output()
        .unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Check { messages: text(output.stderr), artifacts: text(output.stdout) }
});

/// Only the first error counts, since that is the one that people read.
#[track_caller]
fn assert_names_the_cure(program: &str, cure: &str) {
    let file = format!("{}{program}.rs:", std::path::MAIN_SEPARATOR);
    let first = CHECK.messages.split("\nerror").find(|error| error.contains(&file));
    let first = first.unwrap_or_else(|| panic!("it has no error in:\n{}", CHECK.messages));
    assert!(first.contains(cure), "{cure:?} is not in:\nerror{first}");
}

#[test]
fn the_same_calls_compile_in_their_right_places() {
    assert!(CHECK.artifacts.contains(r#""name":"control""#), "{}", CHECK.messages);
}
