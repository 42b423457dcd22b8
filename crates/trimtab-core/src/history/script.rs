//! Finds the calls in a script. In Codex's code mode, each call is JavaScript that calls the real tools.

use std::cell::Cell;

use foldhash::HashMap;
use tree_sitter::Node;

use super::syntax::{self, Value, children};
use super::text::Text;

/// Literals are followed to this depth, and a script with more calls counts as unknown.
const MAX_DEPTH: u32 = 6;
const MAX_CALLS: usize = 64;
const MAX_DECODED: usize = 4 << 20;
/// A call inside one of these may not have run, or its failure may have been caught.
const UNCERTAIN: [&str; 8] = ["if", "try", "switch", "?", "&&", "||", "catch", "allSettled"];

pub(super) struct Script {
    /// Each tool's name, and its argument.
    pub(super) calls: Vec<(Text, Value)>,
    /// Every call ran and succeeded, if the script did.
    pub(super) is_straight: bool,
    /// Results are printed in the order of their calls, and with nothing added or taken away.
    pub(super) prints_in_order: bool,
    pub(super) prints_verbatim: bool,
    /// It replaces or joins text in an argument, so the literals show only roughly what was sent.
    pub(super) alters_arguments: bool,
}

struct Reader<'a> {
    text: &'a Text,
    /// What each constant is set to, and the list that each loop variable goes through. `None` for a
    /// name that is set twice.
    constants: HashMap<&'a str, Option<Node<'a>>>,
    loops: HashMap<&'a str, Option<Node<'a>>>,
    /// Where each name first stands.
    first_uses: HashMap<&'a str, usize>,
    /// Constants can refer to each other, so the bytes that may still be decoded are counted down.
    fuel: Cell<usize>,
    has_altered: Cell<bool>,
}

/// `None` unless the text is a script whose every use of a tool is a plain call.
pub(super) fn read(text: &Text) -> Option<Script> {
    let tree = syntax::parse(text, tree_sitter_javascript::LANGUAGE)?;
    let (constants, loops, first_uses, has_altered) = Default::default();
    let mut reader =
        Reader { text, constants, loops, first_uses, fuel: Cell::new(MAX_DECODED), has_altered };
    syntax::nodes(&tree).for_each(|node| reader.note_names(node));
    let mut script = Script {
        calls: Vec::new(),
        is_straight: true,
        prints_in_order: true,
        prints_verbatim: true,
        alters_arguments: false,
    };
    let (mut unexplained_uses, mut printed) = (0, Vec::new());
    for node in syntax::nodes(&tree) {
        let word = if node.child_count() == 0 { reader.source(node) } else { "" };
        let is_code = node.kind() != "string_fragment";
        unexplained_uses += i32::from(is_code && word == "tools");
        script.is_straight &= !(is_code && UNCERTAIN.contains(&word));
        script.prints_in_order &=
            !(is_code && ["then", "async", "sort", "reverse"].contains(&word));
        let Some((function, argument)) = reader.call(node) else { continue };
        if let Some(tool) = function.strip_prefix("tools.").filter(|it| !it.contains(['(', '.'])) {
            unexplained_uses -= 1;
            if script.calls.len() > MAX_CALLS {
                return None;
            }
            script
                .calls
                .extend(reader.arguments(argument).into_iter().map(|it| (text.part(tool), it)));
        } else if ["text", "console.log"].contains(&function) {
            let root = argument.and_then(|it| reader.printed_value(it, 0));
            script.prints_verbatim &= root.is_some();
            printed.extend(root.or(argument).map(|it| reader.order_of(it)));
        }
    }
    script.alters_arguments = reader.has_altered.get();
    script.prints_in_order &= printed.is_sorted_by(|a, b| a < b);
    (unexplained_uses == 0 && (1..=MAX_CALLS).contains(&script.calls.len())).then_some(script)
}

