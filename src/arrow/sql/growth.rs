//! Refuses an expression whose values could be far larger than the row that they come from.
//! A failed allocation ends the process, so this cannot be left to the error port.

use arrow_schema::DataType;
use datafusion_common::ScalarValue;
use datafusion_common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion_expr::{Cast, Expr, TryCast};

use super::ExpressionError;

const MAX_BYTES: u64 = 64 << 10;

/// What a column or a variable is taken to hold.
const INPUT_BYTES: u64 = 16;

/// About the most bytes that `node` gives for a row.
pub(super) fn estimate(node: &Expr) -> Result<u64, ExpressionError> {
    let mut operands = Vec::new();
    node.apply_children(|operand| {
        operands.push(estimate(operand));
        Ok(TreeNodeRecursion::Continue)
    })
    .map_err(ExpressionError::invalid)?;
    let operands = operands.into_iter().collect::<Result<Vec<_>, _>>()?;
    let total: u64 = operands.iter().sum();

    let bytes = match node {
        Expr::Column(_) => INPUT_BYTES,
        Expr::Literal(ScalarValue::Binary(Some(bytes)), _) => bytes.len() as u64,
        Expr::Literal(value, _) => {
            value.try_as_str().flatten().map_or(INPUT_BYTES, |text| text.len() as u64)
        }
        Expr::Cast(Cast { field, .. }) | Expr::TryCast(TryCast { field, .. }) => {
            total.max(cast_width(field.data_type())?)
        }
        Expr::ScalarFunction(call) => match (call.name(), &operands[..]) {
            ("repeat", &[text, _]) => text.saturating_mul(count(&call.args[1])?),
            ("lpad" | "rpad", [_, _, ..]) => total.max(count(&call.args[1])?),
            ("replace", &[text, _, new]) => text * new.max(1),
            // A pattern can match the empty text before and after each character.
            ("regexp_replace", &[text, _, new, ..]) => text + (text + 1) * new,
            ("concat_ws", &[separator, ..]) => total + separator * operands.len() as u64,
            // Its result is small, but it fills a table of this size.
            ("levenshtein", &[left, right]) => (left * right).max(INPUT_BYTES),
            ("encode", _) => 2 * total,
            ("to_char", _) => 16 * total,
            _ => total.max(INPUT_BYTES),
        },
        _ => total.max(INPUT_BYTES),
    };
    if bytes > MAX_BYTES {
        return Err(ExpressionError::TooCostly("it could work on over 64 KiB for a small row"));
    }
    Ok(bytes)
}

/// The bytes that even a null has, once it is cast to `target`.
fn cast_width(target: &DataType) -> Result<u64, ExpressionError> {
    let values = match target {
        DataType::Dictionary(keys, values) if keys.is_integer() => values,
        DataType::RunEndEncoded(ends, values) if ends.data_type().is_integer() => {
            values.data_type()
        }
        plain => plain,
    };
    match values {
        DataType::FixedSizeBinary(width) => Ok(width.unsigned_abs().into()),
        DataType::Dictionary(..) | DataType::RunEndEncoded(..) => Err(ExpressionError::Nested),
        other if other.is_nested() => Err(ExpressionError::Nested),
        _ => Ok(0),
    }
}

fn count(argument: &Expr) -> Result<u64, ExpressionError> {
    match argument {
        Expr::Literal(ScalarValue::Int64(Some(count)), _) => Ok((*count).try_into().unwrap_or(0)),
        _ => Err(ExpressionError::TooCostly(
            "the count in repeat(), lpad() or rpad() must be written as a whole number",
        )),
    }
}
