//! Public data sets through the Locks. Run with
//! `cargo test --features test-extras --test real_data -- --ignored`.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, UInt64Type};
use arrow_array::{Array, ArrayRef, RecordBatch, UInt64Array};
use arrow_cast::display::array_value_to_string;
use arrow_csv::ReaderBuilder;
use arrow_ipc::reader::StreamReader;
use arrow_ord::sort::{SortColumn, lexsort_to_indices};
use arrow_schema::ArrowError;
use arrow_schema::{DataType, Field, Schema};
use arrow_select::take::take_record_batch;
use futures::{FutureExt, Stream, StreamExt, TryStreamExt, future, stream};
use lockset::arrow::{BatchLockSet, BatchStreamExt, KeyError};
use lockset::{LockSet, LockStreamExt};

fn data(path: &str) -> PathBuf {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../shared/data")).join(path)
}

/// Reads a CSV file whose columns are text, but for those in `typed`.
fn read_csv(mut file: impl Read, delimiter: char, typed: &[(&str, DataType)]) -> RecordBatch {
    let mut text = String::new();
    file.read_to_string(&mut text).unwrap();
    let field = |name: &str| {
        let name = name.trim_matches('"');
        let data_type = typed.iter().find(|column| column.0 == name).map(|column| column.1.clone());
        Field::new(name, data_type.unwrap_or(DataType::Utf8), true)
    };
    let fields: Vec<_> = text.lines().next().unwrap().split(delimiter).map(field).collect();
    let reader = ReaderBuilder::new(Arc::new(Schema::new(fields)))
        .with_header(true)
        .with_delimiter(delimiter as u8)
        .with_batch_size(100_000);
    reader.build(text.as_bytes()).unwrap().next().unwrap().unwrap()
}

fn in_batches(all: &RecordBatch) -> impl Stream<Item = Result<RecordBatch, ArrowError>> {
    let batch = |start| Ok(all.slice(start, (all.num_rows() - start).min(700)));
    stream::iter((0..all.num_rows()).step_by(700).map(batch))
}

fn set_of(field: &Field) -> Result<BatchLockSet, KeyError> {
    BatchLockSet::try_new("real", Arc::new(Schema::new(vec![field.clone()])))
}

fn numbers<'a>(batch: &'a RecordBatch, name: &str) -> &'a [u64] {
    batch[name].as_primitive::<UInt64Type>().values()
}

/// Waits a varying time, so that only the Lock keeps records in order.
async fn round_trip(seed: u64) {
    tokio::time::sleep(Duration::from_millis(fastrand::Rng::with_seed(seed).u64(1..20))).await;
}

struct Posting {
    account: u64,
    cents: i128,
    stated_balance: i128,
}

fn berka() -> RecordBatch {
    let money = DataType::Decimal128(12, 2);
    let typed = [("account_id", DataType::UInt64), ("amount", money.clone()), ("balance", money)];
    read_csv(File::open(data("berka/trans.prefix.chained.asc")).unwrap(), ';', &typed)
}

fn postings(batch: &RecordBatch) -> Vec<Posting> {
    let cents = |name: &str, row| batch[name].as_primitive::<Decimal128Type>().value(row);
    let posting = |(row, kind)| Posting {
        account: numbers(batch, "account_id")[row],
        cents: cents("amount", row) * if kind == Some("PRIJEM") { 1 } else { -1 },
        stated_balance: cents("balance", row),
    };
    batch["type"].as_string::<i32>().iter().enumerate().map(posting).collect()
}

#[derive(Default)]
struct Bank {
    balances: RefCell<HashMap<u64, i128>>,
    /// For each posting, how far the running balance was from the bank's.
    gaps: RefCell<Vec<i128>>,
}

impl Bank {
    async fn post(&self, postings: Vec<Posting>) {
        let read = |p: &Posting| (p.account, *self.balances.borrow().get(&p.account).unwrap_or(&0));
        let mut balances: HashMap<_, _> = postings.iter().map(read).collect();
        round_trip(postings[0].stated_balance as u64).await;
        for posting in postings {
            let balance = balances.get_mut(&posting.account).unwrap();
            *balance += posting.cents;
            self.gaps.borrow_mut().push((*balance - posting.stated_balance).abs());
        }
        self.balances.borrow_mut().extend(balances);
    }

    /// The bank rounded its balances by up to 0.70.
    fn wrong_balances(self) -> usize {
        assert_eq!((self.gaps.borrow().len(), self.balances.borrow().len()), (46_997, 1_229));
        self.gaps.into_inner().into_iter().filter(|&gap| gap > 70).count()
    }
}

