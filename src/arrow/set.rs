//! A Lock Set whose keys are rows of an Arrow schema.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{ArrowError, DataType, Fields, Schema, SchemaRef};
use futures::Stream;

use super::key::Source;
use super::row_key::RowKey;
use super::{BatchKey, KeyError, encoding};
use crate::table::{Access, HashedKey};
use crate::{Forced, Holder, KeyState, LockSet, Metrics, Report};

/// A [`LockSet`] for Arrow batches. Its key is a row of one or more fields, of any types that are
/// not nested. Clones share the set. The [module](super) has an example.
///
/// `0.0` and `-0.0` are one key, as are all NaNs. In a nullable field, null is a key like any
/// other; in one that is not, a null row is handed back.
#[derive(Clone, Debug)]
pub struct BatchLockSet {
    pub(super) keys: LockSet<RowKey>,
    pub(super) schema: SchemaRef,
    /// Whether a key has been bound with variables. A row's key can then change before its reply
    /// comes, so a token alone names a detached hold.
    pub(super) has_variables: Arc<AtomicBool>,
}

/// One key of a [`BatchLockSet`]. It prints, and serialises, as its fields' values.
/// In a set whose fields differ in type or in nullability, it names no key.
#[derive(Clone, PartialEq, Eq)]
pub struct KeyValue {
    fields: Fields,
    key: RowKey,
}

impl BatchLockSet {
    /// Makes an empty set whose key has the fields of `key_schema`.
    ///
    /// # Errors
    ///
    /// If there are no fields, or one is nested.
    pub fn try_new(name: impl Into<String>, key_schema: SchemaRef) -> Result<Self, KeyError> {
        if key_schema.fields().is_empty() {
            return Err(KeyError::NoFields);
        }
        if let Some(field) = key_schema.fields().iter().find(|field| field.data_type().is_nested())
        {
            return Err(KeyError::NestedType {
                field: field.name().clone(),
                data_type: field.data_type().clone(),
            });
        }
        let keys = LockSet::with_key_drops(name.into(), false);
        Ok(Self { keys, schema: key_schema, has_variables: Arc::default() })
    }

    /// Takes the key from these columns of an input, in the order of the key's fields.
    ///
    /// `Utf8`, `LargeUtf8`, `Utf8View` and dictionaries of them are one key type, and likewise the
    /// binary types. Any other type must be the field's exactly.
    ///
    /// # Errors
    ///
    /// If the count of the columns, a name or a type is wrong.
    pub fn bind(&self, input: &Schema, columns: &[impl AsRef<str>]) -> Result<BatchKey, KeyError> {
        BatchKey::bind(
            self,
            input,
            Source::Columns(columns.iter().map(|name| name.as_ref().to_owned()).collect()),
        )
    }

    /// Takes the key from a function of the batch, which gives one column for each field of the key.
    /// It is called here once, on an empty batch, to check its types. A batch on which it fails is
    /// handed back.
    ///
    /// ```
    /// use std::sync::Arc;
    /// use arrow_arith::numeric::rem;
    /// use arrow_array::Int64Array;
    /// use arrow_schema::{DataType, Field, Schema};
    /// use lockset::arrow::BatchLockSet;
    ///
    /// let schema = Arc::new(Schema::new(vec![Field::new("id", DataType::Int64, false)]));
    /// let shards = BatchLockSet::try_new("shards", schema.clone())?;
    /// let key = shards.bind_with(&schema, |batch| Ok(vec![rem(&batch["id"], &Int64Array::new_scalar(16))?]))?;
    /// # Ok::<_, lockset::arrow::KeyError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the function fails, or the count or a type of its columns is wrong.
    pub fn bind_with<F>(&self, input: &Schema, key: F) -> Result<BatchKey, KeyError>
    where
        F: Fn(&RecordBatch) -> Result<Vec<ArrayRef>, ArrowError> + Send + Sync + 'static,
    {
        BatchKey::bind(self, input, Source::Function(Arc::new(key)))
    }

    /// The key whose fields have these values, each an array of one row.
    ///
    /// # Errors
    ///
    /// If the count, a type or a length is wrong, or a value is null and may not be.
    pub fn key(&self, values: &[ArrayRef]) -> Result<KeyValue, KeyError> {
        self.check_columns(values, 1)?;
        if let Some((field, _)) = self.null_fields(values).next() {
            return Err(KeyError::Null { field: field.to_owned() });
        }
        let mut key = [HashedKey { key: RowKey::EMPTY, hash: 0, access: Access::Exclusive }];
        self.encode(values, &mut key, 1);
        Ok(self.show()(&key[0].key))
    }

