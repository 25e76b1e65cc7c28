//! What can be wrong with an expression, and with a row under one.

use std::fmt;
use std::sync::Arc;

use arrow_schema::ArrowError;
use datafusion_common::DataFusionError;

use super::KeyExpressions;

/// Why an expression was refused.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ExpressionError {
    /// It is longer than [`KeyExpressions::MAX_LENGTH`].
    TooLong,
    /// It is deeper than [`KeyExpressions::MAX_DEPTH`].
    TooDeep,
    /// It could take far more time or memory than its size suggests, for this reason.
    TooCostly(&'static str),
    /// It is not one SQL expression. This is the parser's message.
    Syntax(String),
    /// It has a subquery.
    Subquery,
    /// It calls this function as an aggregate.
    Aggregate(String),
    /// It calls this function over a window.
    Window(String),
    /// It calls this function, which can give different answers for one row.
    Volatile(String),
    /// No scalar function has this name.
    NoSuchFunction(String),
    /// No variable has this name.
    NoSuchVariable {
        /// The name that was asked for.
        name: String,
        /// The names that there are.
        variables: Vec<String>,
    },
    /// It gives, or casts to, a nested type.
    Nested,
    /// DataFusion cannot plan it, usually because of its types. This is DataFusion's message.
    Invalid(String),
}

impl fmt::Display for ExpressionError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const ONE_ROW: &str = "a key depends on its own row only";
        match self {
            Self::TooLong => write!(f, "it is over {} bytes long", KeyExpressions::MAX_LENGTH),
            Self::TooDeep => write!(f, "it is over {} levels deep", KeyExpressions::MAX_DEPTH),
            Self::TooCostly(why) => f.write_str(why),
            Self::Syntax(message) | Self::Invalid(message) => f.write_str(message),
            Self::Subquery => write!(f, "it has a subquery, but {ONE_ROW}"),
            Self::Aggregate(name) => write!(f, "{name}() is used as an aggregate, but {ONE_ROW}"),
            Self::Window(name) => write!(f, "{name}() is used over a window, but {ONE_ROW}"),
            Self::Volatile(name) => write!(f, "{name}() can give different answers for one row"),
            Self::NoSuchFunction(name) => write!(f, "there is no scalar function {name:?}"),
            Self::NoSuchVariable { name, variables } => {
                write!(f, "there is no variable {name:?}; the variables are {variables:?}")
            }
            Self::Nested => f.write_str("it gives, or casts to, a nested type"),
        }
    }
}

impl std::error::Error for ExpressionError {}

impl ExpressionError {
    pub(super) fn invalid(error: DataFusionError) -> Self {
        Self::Invalid(error.find_root().message().into_owned())
    }
}

/// Why an expression failed on a row. It is safe to log: only [`detail`](Self::detail) can show
/// the row's values.
#[derive(Clone)]
pub struct RowError {
    expression: Arc<str>,
    cause: &'static str,
    detail: Arc<str>,
}

impl RowError {
    pub(super) fn new(expression: &Arc<str>, error: &DataFusionError) -> Self {
        let root = error.find_root();
        let arrow_error = match root {
            DataFusionError::ArrowError(error, _) => Some(&**error),
            _ => None,
        };
        let cause = match arrow_error {
            Some(ArrowError::DivideByZero) => "division by zero",
            Some(ArrowError::ArithmeticOverflow(_)) => "a number overflowed",
            Some(ArrowError::CastError(_) | ArrowError::ParseError(_)) => {
                "a value could not be converted"
            }
            _ => "a function or operator refused a value",
        };
        Self { expression: expression.clone(), cause, detail: root.message().into() }
    }

    /// The expression that failed.
    pub fn expression(&self) -> &str {
        &self.expression
    }

    /// DataFusion's message, which can quote the row's values. When a Lock or an Unlock hands back
    /// several rows that failed alike, it is about the first of them in their input batch.
    pub fn detail(&self) -> &str {
        &self.detail
    }

    pub(in crate::arrow) fn is_like(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.expression, &other.expression) && self.cause == other.cause
    }
}

impl fmt::Display for RowError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the expression {:?} failed: {}", self.expression, self.cause)
    }
}

impl fmt::Debug for RowError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RowError")
            .field("expression", &self.expression)
            .field("cause", &self.cause)
            .finish_non_exhaustive()
    }
}

impl std::error::Error for RowError {}
