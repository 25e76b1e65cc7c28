//! What can be wrong with a key.

use std::fmt;
use std::sync::Arc;

use arrow_schema::{ArrowError, DataType};

/// Why a key could not be declared, bound or computed. It never holds a key's value, unless the
/// error of a key's function quotes one.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum KeyError {
    /// The key schema has no fields.
    NoFields,
    /// A key field has a nested type.
    NestedType {
        /// The key field.
        field: String,
        /// Its type.
        data_type: DataType,
    },
    /// The key has a different number of fields.
    ColumnCount {
        /// The fields of the key.
        expected: usize,
        /// The columns that were given.
        found: usize,
    },
    /// No column has this name.
    NoSuchColumn {
        /// The name that was asked for.
        name: String,
        /// The names that there are.
        columns: Vec<String>,
    },
    /// Two columns have, or would have, this name.
    DuplicateColumn {
        /// The name.
        name: String,
    },
    /// A column's type is not its key field's. Nothing is cast, since that could merge keys.
    WrongType {
        /// The key field.
        field: String,
        /// The field's type.
        expected: DataType,
        /// The column's type.
        found: DataType,
    },
    /// A column, mask or batch has the wrong number of rows.
    RowCount {
        /// The rows that it should have.
        expected: usize,
        /// The rows that it has.
        found: usize,
    },
    /// The rows are null in a key field that is not nullable.
    Null {
        /// The key field.
        field: String,
    },
    /// Two keys that were to be locked together belong to different sets.
    DifferentSets,
    /// The key's function failed, or an Arrow kernel did.
    Compute(Arc<ArrowError>),
    /// An expression cannot be a key.
    #[cfg(feature = "sql")]
    Expression {
        /// The expression, or its start if it is long.
        expression: String,
        /// What is wrong with it.
        error: super::ExpressionError,
    },
    /// An expression failed on the rows.
    #[cfg(feature = "sql")]
    Row(super::RowError),
    /// A column that an expression reads, or a variable, has changed its type.
    #[cfg(feature = "sql")]
    InputType {
        /// The column, or the variable with its `@`.
        name: String,
        /// The type that it had.
        expected: DataType,
        /// The type that it has.
        found: DataType,
    },
    /// Two variables have this name.
    #[cfg(feature = "sql")]
    DuplicateVariable {
        /// The name.
        name: String,
    },
}

impl fmt::Display for KeyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoFields => f.write_str("a key needs at least one field"),
            Self::NestedType { field, data_type } => {
                write!(
                    f,
                    "key field {field:?} has the nested type {data_type}; give each part a field of its own"
                )
            }
            Self::ColumnCount { expected, found } => {
                write!(f, "the key has {expected} field(s), but {found} column(s) were given")
            }
            Self::NoSuchColumn { name, columns } => {
                write!(f, "there is no column {name:?}; the columns are {columns:?}")
            }
            Self::DuplicateColumn { name } => write!(f, "more than one column is named {name:?}"),
            Self::WrongType { field, expected, found } => {
                write!(f, "key field {field:?} is {expected}, but its column is {found}")
            }
            Self::RowCount { expected, found } => {
                write!(f, "expected {expected} row(s), but there are {found}")
            }
            Self::Null { field } => write!(f, "key field {field:?} is null, and is not nullable"),
            Self::DifferentSets => {
                f.write_str("keys that are locked together must be bound to one set")
            }
            Self::Compute(error) => write!(f, "the key could not be computed: {error}"),
            #[cfg(feature = "sql")]
            Self::Expression { expression, error } => {
                write!(f, "the expression {expression:?} cannot be a key: {error}")
            }
            #[cfg(feature = "sql")]
            Self::Row(error) => error.fmt(f),
            #[cfg(feature = "sql")]
            Self::InputType { name, expected, found } => {
                write!(f, "{name:?} must stay {expected}, but is {found}")
            }
            #[cfg(feature = "sql")]
            Self::DuplicateVariable { name } => {
                write!(f, "more than one variable is named {name:?}")
            }
        }
    }
}

impl std::error::Error for KeyError {}

impl From<ArrowError> for KeyError {
    fn from(error: ArrowError) -> Self {
        Self::Compute(Arc::new(error))
    }
}
