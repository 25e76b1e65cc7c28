//! Parses one expression, in bounded time.

use std::cell::Cell;
use std::collections::HashSet;

use arrow_schema::Schema;
use datafusion_sql::sqlparser::ast::Expr;
use datafusion_sql::sqlparser::dialect::{Dialect, GenericDialect};
use datafusion_sql::sqlparser::keywords::Keyword;
use datafusion_sql::sqlparser::parser::{Parser, ParserError};
use datafusion_sql::sqlparser::tokenizer::Token;

use super::{ExpressionError, KeyExpressions};

/// The parser backtracks, which on some nested text takes exponential time.
const MAX_OPERANDS_TRIED: usize = 4 * KeyExpressions::MAX_LENGTH;

pub(super) fn parse(text: &str, input: &Schema) -> Result<Expr, ExpressionError> {
    if text.len() > KeyExpressions::MAX_LENGTH {
        return Err(ExpressionError::TooLong);
    }
    let dialect = KeyDialect {
        columns: input.fields().iter().map(|field| field.name().clone()).collect(),
        operands_tried: Cell::new(0),
    };
    // The parser counts levels in its own way, so the exact limit is applied to its result.
    let parser = Parser::new(&dialect).with_recursion_limit(2 * KeyExpressions::MAX_DEPTH);
    let parsed = parser.try_with_sql(text).and_then(|mut parser| {
        let expression = parser.parse_expr()?;
        match parser.peek_token() {
            end if end.token == Token::EOF => Ok(expression),
            more => parser.expected("the end of the expression", more),
        }
    });
    match parsed {
        _ if dialect.operands_tried.get() > MAX_OPERANDS_TRIED => {
            Err(ExpressionError::TooCostly("it takes too long to parse"))
        }
        Ok(expression) => Ok(expression),
        Err(ParserError::RecursionLimitExceeded) => Err(ExpressionError::TooDeep),
        Err(ParserError::ParserError(message) | ParserError::TokenizerError(message)) => {
            Err(ExpressionError::Syntax(message))
        }
    }
}

/// Standard SQL, in which a column's name wins over a keyword.
#[derive(Debug)]
struct KeyDialect {
    columns: HashSet<String>,
    operands_tried: Cell<usize>,
}

impl KeyDialect {
    fn is_at_column(&self, parser: &Parser) -> bool {
        let Token::Word(word) = &parser.peek_token_ref().token else { return false };
        self.columns.contains(&word.value)
            && match &parser.peek_nth_token_ref(1).token {
                Token::EOF | Token::RParen | Token::Comma => true,
                // A call, a field, or a literal such as `date '2024-01-01'`.
                Token::LParen | Token::Period | Token::SingleQuotedString(_) => false,
                _ => !matches!(word.keyword, Keyword::CASE | Keyword::NOT),
            }
    }
}

impl Dialect for KeyDialect {
    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        self.operands_tried.set(self.operands_tried.get() + 1);
        if self.operands_tried.get() > MAX_OPERANDS_TRIED {
            return Some(Err(ParserError::RecursionLimitExceeded));
        }
        self.is_at_column(parser).then(|| parser.parse_identifier().map(Expr::Identifier))
    }

    fn is_identifier_start(&self, character: char) -> bool {
        GenericDialect.is_identifier_start(character)
    }

    fn is_identifier_part(&self, character: char) -> bool {
        GenericDialect.is_identifier_part(character)
    }

    fn supports_bitwise_shift_operators(&self) -> bool {
        true
    }

    fn supports_comma_separated_trim(&self) -> bool {
        true
    }

    /// So that `FILTER` is refused as part of an aggregate, not as trailing text.
    fn supports_filter_during_aggregation(&self) -> bool {
        true
    }
}