#[tokio::test(start_paused = true)]
#[ignore = "needs ../shared/data"]
async fn a_banks_running_balances_are_right_with_a_lock_and_wrong_without() {
    let (file, accounts) = (berka(), LockSet::new("accounts"));
    let input = || stream::iter(postings(&file));
    let lock = || input().lock_by(&accounts, |posting| posting.account);
    let [unlocked, process, chunks, pair] = <[Bank; 4]>::default();

    input().for_each_concurrent(256, |posting| unlocked.post(vec![posting])).await;
    lock().process(256, |posting| process.post(vec![posting])).count().await;
    lock().in_chunks(10).process(256, |chunk| chunks.post(chunk)).count().await;
    let locked = lock().max_waiting(100).map(|locked| locked.into_parts());
    let posted = locked.map(|(posting, guard)| pair.post(vec![posting]).map(|()| drop(guard)));
    posted.buffer_unordered(256).count().await;

    assert!(unlocked.wrong_balances() > 1000);
    assert_eq!([process, chunks, pair].map(Bank::wrong_balances), [0; 3]);
}

#[tokio::test(start_paused = true)]
#[ignore = "needs ../shared/data"]
async fn a_banks_running_balances_are_right_in_batches() {
    let file = berka();
    let accounts = set_of(file.schema().field_with_name("account_id").unwrap()).unwrap();
    let key = accounts.bind(&file.schema(), &["account_id"]).unwrap();
    for chunk in [1, 10] {
        let lock = || in_batches(&file).lock_batches(key.clone()).in_chunks(chunk);
        let [process, pair] = <[Bank; 2]>::default();
        let posted = lock().process(8, |batch| process.post(postings(&batch)));
        posted.try_collect::<()>().await.unwrap();
        let posted = lock().max_waiting(500).map_ok(|b| pair.post(postings(&b)).map(|()| Ok(b)));
        let unlocked = posted.try_buffer_unordered(8).unlock_batches();
        unlocked.try_for_each(|_| future::ok(())).await.unwrap();
        assert_eq!([process, pair].map(Bank::wrong_balances), [0; 2]);
    }
}

struct Transfer {
    from: Option<String>,
    /// `None` where a contract is made.
    to: Option<String>,
    nonce: u64,
}

/// In the chain's order, which the file is not.
fn ethereum() -> RecordBatch {
    let file = File::open(data("transfers/eth_2017_transactions.csv.gz")).unwrap();
    let typed = ["block_number", "transaction_index", "nonce"].map(|name| (name, DataType::UInt64));
    let all = read_csv(flate2::read::GzDecoder::new(file), ',', &typed);
    let order = ["block_number", "transaction_index"]
        .map(|name| SortColumn { values: all[name].clone(), options: None });
    take_record_batch(&all, &lexsort_to_indices(&order, None).unwrap()).unwrap()
}

fn transfers(batch: &RecordBatch) -> Vec<Transfer> {
    let address = |name: &str| batch[name].as_string::<i32>().iter().map(|a| a.map(str::to_owned));
    (address("from_address").zip(address("to_address")).zip(numbers(batch, "nonce")))
        .map(|((from, to), &nonce)| Transfer { from, to, nonce })
        .collect()
}

#[derive(Default)]
struct Chain {
    busy: RefCell<HashSet<Option<String>>>,
    nonces: RefCell<HashMap<Option<String>, u64>>,
}

impl Chain {
    async fn apply(&self, transfers: Vec<Transfer>) -> usize {
        let addresses =
            || transfers.iter().flat_map(|transfer| HashSet::from([&transfer.from, &transfer.to]));
        assert!(addresses().all(|address| self.busy.borrow_mut().insert(address.clone())));
        round_trip(transfers[0].nonce).await;
        for Transfer { from, nonce, .. } in &transfers {
            let before = self.nonces.borrow_mut().insert(from.clone(), *nonce);
            assert!(before < Some(*nonce), "{from:?} sent {nonce} after {before:?}");
        }
        assert!(addresses().all(|address| self.busy.borrow_mut().remove(address)));
        transfers.len()
    }
}

#[tokio::test(start_paused = true)]
#[ignore = "needs ../shared/data"]
async fn each_senders_nonce_rises_with_both_addresses_locked() {
    let (addresses, chain) = (LockSet::new("addresses"), Chain::default());
    let applied = stream::iter(transfers(&ethereum()))
        .lock_all_by(&addresses, |transfer| [transfer.from.clone(), transfer.to.clone()])
        .process(256, |transfer| chain.apply(vec![transfer]));
    assert_eq!(applied.count().await, 19_999);
    let metrics = addresses.metrics();
    assert!(metrics.keys == 0 && metrics.peak_held > 100 && metrics.peak_waiting > 100);
}

#[tokio::test(start_paused = true)]
#[ignore = "needs ../shared/data"]
async fn each_senders_nonce_rises_in_batches_with_both_addresses_locked() {
    let (file, chain) = (ethereum(), Chain::default());
    let addresses = set_of(&Field::new("address", DataType::Utf8, true)).unwrap();
    let side = |name| addresses.bind(&file.schema(), &[name]).unwrap();
    let applied = in_batches(&file)
        .lock_batches(side("from_address").and(side("to_address")).unwrap())
        .process(8, |batch| chain.apply(transfers(&batch)));
    assert_eq!(applied.try_collect::<Vec<_>>().await.unwrap().iter().sum::<usize>(), 19_999);
    assert_eq!(addresses.metrics().keys, 0);
}

