//! Lock and Unlock on streams of Arrow record batches, where each row is a record.
//!
//! A [`BatchLockSet`] is a schema of key fields. [`bind`](BatchLockSet::bind) says where an input
//! has them, and [`lock_batches`](BatchStreamExt::lock_batches) then gives batches of the rows
//! that hold their keys. Rows that have to wait come in later batches.
//!
//! ```
//! use std::sync::Arc;
//! use arrow_array::record_batch;
//! use arrow_schema::{ArrowError, DataType, Field, Schema};
//! use futures::{TryStreamExt, stream};
//! use lockset::arrow::{BatchLockSet, BatchStreamExt};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> { futures::executor::block_on(async {
//! let credits = record_batch!(("account", Int64, [7, 8, 7]), ("amount", Int32, [10, 20, 30]))?;
//!
//! let key_schema = Schema::new(vec![Field::new("account", DataType::Int64, false)]);
//! let accounts = BatchLockSet::try_new("accounts", Arc::new(key_schema))?;
//! let key = accounts.bind(&credits.schema(), &["account"])?;
//!
//! let sizes: Vec<usize> = stream::iter([Ok::<_, ArrowError>(credits)])
//!     .lock_batches(key)
//!     .process(8, |batch| async move { batch.num_rows() })
//!     .try_collect()
//!     .await?;
//! assert_eq!(sizes, [2, 1]); // the second row of account 7 waited for the first
//! # Ok(()) }) }
//! ```

mod batches;
mod encoding;
mod error;
mod ext;
mod key;
mod locked;
mod options;
mod row_key;
mod segments;
mod select;
mod set;
#[cfg(feature = "sql")]
mod sql;
mod unlock_by;

pub use batches::Batches;
#[cfg(feature = "_store")]
pub(crate) use encoding::write_key;
pub use error::KeyError;
pub use ext::BatchStreamExt;
pub use key::BatchKey;
pub use locked::LockedBatch;
pub use set::{BatchLockSet, KeyValue};
#[cfg(feature = "sql")]
pub use sql::{ExpressionError, KeyColumns, KeyExpressions, RowError, Variable};
pub use unlock_by::UnlockBatchesBy;
