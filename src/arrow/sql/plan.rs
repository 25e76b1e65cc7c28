//! Turns the text of one expression into something that DataFusion can evaluate.

use std::sync::Arc;
use std::thread;

use arrow_schema::{DataType, Field, Schema, SchemaRef};
use datafusion_common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion_common::{DFSchema, DFSchemaRef};
use datafusion_expr::Expr;
use datafusion_expr::execution_props::ExecutionProps;
use datafusion_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion_optimizer::analyzer::type_coercion::TypeCoercionRewriter;
use datafusion_physical_expr::{PhysicalExpr, create_physical_expr};
use datafusion_sql::planner::{ParserOptions, PlannerContext, SqlToRel};
use datafusion_sql::sqlparser::ast;

use super::functions::CATALOG;
use super::{ExpressionError, Variable, growth, parse, vet};
use crate::arrow::KeyError;
use crate::arrow::encoding::value_type;
use crate::arrow::key::column_index;

/// The parser and the planner recurse with frames that, unoptimised, outgrow a usual stack.
const STACK_BYTES: usize = 64 << 20;

/// The most characters of an expression that an error repeats.
const QUOTED_LENGTH: usize = 200;

/// These have no kernel, and must be rewritten to a `CASE` or a cast.
const REWRITTEN_FUNCTIONS: &[&str] = &[
    "arrow_cast",
    "arrow_try_cast",
    "cast_to_type",
    "coalesce",
    "nvl",
    "nvl2",
    "try_cast_to_type",
];

pub(super) struct Expression {
    pub(super) text: Arc<str>,
    pub(super) data_type: DataType,
    /// The columns that it reads. `physical` knows its variables as further columns after these.
    pub(super) columns: SchemaRef,
    /// Where each of its variables is among those that were given.
    pub(super) variables: Vec<usize>,
    pub(super) physical: Arc<dyn PhysicalExpr>,
}

impl Expression {
    pub(super) fn compile(
        text: &str,
        input: &Schema,
        given: &[Variable],
    ) -> Result<Self, KeyError> {
        let invalid = |message| refusal(text, ExpressionError::Invalid(message));
        thread::scope(|scope| {
            thread::Builder::new()
                .stack_size(STACK_BYTES)
                .spawn_scoped(scope, || Self::compile_here(text, input, given))
                .map_err(|error| invalid(format!("no thread could be started for it: {error}")))?
                .join()
                .map_err(|_| invalid("DataFusion panicked on it".to_owned()))?
        })
    }

    fn compile_here(text: &str, input: &Schema, given: &[Variable]) -> Result<Self, KeyError> {
        let refuse = |error| refusal(text, error);
        let mut syntax = parse::parse(text, input).map_err(refuse)?;
        let names = vet::vet(&mut syntax).map_err(refuse)?;

        let mut fields = Vec::new();
        for name in &names.columns {
            let data_type = decoded(input.field(column_index(input, name)?).data_type());
            fields.push(Field::new(name, data_type.clone(), true));
        }
        let columns = Arc::new(Schema::new(fields.clone()));
        let mut variables = Vec::new();
        for name in names.variables {
            let position = find_variable(given, &name).map_err(refuse)?;
            let name = format!("@{name}");
            if names.columns.contains(&name) {
                return Err(KeyError::DuplicateColumn { name });
            }
            fields.push(Field::new(name, given[position].data_type().clone(), true));
            variables.push(position);
        }
        let (physical, data_type) = plan(syntax, Schema::new(fields)).map_err(refuse)?;
        Ok(Self { text: text.into(), data_type, columns, variables, physical })
    }
}

fn refusal(text: &str, error: ExpressionError) -> KeyError {
    let expression = match text.char_indices().nth(QUOTED_LENGTH) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    };
    KeyError::Expression { expression, error }
}

fn find_variable(given: &[Variable], name: &str) -> Result<usize, ExpressionError> {
    given.iter().position(|variable| variable.name() == name).ok_or_else(|| {
        let variables = given.iter().map(|variable| variable.name().to_owned()).collect();
        ExpressionError::NoSuchVariable { name: name.to_owned(), variables }
    })
}

/// Kernels run on all of a dictionary's values, so one bad value would fail every row.
fn decoded(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::Dictionary(..) | DataType::RunEndEncoded(..) => value_type(data_type),
        plain => plain,
    }
}

fn plan(
    syntax: ast::Expr,
    schema: Schema,
) -> Result<(Arc<dyn PhysicalExpr>, DataType), ExpressionError> {
    let invalid = ExpressionError::invalid;
    let schema = Arc::new(DFSchema::try_from(schema).map_err(invalid)?);
    let logical = plan_logical(syntax, &schema).map_err(invalid)?;
    // This comes first because physical planning evaluates some constants.
    growth::estimate(&logical)?;
    let context = PhysicalPlanningContext::default();
    let physical = create_physical_expr(&logical, &schema, &ExecutionProps::new(), &context)
        .map_err(invalid)?;
    match physical.data_type(schema.as_arrow()).map_err(invalid)? {
        nested if nested.is_nested() => Err(ExpressionError::Nested),
        data_type => Ok((physical, data_type)),
    }
}

fn plan_logical(syntax: ast::Expr, schema: &DFSchemaRef) -> datafusion_common::Result<Expr> {
    let options = ParserOptions::new()
        .with_enable_ident_normalization(false)
        .with_map_string_types_to_utf8view(false);
    let context = SimplifyContext::builder().with_schema(schema.clone()).build();
    SqlToRel::new_with_options(&*CATALOG, options)
        .sql_to_expr(syntax, schema, &mut PlannerContext::new())?
        .rewrite(&mut TypeCoercionRewriter::new(schema))?
        .data
        .transform_up(|node| match node {
            Expr::ScalarFunction(mut call) if REWRITTEN_FUNCTIONS.contains(&call.name()) => {
                Ok(match call.func.simplify(call.args, &context)? {
                    ExprSimplifyResult::Simplified(node) => Transformed::yes(node),
                    ExprSimplifyResult::Original(args) => {
                        call.args = args;
                        Transformed::no(Expr::ScalarFunction(call))
                    }
                })
            }
            other => Ok(Transformed::no(other)),
        })
        .data()
}
