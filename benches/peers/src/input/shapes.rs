//! The key streams, and the limits that go with each.

use std::cell::LazyCell;
use std::path::Path;
use std::rc::Rc;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rand_distr::Zipf;

use super::real::{self, Trace};

const KEY_SPACE: u64 = 1_000_000;
const RECORDS: usize = 200_000;

/// A record's two keys. They are equal when it has only one.
pub type Keys = [u64; 2];

pub fn distinct([first, second]: Keys) -> impl Iterator<Item = u64> {
    std::iter::once(first).chain((second != first).then_some(second))
}

/// How a shape counts towards a row's target.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// The target must hold on the worst of these.
    Judged,
    /// Reported beside the worst.
    SingleKey,
    /// Only listed.
    Extra,
}

#[derive(Clone, Copy)]
pub enum Spread {
    Uniform(u64),
    Zipf(f64),
}

pub const UNIFORM: Spread = Spread::Uniform(KEY_SPACE);
pub const ZIPF: Spread = Spread::Zipf(0.99);

/// Which keys a row locks, and so which real data suits it.
#[derive(Clone, Copy, PartialEq)]
pub enum Keying {
    Integer,
    Text,
    Two,
}

type LazyKeys = LazyCell<Vec<Keys>, Box<dyn FnOnce() -> Vec<Keys>>>;

#[derive(Clone)]
pub struct Shape {
    pub name: String,
    pub kind: Kind,
    pub concurrency: usize,
    pub max_waiting: usize,
    /// Whether records are 1 KiB.
    pub wide: bool,
    len: usize,
    /// Drawn on first use, so that a filtered run pays only for its own shapes.
    keys: Rc<LazyKeys>,
    /// Each key as its source spelt it. Empty for a generated shape.
    spellings: Rc<[String]>,
}

impl Shape {
    fn new(name: &str, len: usize, keys: impl FnOnce() -> Vec<Keys> + 'static) -> Self {
        Self {
            name: name.to_owned(),
            kind: Kind::Judged,
            concurrency: 256,
            max_waiting: 65_536,
            wide: false,
            len,
            keys: Rc::new(LazyCell::new(Box::new(keys))),
            spellings: Rc::new([]),
        }
    }

    pub fn generated(name: &str, spread: Spread, len: usize, keying: Keying, seed: u64) -> Self {
        Self::new(name, len, move || {
            let mut rng = StdRng::seed_from_u64(seed);
            let mut draw: Box<dyn FnMut() -> u64> = match spread {
                Spread::Uniform(keys) => Box::new(move || rng.random_range(0..keys)),
                Spread::Zipf(exponent) => {
                    let zipf = Zipf::new(KEY_SPACE as f64, exponent).expect("a positive exponent");
                    Box::new(move || rng.sample(zipf) as u64)
                }
            };
            (0..len)
                .map(|_| if keying == Keying::Two { [draw(), draw()] } else { [draw(); 2] })
                .collect()
        })
    }

    fn real(name: &str, Trace { keys, spellings }: Trace) -> Self {
        Self { spellings: spellings.into(), ..Self::new(name, keys.len(), || keys) }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn keys(&self) -> &[Keys] {
        &self.keys
    }

    /// Each record's first key.
    pub fn integers(&self) -> impl Iterator<Item = u64> {
        self.keys().iter().map(|keys| keys[0])
    }

    /// Each record's first key as text: 16 bytes unless the data has its own.
    pub fn texts(&self) -> impl Iterator<Item = String> {
        self.integers().map(|key| match self.spellings.get(key as usize) {
            Some(spelling) => spelling.clone(),
            None => format!("account-{key:08}"),
        })
    }
}

/// Every shape of this run.
pub struct Shapes {
    real: Vec<(Keying, Shape)>,
    extra: bool,
    pub warnings: Vec<String>,
}

impl Shapes {
    pub fn new(data: &Path, extra: bool) -> Self {
        let mut shapes = Self { real: Vec::new(), extra, warnings: Vec::new() };
        for (keying, name, source) in [
            (Keying::Integer, "berka", real::BERKA_ACCOUNTS),
            (Keying::Text, "ethereum", real::ETHEREUM_SENDERS),
            (Keying::Two, "ethereum", real::ETHEREUM_TRANSFERS),
            (Keying::Two, "bitcoinotc", real::BITCOIN_OTC_RATINGS),
        ] {
            let path = data.join(source.file);
            match source.read(&path) {
                Ok(trace) => shapes.real.push((keying, Shape::real(name, trace))),
                Err(error) => shapes.warnings.push(format!(
                    "the real shape `{name}` is left out, so a row's worst may be worse than shown. \
                     Set LOCKSET_DATA. {}: {error}",
                    path.display()
                )),
            }
        }
        shapes.warnings.dedup();
        shapes
    }

    pub fn with(&self, keying: Keying) -> Vec<Shape> {
        let generated = |name, spread, len, seed| Shape::generated(name, spread, len, keying, seed);
        let mut shapes =
            vec![generated("uniform", UNIFORM, RECORDS, 1), generated("zipf", ZIPF, RECORDS, 2)];
        let real = self.real.iter().filter(|(suits, _)| *suits == keying);
        shapes.extend(real.map(|(_, shape)| shape.clone()));
        // Shorter, because it can cost microseconds a record: a batch a row, or a parked thread.
        let single = generated("single", Spread::Uniform(1), RECORDS / 10, 0);
        shapes.push(Shape { kind: Kind::SingleKey, ..single });
        if self.extra {
            let wide = |shape| Shape { wide: true, ..shape };
            let untuned = |shape| Shape { concurrency: 32, ..shape };
            let extra = [
                generated("uniform-1k", UNIFORM, 1_000, 3),
                generated("zipf-1k", ZIPF, 1_000, 4),
                generated("uniform-10m", UNIFORM, 10_000_000, 5),
                generated("zipf-10m", ZIPF, 10_000_000, 6),
                wide(generated("uniform-wide", UNIFORM, RECORDS, 7)),
                wide(generated("zipf-wide", ZIPF, RECORDS, 8)),
                untuned(generated("untuned-0.7", Spread::Zipf(0.7), RECORDS, 9)),
                untuned(generated("untuned-1.2", Spread::Zipf(1.2), RECORDS, 10)),
            ];
            shapes.extend(extra.map(|shape| Shape { kind: Kind::Extra, ..shape }));
        }
        shapes
    }
}
