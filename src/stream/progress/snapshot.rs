//! What has finished beyond a checkpoint, and the text that it is stored as.
//!
//! ```text
//! lockset1 u 3e7 f4240 1.9c1e.5b07d3aa f3e55.02f1 6d1c07be
//! │        │ │   │     │               │          └ FNV-1a of all that is before this word
//! │        │ │   │     └───────────────┴ each listed record: how far past the one before, or past the
//! │        │ │   │                       checkpoint; a hash of its keys; its stretch's checksum, if any
//! │        │ │   └ the high position
//! │        │ └ the checkpoint, or `-`
//! │        └ `u` if positions are unique, or `r` if they may repeat
//! └ the format's version. Numbers are hexadecimal.
//! ```
//!
//! A `+` before a listed record says that it has finished, and is listed for those that follow it.
//! A reader that takes that for the number's sign only repeats the record.

use std::fmt;
use std::hash::Hasher;
use std::str::FromStr;

use super::footprint::Footprint;

const NAME: &str = "lockset";
const VERSION: &str = "1";
/// The length of the text of a snapshot that lists nothing, at most.
const PLAIN_LEN: usize = 53;

/// What a pipeline has finished: everything up to a [`Checkpoint`](crate::Checkpoint)'s position,
/// and most of what follows. Store its text, and give it to
/// [`Checkpoint::resume`](crate::Checkpoint::resume) at the next start.
///
/// It lists the first unfinished record of each lagging key, so its size follows those keys and not
/// their records: 7 to 30 bytes for each. It has 16-bit hashes of their keys, and no key itself.
/// Every later release reads it. With the `serde` feature it serialises as its text.
///
/// ```
/// use lockset::{Checkpoint, Snapshot};
///
/// let stored = Checkpoint::new().snapshot().to_string();
/// let snapshot: Snapshot = stored.parse()?;
/// assert_eq!(snapshot.position(), None);
/// # Ok::<_, lockset::SnapshotError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot {
    pub(super) is_unique: bool,
    pub(super) position: Option<u64>,
    /// In the order of their positions.
    pub(super) listed: Vec<Listed>,
    /// The highest position that it covers, or 0 if it lists nothing.
    pub(super) high: u64,
}

/// An unfinished record, or the one just before a key's unfinished records on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Listed {
    pub position: u64,
    pub keys: u16,
    /// The checksum of all the records from its position to before the next listed one, or through
    /// the high one. It is needed only if some of those are unfinished and not listed.
    pub stretch: Option<u32>,
    pub is_finished: bool,
}

impl Listed {
    pub fn new(position: u64, keys: &Footprint) -> Self {
        Self { position, keys: keys.checksum(position) as u16, stretch: None, is_finished: false }
    }

    fn to_text(self, previous: u64) -> String {
        let stretch = self.stretch.map(|sum| format!(".{sum:08x}")).unwrap_or_default();
        let sign = if self.is_finished { "+" } else { "" };
        format!(" {sign}{:x}.{:04x}{stretch}", self.position - previous, self.keys)
    }

    fn parse(text: &str, previous: u64) -> Option<Self> {
        let mut numbers = text.splitn(3, '.').map(|it| u64::from_str_radix(it, 16).ok());
        let position = previous.checked_add(numbers.next()??)?;
        let keys = numbers.next()??.try_into().ok()?;
        let stretch = match numbers.next() {
            Some(checksum) => Some(checksum?.try_into().ok()?),
            None => None,
        };
        Some(Self { position, keys, stretch, is_finished: text.starts_with('+') })
    }
}

impl Snapshot {
    pub(crate) fn at(position: Option<u64>, is_unique: bool) -> Self {
        Self { is_unique, position, listed: Vec::new(), high: 0 }
    }

    /// The position to read the source after: the [checkpoint](crate::Checkpoint::position).
    pub fn position(&self) -> Option<u64> {
        self.position
    }

