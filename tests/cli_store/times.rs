//! Times in the commands' options.

use crate::support::Shell;

#[test]
fn every_option_refuses_a_capital_m_and_a_time_that_is_too_long() {
    let shell = Shell::on_sqlite();
    shell.write("in.csv", "k\n1\n");
    for (before, after) in [
        ("exec a --wait", "-- true"),
        ("exec a --timeout", "-- true"),
        ("exec a --kill-after", "-- true"),
        ("exec a --lease", "-- true"),
        ("lock a --lease", ""),
        ("touch a --token 1 --lease", ""),
        ("types add a --wait", ""),
        ("run in.csv -k k --timeout", "-- true"),
        ("run in.csv -k k --kill-after", "-- true"),
        ("run in.csv -k k --retry-delay", "-- true"),
        ("run in.csv -k k --lease", "-- true"),
    ] {
        for (time, cause) in
            [("5M", "5m for minutes"), ("18446744073709551615s 999999999ns 1ns", "1000 years")]
        {
            let words = before.split(' ').chain([time]).chain(after.split_whitespace());
            shell.start(&words.collect::<Vec<_>>()).end().with(2).saying(cause);
        }
    }
    assert!(!shell.has("locks.db"));
}
