//! Refuses syntax that cannot be a key, and finds the columns and variables that it reads.

use std::ops::ControlFlow;

use datafusion_expr::Volatility;
use datafusion_sql::sqlparser::ast::{Expr, Function, Ident, Query, VisitMut, VisitorMut};

use super::{ExpressionError, KeyExpressions, functions};

/// DataFusion copies the operands of some constructs, which doubles the work at each level.
const MAX_COPIED_NODES: usize = 2 * KeyExpressions::MAX_LENGTH;

const COMMON_AGGREGATES: &[&str] = &[
    "approx_distinct",
    "array_agg",
    "avg",
    "bool_and",
    "bool_or",
    "count",
    "first_value",
    "last_value",
    "max",
    "median",
    "min",
    "stddev",
    "string_agg",
    "sum",
];

/// The names that an expression reads, each once.
#[derive(Default)]
pub(super) struct Names {
    pub(super) columns: Vec<String>,
    pub(super) variables: Vec<String>,
}

/// Also quotes each variable, so that DataFusion plans it as a column named `@name`.
pub(super) fn vet(syntax: &mut Expr) -> Result<Names, ExpressionError> {
    let mut vetter = Vetter::default();
    match syntax.visit(&mut vetter) {
        ControlFlow::Continue(()) => Ok(vetter.names),
        ControlFlow::Break(error) => Err(error),
    }
}

#[derive(Default)]
struct Vetter {
    names: Names,
    /// For each enclosing node, how many copies there will be of its operands.
    copies: Vec<usize>,
    nodes: usize,
}

impl Vetter {
    fn enter(&mut self, node: &mut Expr) -> Result<(), ExpressionError> {
        if self.copies.len() == KeyExpressions::MAX_DEPTH {
            return Err(ExpressionError::TooDeep);
        }
        let copies = self.copies.last().copied().unwrap_or(1);
        self.nodes += copies;
        if self.nodes > MAX_COPIED_NODES {
            return Err(ExpressionError::TooCostly("it nests too many conditions"));
        }
        let mut factor = 1;
        match node {
            Expr::Identifier(name) => self.note(name),
            Expr::CompoundIdentifier(path) => {
                path.iter_mut().take(1).for_each(|name| self.note(name))
            }
            Expr::Function(call) => {
                if matches!(vet_call(call)?, "coalesce" | "nvl") {
                    factor = 2;
                }
            }
            Expr::Between { .. } => factor = 2,
            _ => {}
        }
        self.copies.push(copies * factor);
        Ok(())
    }

    fn note(&mut self, name: &mut Ident) {
        let (names, bare) = match name.value.strip_prefix('@') {
            Some(bare) if name.quote_style.is_none() => (&mut self.names.variables, bare),
            _ => (&mut self.names.columns, name.value.as_str()),
        };
        if !names.iter().any(|known| known == bare) {
            names.push(bare.to_owned());
        }
        name.quote_style = Some('"');
    }
}

/// Gives the function's main name.
fn vet_call(call: &Function) -> Result<&'static str, ExpressionError> {
    let name = call.name.to_string().to_lowercase();
    if call.over.is_some() {
        return Err(ExpressionError::Window(name));
    }
    if call.filter.is_some() || !call.within_group.is_empty() || COMMON_AGGREGATES.contains(&&*name)
    {
        return Err(ExpressionError::Aggregate(name));
    }
    match functions::find(&name) {
        None => Err(ExpressionError::NoSuchFunction(name)),
        Some(found) if found.signature().volatility == Volatility::Immutable => Ok(found.name()),
        Some(_) => Err(ExpressionError::Volatile(name)),
    }
}

impl VisitorMut for Vetter {
    type Break = ExpressionError;

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<ExpressionError> {
        ControlFlow::Break(ExpressionError::Subquery)
    }

    fn pre_visit_expr(&mut self, node: &mut Expr) -> ControlFlow<ExpressionError> {
        self.enter(node).map_or_else(ControlFlow::Break, ControlFlow::Continue)
    }

    fn post_visit_expr(&mut self, _: &mut Expr) -> ControlFlow<ExpressionError> {
        self.copies.pop();
        ControlFlow::Continue(())
    }
}
