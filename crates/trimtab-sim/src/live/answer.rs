//! A reader's answer, in a form that needs no escaping:
//!
//! ```text
//! I will look at the file.
//! ::call Read
//! ::arg file_path /srv/project/README.md
//! ::call Bash
//! ::arg command
//! python -m pytest
//! ```

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::render::{Tool, Tools};

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(super) struct Answer {
    pub(super) text: String,
    pub(super) calls: Vec<Call>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(super) struct Call {
    pub(super) name: String,
    /// A JSON object, or the text that a custom tool takes.
    pub(super) input: String,
    pub(super) is_custom: bool,
}

impl Answer {
    pub(super) fn parse(written: &str, tools: &Tools) -> Result<Self> {
        let written = format!("\n{}", written.strip_suffix('\n').unwrap_or(written));
        let mut parts = written.split("\n::call ");
        let text = parts.next().unwrap_or_default().trim().to_owned();
        let calls = parts.map(|call| Call::parse(call, tools)).collect::<Result<Vec<_>>>()?;
        ensure!(!text.is_empty() || !calls.is_empty(), "the answer is empty");
        Ok(Self { text, calls })
    }

    /// A script counts for as many calls as it names, and for one at least.
    pub(super) fn call_count(&self) -> usize {
        let in_script = |script: &str| {
            let is_call = |rest: &&str| {
                rest.trim_start_matches(|it: char| it.is_alphanumeric() || it == '_')
                    .starts_with('(')
            };
            script.split("tools.").skip(1).filter(is_call).count().max(1)
        };
        self.calls.iter().map(|call| if call.is_custom { in_script(&call.input) } else { 1 }).sum()
    }
}

impl Call {
    fn parse(written: &str, tools: &Tools) -> Result<Self> {
        let (name, rest) = written.split_once('\n').unwrap_or((written, ""));
        let name = name.trim().to_owned();
        match tools.get(&name) {
            None => bail!("the prompt offers no tool `{name}`"),
            Some(Tool::Custom) => {
                ensure!(
                    !rest.starts_with("::arg "),
                    "`{name}` takes raw text, with no `::arg` line"
                );
                Ok(Self { name, input: rest.into(), is_custom: true })
            }
            Some(Tool::Function(schemas)) => {
                let mut parts = written.split("\n::arg ");
                let is_bare = parts.next().is_some_and(|head| head.trim() == name);
                ensure!(is_bare, "`::call {name}` must be followed by `::arg` lines");
                let members = parts.map(|it| member(it, schemas)).collect::<Result<Vec<_>>>()?;
                Ok(Self { name, input: format!("{{{}}}", members.join(",")), is_custom: false })
            }
        }
    }
}

/// One argument as a member of a JSON object. Its schema says whether it is text.
fn member(written: &str, schemas: &Value) -> Result<String> {
    let (name, value) = written.split_once([' ', '\n']).unwrap_or((written, ""));
    // Blank lines after a value that is beside its name only set the calls apart.
    let is_beside = written[name.len()..].starts_with(' ');
    let value = if is_beside { value.trim_end_matches('\n') } else { value };
    let value: Value = match schemas[name]["type"].as_str() {
        Some("string") => value.into(),
        Some(kind) => {
            value.parse().with_context(|| format!("`{name}` must be JSON of the type {kind}"))?
        }
        None => value.parse().unwrap_or_else(|_| value.into()),
    };
    Ok(format!("{}:{value}", Value::from(name)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parse(written: &str) -> Result<Answer> {
        let schemas = json!({"old": {"type": "string"}, "path": {"type": "string"}, "n": {"type": "integer"}});
        Answer::parse(
            written,
            &[("edit".into(), Tool::Function(schemas)), ("exec".into(), Tool::Custom)].into(),
        )
    }

    #[test]
    fn code_arrives_as_it_was_written() {
        let answer =
            parse("Next.\n::call edit\n::arg path 12\n\n::arg n 12\n::arg old\n  \"a\\n\"\n\n")
                .unwrap();
        assert_eq!(answer.text, "Next.");
        assert_eq!(answer.calls[0].input, r#"{"path":"12","n":12,"old":"  \"a\\n\"\n"}"#);
    }

    #[test]
    fn a_script_counts_for_the_calls_in_it() {
        let answer =
            parse("::call exec\ntools.a_b(1); tools.c('functools.py')\n::call edit\n").unwrap();
        assert_eq!(answer.call_count(), 3);
    }

    #[test]
    fn mistakes_are_named() {
        for (written, cause) in [
            ("\n", "empty"),
            ("::call other", "no tool `other`"),
            ("::call edit\n{}", "`::arg` lines"),
            ("::call edit\n::arg n many", "integer"),
            ("::call exec\n::arg input x", "raw text"),
        ] {
            assert!(parse(written).unwrap_err().to_string().contains(cause), "{written}");
        }
    }
}
