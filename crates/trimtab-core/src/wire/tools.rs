//! Finds the prose in tool definitions. The four APIs nest them differently, but in the same words.

use crate::base::json::{Cursor, Result, Span};
use crate::types::request::Request;

/// Only this many tools are looked at.
const MAX_TOOLS: usize = 4_096;

/// OpenAI defines the tools in these namespaces itself, and refuses a request whose definitions differ.
const RESERVED: [&str; 9] = [
    "browser",
    "collaboration",
    "computer",
    "container",
    "file_search",
    "image_gen",
    "multi_tool_use",
    "python",
    "web",
];

/// A tool that the model is shown, and that may be folded. Each span is the inside of a JSON string in the body.
#[derive(Default)]
pub(crate) struct Tool<'a> {
    pub(crate) name: &'a [u8],
    pub(crate) description: Option<Span>,
    /// The descriptions in its schema.
    pub(crate) parameters: Vec<Span>,
    is_deferred: bool,
}

pub(crate) fn of(request: &Request) -> Vec<Tool<'_>> {
    let mut tools = Vec::new();
    let own = request.tools.map(|it| Cursor::at(&request.body, it.start));
    let added = request.leading_settings().filter_map(|item| {
        let message = request.span(&request.transcript.message_of(item).place);
        Cursor::at(&request.body, message.start).member("tools")
    });
    let read = own.into_iter().chain(added).try_for_each(|mut it| list(&mut it, &mut tools));
    read.map(|()| tools).unwrap_or_default()
}

fn list<'a>(cursor: &mut Cursor<'a>, tools: &mut Vec<Tool<'a>>) -> Result<()> {
    cursor.elements(|cursor| {
        let (mut tool, before) = (Tool::default(), tools.len());
        definition(cursor, &mut tool, tools)?;
        // A namespace has added its members, and its own description is about all of them.
        let is_tool = !tool.name.is_empty() && tools.len() == before;
        if is_reserved(tool.name, !is_tool) {
            tools.truncate(before);
            return Ok(());
        }
        tools.extend((is_tool && !tool.is_deferred && before < MAX_TOOLS).then_some(tool));
        Ok(())
    })
}

/// A tool can also name its namespace itself, as in `web.run`.
fn is_reserved(name: &[u8], is_namespace: bool) -> bool {
    let mut rests = RESERVED.iter().filter_map(|it| name.strip_prefix(it.as_bytes()));
    rests.any(|rest| rest.starts_with(b".") || is_namespace && rest.is_empty())
}

fn definition<'a>(
    cursor: &mut Cursor<'a>,
    tool: &mut Tool<'a>,
    tools: &mut Vec<Tool<'a>>,
) -> Result<()> {
    cursor.members(|value, key| match key {
        b"function" | b"custom" => definition(value, tool, tools),
        b"tools" => list(value, tools),
        b"name" => value.word().map(|name| tool.name = name),
        b"description" => inside(value).map(|text| tool.description = text),
        b"parameters" | b"input_schema" => schema(value, &mut tool.parameters),
        b"defer_loading" => value.is_set().map(|is_set| tool.is_deferred = is_set),
        _ => value.skip(),
    })
}

/// Only keywords that hold schemas are followed, since a `description` in an `enum`, a `const` or a
/// `default` is data.
fn schema(cursor: &mut Cursor, found: &mut Vec<Span>) -> Result<()> {
    if cursor.peek() == b'[' {
        return cursor.array(|element| schema(element, found));
    }
    cursor.members(|value, key| match key {
        b"description" if value.peek() == b'"' => inside(value).map(|text| found.extend(text)),
        b"properties" | b"patternProperties" | b"$defs" | b"definitions" => {
            value.members(|property, _| schema(property, found))
        }
        b"items" | b"prefixItems" | b"additionalProperties" | b"anyOf" | b"oneOf" | b"allOf" => {
            schema(value, found)
        }
        _ => value.skip(),
    })
}

fn inside(value: &mut Cursor) -> Result<Option<Span>> {
    let is_string = value.peek() == b'"';
    value.span().map(|span| is_string.then(|| span.start + 1..span.end - 1))
}