    /// The same snapshot with a text of at most `bytes`, or of 53 if that is more. What no longer
    /// fits is the latest that has finished, which is then repeated.
    #[must_use]
    pub fn limited_to(self, bytes: usize) -> Self {
        let mut len = PLAIN_LEN;
        let fitting = self.listed_texts().take_while(|text| {
            len += text.len();
            len <= bytes
        });
        let count = fitting.count();
        self.with_listed(count)
    }

    /// Lowers the high position until it lists at most `count` records.
    pub(super) fn with_listed(mut self, count: usize) -> Self {
        if let Some(&Listed { position: first_left_out, .. }) = self.listed.get(count) {
            self.listed.retain(|listed| listed.position < first_left_out);
            self.high = first_left_out.saturating_sub(1);
        }
        if self.listed.is_empty() { Self::at(self.position, self.is_unique) } else { self }
    }

    fn listed_texts(&self) -> impl Iterator<Item = String> {
        let positions = self.listed.iter().map(|listed| listed.position);
        let previous = [self.position.unwrap_or(0)].into_iter().chain(positions);
        self.listed.iter().zip(previous).map(|(listed, previous)| listed.to_text(previous))
    }

    /// `words` are those between the version and the hash.
    fn parse<'a>(mut words: impl Iterator<Item = &'a str>) -> Option<Self> {
        let number = |word| u64::from_str_radix(word, 16).ok();
        let is_unique = words.next().filter(|word| ["u", "r"].contains(word))? == "u";
        let position = match words.next()? {
            "-" => None,
            word => Some(number(word)?),
        };
        let (high, mut previous) = (number(words.next()?)?, position.unwrap_or(0));
        let listed = words
            .map(|word| Listed::parse(word, previous).inspect(|listed| previous = listed.position));
        Some(Self { is_unique, position, listed: listed.collect::<Option<_>>()?, high })
    }
}

fn hash_of(text: &str) -> String {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(text.as_bytes());
    format!("{:08x}", hasher.finish() >> 32 ^ hasher.finish() & 0xffff_ffff)
}

impl fmt::Display for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.is_unique { 'u' } else { 'r' };
        let position = self.position.map_or("-".into(), |position| format!("{position:x}"));
        let mut text = format!("{NAME}{VERSION} {kind} {position} {:x}", self.high);
        text.extend(self.listed_texts());
        write!(f, "{text} {}", hash_of(&text))
    }
}

impl FromStr for Snapshot {
    type Err = SnapshotError;

    /// Reads what `Display` wrote. White space around it, and a byte order mark, are ignored.
    fn from_str(text: &str) -> Result<Self, SnapshotError> {
        let text = text.trim_start_matches('\u{feff}').trim();
        let version = text.split(' ').next().and_then(|word| word.strip_prefix(NAME));
        match version {
            Some(VERSION) => {}
            Some(other) if other.parse::<u32>().is_ok() => return Err(SnapshotError::Newer),
            _ => return Err(SnapshotError::NotASnapshot),
        }
        let body = text.rsplit_once(' ').filter(|(body, hash)| hash_of(body) == *hash);
        body.and_then(|(body, _)| Self::parse(body.split(' ').skip(1)))
            .ok_or(SnapshotError::Damaged)
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for Snapshot {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(feature = "serde")]
impl<'de> serde::Deserialize<'de> for Snapshot {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

/// Why a text is not a [`Snapshot`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SnapshotError {
    /// It is empty, or something else.
    NotASnapshot,
    /// A later release wrote it, in a format that this one does not know.
    Newer,
    /// It has been cut short or changed.
    Damaged,
}

impl fmt::Display for SnapshotError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotASnapshot => "the text is not a snapshot",
            Self::Newer => "the snapshot was written by a later release of lockset",
            Self::Damaged => "the snapshot has been cut short or changed",
        })
    }
}

impl std::error::Error for SnapshotError {}
