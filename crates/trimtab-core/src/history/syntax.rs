//! The parsers: JSON for arguments and results, and tree-sitter for shell commands and scripts.

use std::ops::ControlFlow;

use tree_sitter::{Language, Node, ParseOptions, Parser, Tree};

use super::conventions::Sign;
use super::text::Text;
use crate::base::json::{self, Cursor};

/// A longer text is not parsed, and so counts as unknown.
const MAX_BYTES: usize = 512 << 10;
/// tree-sitter reports its progress every hundred steps. It is stopped after this many reports.
const MAX_REPORTS: u32 = 200;

/// JSON, or a literal in a script.
#[derive(Clone)]
pub(super) enum Value {
    String(Text),
    /// A number, a boolean or null.
    Scalar(Text),
    List(Vec<Value>),
    Object(Vec<(Text, Value)>),
    /// An expression that only running the script could tell.
    Unknown,
}

impl Value {
    /// The objects or lists that a text holds one after another. `None` if it holds anything else.
    pub(super) fn all_of(text: &Text) -> Option<Vec<Self>> {
        let (mut cursor, mut values) = (Cursor::new(text.as_bytes()), Vec::new());
        while text.len() <= MAX_BYTES && matches!(cursor.peek(), b'{' | b'[') {
            values.push(Self::read(text, &mut cursor).ok()?);
        }
        cursor.finish().ok().map(|()| values)
    }

    fn read(text: &Text, cursor: &mut Cursor) -> json::Result<Self> {
        let (mut members, mut elements) = (Vec::new(), Vec::new());
        let inside = |span: json::Span| text.slice(span.start + 1..span.end - 1);
        Ok(match cursor.peek() {
            b'"' => inside(cursor.span()?).unescaped().map_or(Self::Unknown, Self::String),
            b'[' => {
                cursor.array(|cursor| Self::read(text, cursor).map(|it| elements.push(it)))?;
                Self::List(elements)
            }
            b'{' => {
                cursor.sequence(b'{', b'}', |cursor| {
                    let start = cursor.start() + 1;
                    let key = text.slice(start..start + cursor.key()?.len());
                    Self::read(text, cursor).map(|value| members.push((key, value)))
                })?;
                Self::Object(members)
            }
            _ => Self::Scalar(text.slice(cursor.span()?)),
        })
    }

    /// The first member whose key has this meaning.
    pub(super) fn get(&self, key: Sign) -> Option<&Self> {
        let Self::Object(members) = self else { return None };
        let is_null = |value: &Self| matches!(value, Self::Scalar(it) if &**it == "null");
        members.iter().find(|(name, value)| key.is_in(name) && !is_null(value)).map(|it| &it.1)
    }

    /// The text of that member, if it is a string or a scalar.
    pub(super) fn text(&self, key: Sign) -> Option<&Text> {
        self.get(key)?.as_text()
    }

    pub(super) fn as_text(&self) -> Option<&Text> {
        match self {
            Self::String(text) | Self::Scalar(text) => Some(text),
            _ => None,
        }
    }

    pub(super) fn children(&self) -> Vec<&Self> {
        match self {
            Self::List(elements) => elements.iter().collect(),
            Self::Object(members) => members.iter().map(|it| &it.1).collect(),
            _ => Vec::new(),
        }
    }

    /// All strings and scalars, at any depth.
    pub(super) fn leaves(&self) -> Vec<&Text> {
        self.as_text()
            .into_iter()
            .chain(self.children().into_iter().flat_map(Self::leaves))
            .collect()
    }
}

/// `None` if the text has a syntax error, or takes too long.
pub(super) fn parse(text: &str, language: impl Into<Language>) -> Option<Tree> {
    let (mut parser, mut reports) = (Parser::new(), 0);
    parser.set_language(&language.into()).ok().filter(|()| text.len() <= MAX_BYTES)?;
    let mut progress = |_: &_| {
        reports += 1;
        if reports > MAX_REPORTS { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    let options = ParseOptions::new().progress_callback(&mut progress);
    let mut read = |at: usize, _| text.as_bytes().get(at..).unwrap_or_default();
    parser
        .parse_with_options(&mut read, None, Some(options))
        .filter(|it| !it.root_node().has_error())
}

/// Every node, each before its children.
pub(super) fn nodes(tree: &Tree) -> impl Iterator<Item = Node<'_>> {
    let (mut cursor, mut is_done) = (tree.walk(), false);
    std::iter::from_fn(move || {
        let node = (!is_done).then(|| cursor.node())?;
        if !cursor.goto_first_child() {
            while !is_done && !cursor.goto_next_sibling() {
                is_done = !cursor.goto_parent();
            }
        }
        Some(node)
    })
}

pub(super) fn children(node: Node<'_>) -> Vec<Node<'_>> {
    node.named_children(&mut node.walk()).filter(|it| it.kind() != "comment").collect()
}