    /// The fields of the key.
    pub fn key_schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// As [`LockSet::with_window`].
    #[must_use]
    pub fn with_window(self, window: Duration) -> Self {
        Self { keys: self.keys.with_window(window), ..self }
    }

    /// As [`LockSet::with_stall_after`].
    #[must_use]
    pub fn with_stall_after(self, limit: Duration) -> Self {
        Self { keys: self.keys.with_stall_after(limit), ..self }
    }

    /// As [`LockSet::allow_local_holds`].
    #[must_use]
    pub fn allow_local_holds(self) -> Self {
        Self { keys: self.keys.allow_local_holds(), ..self }
    }

    /// As [`LockSet::name`].
    pub fn name(&self) -> &str {
        self.keys.name()
    }

    /// As [`LockSet::metrics`], counting rows.
    pub fn metrics(&self) -> Metrics {
        self.keys.metrics()
    }

    /// As [`LockSet::report`].
    pub fn report(&self) -> Report<KeyValue> {
        self.keys.report_with(self.show())
    }

    /// As [`LockSet::reports`].
    pub fn reports(
        &self,
        period: Duration,
    ) -> impl Stream<Item = Report<KeyValue>> + Send + Unpin + use<> {
        self.keys.reports_with(period, self.show())
    }

    /// As [`LockSet::export_metrics`].
    #[cfg(feature = "metrics")]
    pub fn export_metrics(&self) {
        self.keys.export_metrics();
    }

    /// As [`LockSet::check`].
    pub fn check(&self, key: &KeyValue) -> KeyState<KeyValue> {
        if !self.could_have(key) {
            return KeyState { holders: Vec::new(), waiting: 0 };
        }
        self.keys.check_with(&key.key, self.show())
    }

    /// As [`LockSet::holders`].
    pub fn holders(&self) -> Vec<Holder<KeyValue>> {
        self.keys.holders_with(self.show())
    }

    /// As [`LockSet::force_release`]. In `process`, it cancels the whole batch that the key is in.
    pub fn force_release(&self, key: &KeyValue, token: Option<u64>) -> Forced {
        if self.could_have(key) {
            self.keys.force_release(&key.key, token)
        } else {
            Forced::NotHeld
        }
    }

    /// As [`LockSet::resume`].
    pub fn resume(&self, key: &KeyValue) -> bool {
        self.could_have(key) && self.keys.resume(&key.key)
    }

    /// As [`LockSet::held_back`].
    pub fn held_back(&self) -> Vec<KeyValue> {
        self.keys.held_back_with(self.show())
    }

    /// A key's bytes carry no types, so those of another key schema could spell one of this set's.
    fn could_have(&self, key: &KeyValue) -> bool {
        fn layout(fields: &Fields) -> impl Iterator<Item = (&DataType, bool)> {
            fields.iter().map(|field| (encoding::key_type(field.data_type()), field.is_nullable()))
        }
        layout(&key.fields).eq(layout(self.schema.fields()))
    }

    fn show(&self) -> impl Fn(&RowKey) -> KeyValue + Clone + Send + Sync + use<> {
        let fields = self.schema.fields().clone();
        move |key| KeyValue { fields: fields.clone(), key: key.clone() }
    }
}

impl KeyValue {
    /// The value of each field, as Arrow displays it, or `None` for null.
    pub fn values(&self) -> Vec<Option<String>> {
        encoding::decode(&self.fields, &self.key)
    }
}

impl fmt::Debug for KeyValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for KeyValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, (field, value)) in self.fields.iter().zip(self.values()).enumerate() {
            write!(f, "{}{}=", if position == 0 { "" } else { "," }, field.name().escape_debug())?;
            match value {
                None => f.write_str("null")?,
                Some(text) if encoding::value_type(field.data_type()).is_string() => {
                    write!(f, "{text:?}")?
                }
                Some(other) => write!(f, "{}", other.escape_debug())?,
            }
        }
        Ok(())
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for KeyValue {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.fields.iter().map(|field| field.name()).zip(self.values()))
    }
}
