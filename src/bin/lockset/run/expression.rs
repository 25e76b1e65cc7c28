//! A key that is an SQL expression over the texts of a record.

use std::sync::Arc;

use anyhow::{Result, bail};
use arrow_array::{RecordBatch, StringArray};
use arrow_cast::display::array_value_to_string;
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use lockset::arrow::KeyExpressions;

use super::columns::Columns;
use super::record::Fields;

pub struct Expression {
    compiled: KeyExpressions,
    /// Only the columns that it uses.
    input: SchemaRef,
}

impl Expression {
    /// Columns are text, whatever the format, so that saved records give the same keys. Where that
    /// makes no sense, as in `id % 16`, they are whole numbers.
    pub fn new(text: &str, columns: &Columns) -> Result<Self> {
        let is_mentioned = |name: &String| text.contains(&name.replace('"', "\"\""));
        // Compiling is slow, and many rows are tried in the search for a CSV file's header.
        if !columns.names.iter().any(is_mentioned) {
            return Err(columns.missing(text));
        }
        let compile = |input: &Schema| KeyExpressions::compile(input, &[text], &[]);
        let compile_as = |data_type: DataType| {
            let field = |name: &String| Field::new(name, data_type.clone(), true);
            let all = Schema::new(columns.names.iter().map(field).collect::<Vec<_>>());
            compile(&all).map(|compiled| (compiled, all))
        };
        let (compiled, all) = compile_as(DataType::Utf8)
            .or_else(|error| compile_as(DataType::Int64).map_err(|_| error))?;
        let is_needed = |name: &String| {
            let others = all.fields().iter().filter(|field| field.name() != name);
            compile(&Schema::new(others.cloned().collect::<Vec<_>>())).is_err()
        };
        let mentioned = all.fields().iter().filter(|field| is_mentioned(field.name()));
        let used: Vec<_> = mentioned.filter(|field| is_needed(field.name())).cloned().collect();
        // A constant, such as `9` in a file of eight columns, would put every record on one key.
        if used.is_empty() {
            return Err(columns.missing(text));
        }
        Ok(Self { compiled, input: Arc::new(Schema::new(used)) })
    }

    pub fn columns(&self) -> impl Iterator<Item = &str> {
        self.input.fields().iter().map(|field| field.name().as_str())
    }

    pub fn text(&self, fields: &Fields) -> Result<String> {
        let strictly = CastOptions { safe: false, ..CastOptions::default() };
        let column = |field: &Arc<Field>| {
            let text = fields.text(field.name())?.unwrap_or_default();
            let value = StringArray::from(vec![(!text.is_empty()).then_some(&*text)]);
            Ok(cast_with_options(&value, field.data_type(), &strictly)?)
        };
        let columns = self.input.fields().iter().map(column).collect::<Result<_>>()?;
        let keys = self.compiled.evaluate(&RecordBatch::try_new(self.input.clone(), columns)?)?;
        if let Some((_, error)) = keys.failures.first() {
            bail!("{error}: {}", error.detail());
        }
        Ok(array_value_to_string(&keys.columns[0], 0)?)
    }
}
