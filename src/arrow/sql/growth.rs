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
            match field.data_type() {
                nested if nested.is_nested() => {
                    return Err(ExpressionError::Nested(nested.clone()));
                }
                other => total.max(fixed_width(other)),
            }
        }
        Expr::ScalarFunction(call) => match (call.name(), &operands[..]) {
            ("repeat", &[text, _]) => text.saturating_mul(count(&call.args[1])?),
            ("lpad" | "rpad", [_, _, ..]) => total.max(count(&call.args[1])?),
            ("replace", &[text, _, new]) => text * new.max(1),
            // A pattern can match the empty text before and after each character.
            ("regexp_replace", &[text, _, new, ..]) => text + (text + 1) * new,
            ("concat_ws", &[separator, ..]) => total + separator * operands.len() as u64,
            ("encode", _) => 2 * total,
            ("to_char", _) => 16 * total,
            _ => total.max(INPUT_BYTES),
        },
        _ => total.max(INPUT_BYTES),
    };
    if bytes > MAX_BYTES {
        return Err(ExpressionError::TooCostly("it could make over 64 KiB from a small row"));
    }
    Ok(bytes)
}

fn fixed_width(data_type: &DataType) -> u64 {
    match crate::arrow::encoding::value_type(data_type) {
        DataType::FixedSizeBinary(width) => width.unsigned_abs().into(),
        _ => 0,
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
