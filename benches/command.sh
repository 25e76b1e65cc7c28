#!/usr/bin/env bash
# Measures `lockset run` beside xargs and GNU parallel. Needs GNU parallel and GNU time.
#   cargo build --profile optimised --features cli
#   benches/command.sh target/optimised/lockset [jobs] [workers] [memory]
set -euo pipefail
lockset=$(realpath "$1")
shift
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# rows COUNT KEYS
rows() { awk -v n="$1" -v k="$2" 'BEGIN { print "id,account,amount"; for (i = 0; i < n; i++) print i "," i * 7919 % k "," i % 997 ".50" }'; }

# rate LABEL RECORDS COMMAND...: the median of three runs
rate() {
  local label=$1 records=$2 start
  shift 2
  for _ in 1 2 3; do
    start=$(date +%s%N)
    "$@" >/dev/null
    echo $((records * 1000000000 / ($(date +%s%N) - start)))
  done | sort -n | sed -n "2s|.*|$label: & records a second|p"
}

jobs() {
  rows 4000 1000 >in.csv
  tail -n +2 in.csv | cut -d, -f2 >accounts
  head -n 500 accounts >few
  for j in 4 16; do
    rate "lockset -j $j" 4000 "$lockset" run in.csv -q --key account -j $j -- true '{account}'
    rate "xargs -P $j" 4000 xargs -a accounts -n 1 -P $j true
    rate "parallel -j $j" 500 parallel --will-cite -a few -j $j true
  done
}

workers() {
  rows 300000 1000 >in.csv
  for j in 1 4 16; do
    rate "lockset --worker -j $j" 300000 "$lockset" run in.csv -q --key account --worker -j $j -- cat
  done
}

memory() {
  for records in 1000000 10000000; do
    rows $records $records >in.csv
    command time -f "$records records, each with its own key: %M KiB at most, %e s" \
      "$lockset" run in.csv -q --key account --worker -j 16 -- cat >/dev/null
  done
}

for part in ${*:-jobs workers memory}; do "$part"; done