impl<'a> Reader<'a> {
    fn source(&self, node: Node) -> &'a str {
        self.text.get(node.byte_range()).unwrap_or_default()
    }

    /// The function that a node calls, and the first argument.
    fn call(&self, node: Node<'a>) -> Option<(&'a str, Option<Node<'a>>)> {
        let function =
            node.child_by_field_name("function").filter(|_| node.kind() == "call_expression")?;
        Some((
            self.source(function),
            children(node.child_by_field_name("arguments")?).first().copied(),
        ))
    }

    fn note_names(&mut self, node: Node<'a>) {
        let field = |name| node.child_by_field_name(name);
        let (is_loop, name, value) = match node.kind() {
            "variable_declarator" => (false, field("name"), field("value")),
            "assignment_expression" | "augmented_assignment_expression" => {
                (false, field("left"), None)
            }
            "for_in_statement" => (true, field("left"), field("right")),
            "call_expression" if self.call(node).is_some_and(|it| it.0.ends_with(".map")) => {
                let callback = self.call(node).and_then(|it| it.1);
                let parameter = callback
                    .and_then(|it| it.named_child(0))
                    .map(|it| it.named_child(0).unwrap_or(it));
                (true, parameter, field("function").and_then(|it| it.child_by_field_name("object")))
            }
            kind if kind.ends_with("identifier") => {
                self.first_uses.entry(self.source(node)).or_insert(node.start_byte());
                return;
            }
            _ => return,
        };
        let Some(name) = name.map(|it| self.source(it)) else { return };
        let names = if is_loop { &mut self.loops } else { &mut self.constants };
        names.entry(name).and_modify(|it| *it = None).or_insert(value);
    }

    /// The argument of each call that this one makes, which is several in a loop over a list of literals.
    fn arguments(&self, argument: Option<Node>) -> Vec<Value> {
        let Some(argument) = argument else { return vec![Value::Object(Vec::new())] };
        let members =
            children(argument).into_iter().map(|it| it.child_by_field_name("value").unwrap_or(it));
        let looped = members.chain([argument]).find_map(|it| {
            let name = self.source(it);
            match self.value((*self.loops.get(name)?)?, None, 0) {
                Value::List(elements) => Some((name, elements)),
                _ => None,
            }
        });
        match looped {
            Some((name, elements)) => {
                elements.iter().map(|it| self.value(argument, Some((name, it)), 0)).collect()
            }
            None => vec![self.value(argument, None, 0)],
        }
    }

    /// `bound` gives the value of a loop variable.
    fn value(&self, node: Node, bound: Option<(&str, &Value)>, depth: u32) -> Value {
        let (text, inner) =
            (self.text.slice(node.byte_range()), |node: Node| self.value(node, bound, depth + 1));
        let inside = || text.slice(1..text.len().saturating_sub(1));
        let member =
            |node: Node| match (node.child_by_field_name("key"), node.child_by_field_name("value"))
            {
                (Some(key), Some(value)) => {
                    Some((self.text.part(self.source(key).trim_matches(['"', '\''])), inner(value)))
                }
                _ => (node.kind() != "spread_element")
                    .then(|| (self.text.slice(node.byte_range()), inner(node))),
            };
        self.fuel.set(self.fuel.get().saturating_sub(text.len()));
        let value = match node.kind() {
            _ if depth > MAX_DEPTH || self.fuel.get() == 0 => None,
            "string" | "template_string" if !has_holes(node) => {
                inside().unescaped().map(Value::String)
            }
            "call_expression" => self.value_of_call(node, inner),
            "number" | "true" | "false" | "null" => Some(Value::Scalar(text.clone())),
            "array" => Some(Value::List(children(node).into_iter().map(inner).collect())),
            "object" => {
                children(node).into_iter().map(member).collect::<Option<_>>().map(Value::Object)
            }
            "identifier" | "shorthand_property_identifier" => match bound {
                Some((name, value)) if name == &*text => Some(value.clone()),
                _ if self.loops.contains_key(&*text) => None,
                _ => self.constants.get(&*text).copied().flatten().map(inner),
            },
            _ => None,
        };
        value.unwrap_or(Value::Unknown)
    }

    /// For the few calls that models use to get a patch past JavaScript's quoting.
    fn value_of_call(&self, node: Node, value: impl Fn(Node) -> Value) -> Option<Value> {
        let (function, arguments) =
            (node.child_by_field_name("function")?, node.child_by_field_name("arguments")?);
        if self.source(function) == "String.raw" {
            let is_plain = arguments.kind() == "template_string" && !has_holes(arguments);
            return is_plain.then(|| {
                Value::String(self.text.slice(arguments.start_byte() + 1..arguments.end_byte() - 1))
            });
        }
        let method = self.source(function.child_by_field_name("property")?);
        let receiver = function
            .child_by_field_name("object")
            .filter(|_| ["replace", "replaceAll", "join"].contains(&method))?;
        self.has_altered.set(true);
        Some(value(receiver))
    }

    /// The variable or the call whose result an expression prints as it is.
    fn printed_value(&self, node: Node<'a>, depth: u32) -> Option<Node<'a>> {
        let field = |name| node.child_by_field_name(name);
        let inner = match (node.kind(), self.call(node)) {
            _ if depth > MAX_DEPTH => None,
            ("identifier", _) => {
                let set_to = self.constants.get(self.source(node)).map(|it| it.map(|it| it.kind()));
                return set_to.is_none_or(|kind| kind == Some("await_expression")).then_some(node);
            }
            (_, Some((function, _)))
                if function.starts_with("tools.") && !function.contains('(') =>
            {
                return Some(node);
            }
            (_, Some(("JSON.stringify", argument))) => argument,
            ("await_expression" | "parenthesized_expression", _) => node.named_child(0),
            ("member_expression", _) => {
                field("object").filter(|_| self.source(node).ends_with(".output"))
            }
            ("subscript_expression", _) => return Some(node),
            _ => None,
        };
        self.printed_value(inner?, depth + 1)
    }

    /// Orders what is printed as it was computed: by where its variable first stands, and then by its index.
    fn order_of(&self, node: Node) -> (usize, &'a str) {
        let source = self.source(node);
        let (name, index) = source.split_at(source.find('[').unwrap_or(source.len()));
        (self.first_uses.get(name).copied().unwrap_or(node.start_byte()), index)
    }
}

fn has_holes(template: Node) -> bool {
    children(template).iter().any(|it| it.kind() == "template_substitution")
}
