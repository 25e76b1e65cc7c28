//! Parses one expression, in bounded time.

use std::cell::Cell;
use std::collections::HashSet;

use arrow_schema::Schema;
use datafusion_sql::sqlparser::ast::Expr;
use datafusion_sql::sqlparser::dialect::{Dialect, GenericDialect};
use datafusion_sql::sqlparser::keywords::Keyword;
use datafusion_sql::sqlparser::parser::{Parser, ParserError};
use datafusion_sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use super::{ExpressionError, KeyExpressions};

/// The parser backtracks, which on some nested text takes exponential time.
const MAX_OPERANDS_TRIED: usize = 4 * KeyExpressions::MAX_LENGTH;

const QUERY_STARTS: &[Keyword] = &[
    Keyword::DELETE,
    Keyword::INSERT,
    Keyword::MERGE,
    Keyword::SELECT,
    Keyword::TABLE,
    Keyword::UPDATE,
    Keyword::VALUE,
    Keyword::VALUES,
    Keyword::WITH,
];

pub(super) fn parse(text: &str, input: &Schema) -> Result<Expr, ExpressionError> {
    if text.len() > KeyExpressions::MAX_LENGTH {
        return Err(ExpressionError::TooLong);
    }
    let dialect = KeyDialect {
        columns: input.fields().iter().map(|field| field.name().clone()).collect(),
        operands_tried: Cell::new(0),
    };
    let mut tokens = Tokenizer::new(&dialect, text)
        .tokenize_with_location()
        .map_err(|error| ExpressionError::Syntax(error.to_string()))?;
    dialect.refuse_queries(&mut tokens)?;

    // The parser counts levels in its own way, so the exact limit is applied to its result.
    let mut parser = Parser::new(&dialect)
        .with_recursion_limit(2 * KeyExpressions::MAX_DEPTH)
        .with_tokens_with_locations(tokens);
    let parsed = parser.parse_expr().and_then(|expression| match parser.peek_token() {
        end if end.token == Token::EOF => Ok(expression),
        more => parser.expected("the end of the expression", more),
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
    /// Keeps the parser out of the grammar of queries, where its backtracking cannot be counted.
    /// A word that could start one is refused, or else quoted so that it is only a name.
    fn refuse_queries(&self, tokens: &mut [TokenWithSpan]) -> Result<(), ExpressionError> {
        let mut is_after_bracket = false;
        for TokenWithSpan { token, .. } in tokens {
            match token {
                Token::Whitespace(_) => continue,
                Token::Word(word) if is_after_bracket && QUERY_STARTS.contains(&word.keyword) => {
                    if matches!(word.keyword, Keyword::SELECT | Keyword::WITH)
                        && !self.columns.contains(&word.value)
                    {
                        return Err(ExpressionError::Subquery);
                    }
                    *token = Token::make_word(&word.value, Some('"'));
                }
                _ => {}
            }
            is_after_bracket = *token == Token::LParen;
        }
        Ok(())
    }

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
