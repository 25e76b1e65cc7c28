//! A named value that expressions read and another stream updates.

use std::fmt;
use std::pin::pin;
use std::sync::{Arc, Mutex, PoisonError};

use arrow_array::Datum;
use arrow_schema::DataType;
use datafusion_common::ScalarValue;
use futures::{Stream, StreamExt};

use crate::arrow::KeyError;
use crate::arrow::encoding::value_type;

/// A typed value that expressions read as `@name`, and that can change while a Lock runs. Clones
/// share the value.
///
/// A Lock reads it once for each batch, on arrival. A row keeps the key that it got then, and its
/// hold frees that key. So two rows on either side of a change exclude each other only if they
/// still get the same key.
///
/// ```
/// use arrow_array::{Int64Array, record_batch};
/// use lockset::arrow::{BatchLockSet, Variable};
///
/// let rows = record_batch!(("id", Int64, [1, 17]))?;
/// let set = BatchLockSet::try_new("shards", rows.schema())?;
/// let shards = Variable::new("shards", Int64Array::new_scalar(16))?;
/// let key = set.bind_sql_with(&rows.schema(), &["id % @shards"], &[shards.clone()])?;
/// shards.set(Int64Array::new_scalar(32))?;
/// # Ok::<_, Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Variable {
    name: Arc<str>,
    data_type: DataType,
    value: Arc<Mutex<ScalarValue>>,
}

impl Variable {
    /// Makes a variable with the type of `value`, which is a scalar or an array of one row.
    /// `name` has no `@`.
    ///
    /// # Errors
    ///
    /// If `value` does not have one row, or its type is nested.
    pub fn new(name: &str, value: impl Datum) -> Result<Self, KeyError> {
        let data_type = value_type(value.get().0.data_type()).clone();
        if data_type.is_nested() {
            return Err(KeyError::NestedType { field: format!("@{name}"), data_type });
        }
        let variable =
            Self { name: name.into(), data_type, value: Arc::new(Mutex::new(ScalarValue::Null)) };
        variable.set(value)?;
        Ok(variable)
    }

    /// Changes the value, for every batch that arrives after this call.
    ///
    /// # Errors
    ///
    /// If `value` does not have one row, or has another type. The variable then keeps its value.
    pub fn set(&self, value: impl Datum) -> Result<(), KeyError> {
        let (array, _) = value.get();
        if array.len() != 1 {
            return Err(KeyError::RowCount { expected: 1, found: array.len() });
        }
        if value_type(array.data_type()) != &self.data_type {
            return Err(KeyError::InputType {
                name: format!("@{}", self.name),
                expected: self.data_type.clone(),
                found: array.data_type().clone(),
            });
        }
        let plain = arrow_cast::cast(array, &self.data_type)?;
        let value =
            ScalarValue::try_from_array(&plain, 0).map_err(arrow_schema::ArrowError::from)?;
        *self.value.lock().unwrap_or_else(PoisonError::into_inner) = value;
        Ok(())
    }

    /// [Sets](Self::set) the variable to each item of `updates`, until they end. Spawn it, or join
    /// it with the Lock's consumer.
    ///
    /// # Errors
    ///
    /// It stops at the first item that `set` refuses.
    pub async fn follow(self, updates: impl Stream<Item: Datum>) -> Result<(), KeyError> {
        let mut updates = pin!(updates);
        while let Some(value) = updates.next().await {
            self.set(value)?;
        }
        Ok(())
    }

    /// The name, without its `@`.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn data_type(&self) -> &DataType {
        &self.data_type
    }

    pub(super) fn value(&self) -> ScalarValue {
        self.value.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

pub(super) fn check_distinct(variables: &[Variable]) -> Result<(), KeyError> {
    let mut names = std::collections::HashSet::new();
    match variables.iter().find(|variable| !names.insert(variable.name())) {
        Some(second) => Err(KeyError::DuplicateVariable { name: second.name().to_owned() }),
        None => Ok(()),
    }
}

// The value can be part of a key, so it is left out.
impl fmt::Debug for Variable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Variable")
            .field("name", &self.name)
            .field("data_type", &self.data_type)
            .finish_non_exhaustive()
    }
}
