//! A DataFusion query's output stream feeds a Lock, whose key is an SQL expression.
//!
//! The query is `SELECT * FROM payments WHERE amount > 0 ORDER BY id`. Its plan is written out so
//! that the example needs little of DataFusion; `DataFrame::execute_stream` gives the same type.

use std::error::Error;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{RecordBatch, record_batch};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use datafusion_execution::TaskContext;
use datafusion_expr::Operator;
use datafusion_physical_expr::PhysicalSortExpr;
use datafusion_physical_plan::expressions::{binary, col, lit};
use datafusion_physical_plan::filter::FilterExec;
use datafusion_physical_plan::sorts::sort::SortExec;
use datafusion_physical_plan::stream::RecordBatchStreamAdapter;
use datafusion_physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion_physical_plan::{SendableRecordBatchStream, execute_stream};
use futures::{TryStreamExt, stream};
use lockset::arrow::{BatchLockSet, BatchStreamExt};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let payments = query(record_batch!(
        ("id", Int64, [4, 2, 5, 1, 3]),
        ("email", Utf8, ["ADA@host", "bo@host", " Ada@Host ", "ada@host", "bo@host"]),
        ("amount", Int64, [40, 20, 50, 10, 0])
    )?)?;

    let key_schema = Schema::new(vec![Field::new("payer", DataType::Utf8, false)]);
    let payers = BatchLockSet::try_new("payers", Arc::new(key_schema))?;
    let key = payers.bind_sql(&payments.schema(), &["lower(trim(email))"])?;

    let sections: Vec<_> = payments.lock_batches(key).process(8, post).try_collect().await?;
    // Payments 1, 4 and 5 are Ada's, however she is spelled, so each waited for the one before.
    assert_eq!(sections, [vec![1, 2], vec![4], vec![5]]);
    Ok(())
}

async fn post(payments: RecordBatch) -> Vec<i64> {
    let ids = payments["id"].as_primitive::<Int64Type>().values().to_vec();
    println!("posting payments {ids:?}");
    ids
}

fn query(payments: RecordBatch) -> datafusion_common::Result<SendableRecordBatchStream> {
    let schema = payments.schema();
    let table = Arc::new(Table(payments));
    let scan = StreamingTableExec::try_new(schema.clone(), vec![table], None, [], false, None)?;
    let is_paid = binary(col("amount", &schema)?, Operator::Gt, lit(0i64), &schema)?;
    let paid = FilterExec::try_new(is_paid, Arc::new(scan))?;
    let by_id = PhysicalSortExpr::new_default(col("id", &schema)?);
    let sorted = SortExec::new([by_id].into(), Arc::new(paid));
    execute_stream(Arc::new(sorted), Arc::default())
}

#[derive(Debug)]
struct Table(RecordBatch);

impl PartitionStream for Table {
    fn schema(&self) -> &SchemaRef {
        self.0.schema_ref()
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        Box::pin(RecordBatchStreamAdapter::new(self.0.schema(), stream::iter([Ok(self.0.clone())])))
    }
}
