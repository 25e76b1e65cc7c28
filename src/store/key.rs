//! The names under which a stream's keys are stored.

use std::borrow::Cow;
use std::fmt::{Display, Write};
use std::sync::Arc;

/// A key with a name that is the same in every process and every release.
///
/// The name is the set's name and then each part of the key, with a `/` before each: `accounts/7`,
/// or `accounts/GB/7` for a tuple. In text, `%`, `/` and NUL are written `%25`, `%2F` and `%00`.
/// `None` is `%-`, and `Some` is `%+` and then its value's parts.
///
/// Keys that are not equal must write different parts, or they wait for each other. This runs under
/// the set's mutex, like `Eq`.
///
/// ```
/// use lockset::store::{KeyWriter, StoreKey};
///
/// #[derive(Hash, PartialEq, Eq)]
/// struct Account { bank: String, number: u64 }
///
/// impl StoreKey for Account {
///     fn write(&self, name: &mut KeyWriter) {
///         self.bank.write(name);
///         self.number.write(name);
///     }
/// }
/// let account = Account { bank: "A/B".into(), number: 7 };
/// assert_eq!(account.store_name("accounts"), "accounts/A%2FB/7");
/// ```
pub trait StoreKey {
    /// Writes the key's parts, by calling this on each.
    fn write(&self, name: &mut KeyWriter);

    /// The key's name in a set of this name, as [`Store::lock`](super::Store::lock) takes it.
    fn store_name(&self, set: &str) -> String {
        KeyWriter::name(set, |name| self.write(name))
    }
}

/// A name that is being written: see [`StoreKey`].
#[derive(Debug)]
pub struct KeyWriter(String);

impl KeyWriter {
    pub(crate) fn name(set: &str, write: impl FnOnce(&mut Self)) -> String {
        let mut name = Self(String::with_capacity(set.len() + 24));
        name.escape(set);
        write(&mut name);
        name.0
    }

    fn escape(&mut self, text: &str) {
        for character in text.chars() {
            match character {
                '%' => self.0.push_str("%25"),
                '/' => self.0.push_str("%2F"),
                '\0' => self.0.push_str("%00"),
                other => self.0.push(other),
            }
        }
    }

    /// A part that needs no escaping.
    fn plain(&mut self, part: impl Display) {
        write!(self.0, "/{part}").expect("a String takes any text");
    }
}

macro_rules! plain_keys {
    ($($key:ty),*) => {$(
        impl StoreKey for $key {
            fn write(&self, name: &mut KeyWriter) {
                name.plain(self);
            }
        }
    )*};
}
plain_keys!(bool, u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize);

impl StoreKey for str {
    fn write(&self, name: &mut KeyWriter) {
        name.0.push('/');
        name.escape(self);
    }
}

impl StoreKey for char {
    fn write(&self, name: &mut KeyWriter) {
        self.encode_utf8(&mut [0; 4]).write(name);
    }
}

/// Bytes are one part, in lower-case hexadecimal.
impl StoreKey for [u8] {
    fn write(&self, name: &mut KeyWriter) {
        name.plain(self.iter().map(|byte| format!("{byte:02x}")).collect::<String>());
    }
}

impl<K: StoreKey> StoreKey for Option<K> {
    fn write(&self, name: &mut KeyWriter) {
        name.plain(if self.is_some() { "%+" } else { "%-" });
        self.iter().for_each(|key| key.write(name));
    }
}

macro_rules! keys_by_reference {
    ($([$($generics:tt)*] $key:ty => $target:ty;)*) => {$(
        impl<$($generics)*> StoreKey for $key {
            fn write(&self, name: &mut KeyWriter) {
                <$target>::write(self, name);
            }
        }
    )*};
}
keys_by_reference! {
    [] String => str;
    [] Cow<'_, str> => str;
    [] Vec<u8> => [u8];
    [const N: usize] [u8; N] => [u8];
    [K: StoreKey + ?Sized] &K => K;
    [K: StoreKey + ?Sized] Box<K> => K;
    [K: StoreKey + ?Sized] Arc<K> => K;
}

macro_rules! tuple_keys {
    ($(($($part:ident $index:tt),*))*) => {$(
        impl<$($part: StoreKey),*> StoreKey for ($($part,)*) {
            fn write(&self, name: &mut KeyWriter) {
                $(self.$index.write(name);)*
            }
        }
    )*};
}
tuple_keys!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4));