/// The batches of each of Arrow's integration files that has rows, with a last column of row numbers.
fn integration_files() -> Vec<(PathBuf, Vec<RecordBatch>)> {
    let folders = ["formats/arrow/cpp-21.0.0", "formats/arrow/4.0.0-shareddict"];
    let paths = folders.iter().flat_map(|folder| data(folder).read_dir().unwrap());
    let read = |path: PathBuf| {
        let mut rows = 0..0;
        let number = |batch: Result<RecordBatch, _>| {
            let (schema, mut columns, count) = batch.unwrap().into_parts();
            rows = rows.end..rows.end + count as u64;
            columns.push(Arc::new(UInt64Array::from_iter_values(rows.clone())));
            let mut schema = arrow_schema::SchemaBuilder::from(schema.as_ref());
            schema.push(Field::new("row", DataType::UInt64, false));
            RecordBatch::try_new(Arc::new(schema.finish()), columns).unwrap()
        };
        let batches = StreamReader::try_new(File::open(&path).unwrap(), None).unwrap().map(number);
        (path, batches.filter(|batch| batch.num_rows() > 0).collect::<Vec<_>>())
    };
    let streams = paths.map(|entry| entry.unwrap().path());
    let files = streams.filter(|path| path.extension().unwrap() == "stream").map(read);
    files.filter(|(_, batches)| !batches.is_empty()).collect()
}

/// Whether two arrays of one row hold the same value, whatever their layouts.
fn same_value(a: &ArrayRef, b: &ArrayRef) -> bool {
    let text = |array| array_value_to_string(array, 0).unwrap();
    match a.data_type() {
        _ if a.logical_null_count() + b.logical_null_count() > 0 => {
            a.logical_null_count() == b.logical_null_count()
        }
        flat if flat.is_primitive() => a == b,
        _ => text(a) == text(b),
    }
}

/// Has a first Lock hold every key of `column` until a second has buffered every row.
async fn wait_behind_each_key(
    batches: &[RecordBatch],
    column: usize,
    set: &BatchLockSet,
) -> Vec<RecordBatch> {
    let key =
        set.bind_with(&batches[0].schema(), move |batch| Ok(vec![batch.column(column).clone()]));
    let lock = || {
        let input = stream::iter(batches.iter().cloned().map(Ok::<_, ArrowError>));
        input.lock_batches(key.clone().unwrap())
    };
    let mut first = lock();
    let held: Vec<_> = std::iter::from_fn(|| first.next().now_or_never()?).collect();
    drop(first);
    let mut second = lock().unlock_batches();
    assert!(second.next().now_or_never().is_none());
    let rows: usize = batches.iter().map(RecordBatch::num_rows).sum();
    assert_eq!(set.metrics().waiting, rows as u64);
    drop(held);
    second.try_collect().await.unwrap()
}

#[tokio::test]
#[ignore = "needs ../shared/data"]
async fn arrows_own_files_wait_on_each_column_and_come_out_unchanged() {
    let (files, mut keys) = (integration_files(), 0);
    for (path, batches) in &files {
        let each_row = |batch: &RecordBatch| {
            (0..batch.num_rows()).map(|row| batch.slice(row, 1)).collect::<Vec<_>>()
        };
        let rows: Vec<_> = batches.iter().flat_map(each_row).collect();
        for (column, field) in batches[0].schema().fields().iter().enumerate() {
            let context = format!("{path:?}, keyed on {field}");
            let Ok(set) = set_of(field) else {
                assert!(field.data_type().is_nested(), "{context}");
                continue;
            };
            // With no other holders, a row's round is the count of earlier rows with its key.
            let mut expected = Vec::<Vec<u64>>::new();
            for (at, row) in rows.iter().enumerate() {
                let is_same =
                    |other: &&RecordBatch| same_value(other.column(column), row.column(column));
                let round = rows[..at].iter().filter(is_same).count();
                expected.resize(expected.len().max(round + 1), Vec::new());
                expected[round].push(at as u64);
            }
            let output = wait_behind_each_key(batches, column, &set).await;
            let found: Vec<_> = output.iter().flat_map(each_row).collect();
            let mut order = found.iter().map(|row| numbers(row, "row")[0]);
            for round in expected {
                let mut found: Vec<_> = order.by_ref().take(round.len()).collect();
                found.sort();
                assert_eq!(found, round, "{context}");
            }
            assert_eq!(order.next(), None, "{context}");
            for row in found {
                let original = &rows[numbers(&row, "row")[0] as usize];
                assert_eq!(row.schema(), original.schema(), "{context}");
                let mut pairs = row.columns().iter().zip(original.columns());
                assert!(pairs.all(|(a, b)| same_value(a, b)), "{context}");
            }
            keys += 1;
        }
    }
    assert_eq!((files.len(), keys), (28, 203), "a file or a column was passed over");
}
