//! Evaluates one expression on a batch, and finds the rows on which it fails.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow_array::{
    Array, ArrayRef, RecordBatch, RecordBatchOptions, UInt64Array, new_empty_array, new_null_array,
};
use arrow_schema::ArrowError;
use arrow_select::concat::concat;
use arrow_select::take::take_arrays;
use datafusion_common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion_common::{DataFusionError, ScalarValue, exec_err};
use datafusion_physical_expr::PhysicalExpr;
use datafusion_physical_expr::expressions::{Column, lit};

use super::RowError;
use super::plan::Expression;
use crate::arrow::KeyError;
use crate::arrow::encoding::value_type;
use crate::arrow::key::column_index;

impl Expression {
    /// `values` has one for each variable that was given. Adds to `failures` in order of row.
    pub(super) fn evaluate(
        &self,
        batch: &RecordBatch,
        values: &[ScalarValue],
        failures: &mut Vec<(usize, RowError)>,
    ) -> Result<ArrayRef, KeyError> {
        let rows = self.batch_of(self.inputs(batch)?, batch.num_rows())?;
        if rows.num_rows() == 0 {
            return Ok(new_empty_array(&self.data_type));
        }
        let physical = self.with_values(values).map_err(ArrowError::from)?;

        // A kernel fails as a whole, so halve what fails: each row is tried at most log2(rows) + 1 times.
        let mut pieces = Vec::new();
        let mut untried = vec![(0, rows)];
        while let Some((start, rows)) = untried.pop() {
            match self.run(&physical, &rows) {
                Ok(piece) => pieces.push(piece),
                Err(error) if rows.num_rows() == 1 => {
                    failures.push((start, RowError::new(&self.text, &error)));
                    pieces.push(new_null_array(&self.data_type, 1));
                }
                Err(_) => {
                    let middle = rows.num_rows() / 2;
                    untried.push((start + middle, self.copy(&rows, middle, rows.num_rows())?));
                    untried.push((start, self.copy(&rows, 0, middle)?));
                }
            }
        }
        Ok(concat(&pieces.iter().map(|piece| piece.as_ref()).collect::<Vec<_>>())?)
    }

    /// The columns that it reads, in the types that it was planned for.
    fn inputs(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>, KeyError> {
        let mut inputs = Vec::new();
        for field in self.columns.fields() {
            let column = batch.column(column_index(batch.schema_ref(), field.name())?);
            if value_type(column.data_type()) != value_type(field.data_type()) {
                return Err(KeyError::InputType {
                    name: field.name().clone(),
                    expected: field.data_type().clone(),
                    found: column.data_type().clone(),
                });
            }
            inputs.push(arrow_cast::cast(column, field.data_type())?);
        }
        Ok(inputs)
    }

    fn batch_of(&self, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch, ArrowError> {
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        RecordBatch::try_new_with_options(self.columns.clone(), columns, &options)
    }

    /// Not a slice, since a kernel may read the whole of a sliced buffer.
    fn copy(
        &self,
        rows: &RecordBatch,
        start: usize,
        end: usize,
    ) -> Result<RecordBatch, ArrowError> {
        let indices = UInt64Array::from_iter_values(start as u64..end as u64);
        self.batch_of(take_arrays(rows.columns(), &indices, None)?, end - start)
    }

    fn with_values(
        &self,
        values: &[ScalarValue],
    ) -> Result<Arc<dyn PhysicalExpr>, DataFusionError> {
        let physical = self.physical.clone();
        if self.variables.is_empty() {
            return Ok(physical);
        }
        let first = self.columns.fields().len();
        physical
            .transform_up(|node| {
                let column = node.downcast_ref::<Column>();
                Ok(match column.and_then(|column| column.index().checked_sub(first)) {
                    Some(at) => Transformed::yes(lit(values[self.variables[at]].clone())),
                    None => Transformed::no(node),
                })
            })
            .data()
    }

    fn run(
        &self,
        physical: &Arc<dyn PhysicalExpr>,
        rows: &RecordBatch,
    ) -> Result<ArrayRef, DataFusionError> {
        // Some kernels panic on extreme values. They keep no state that a panic could tear.
        let evaluate = AssertUnwindSafe(|| physical.evaluate(rows)?.into_array(rows.num_rows()));
        let column = catch_unwind(evaluate).unwrap_or_else(|_| exec_err!("DataFusion panicked"))?;
        match column.data_type() {
            found if found == &self.data_type => Ok(column),
            found if value_type(found) == value_type(&self.data_type) => {
                Ok(arrow_cast::cast(&column, &self.data_type)?)
            }
            found => exec_err!("DataFusion planned {} but gave {found}", self.data_type),
        }
    }
}
