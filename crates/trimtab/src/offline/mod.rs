//! Works on requests that people have saved, and calls no upstream.

pub(crate) mod explain;
pub(crate) mod replay;
pub(crate) mod saved;

use serde::Serialize;
use serde_json::Value;

/// Whether the model wrote this element of a request's list, in any format.
fn is_reply(message: &Value) -> bool {
    let kind = message["type"].as_str().unwrap_or_default();
    message["role"].as_str().is_some_and(|role| role.eq_ignore_ascii_case("assistant"))
        || kind == "reasoning"
        || kind.ends_with("_call")
}

/// Whether a terminal would act on a character, or turn the direction of text by it.
pub(crate) fn is_unprintable(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61C}' | '\u{200E}' | '\u{200F}' | '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
}

/// One line of JSON that is safe to print.
pub(crate) fn json_line(value: &impl Serialize) -> serde_json::Result<String> {
    let mut line = String::new();
    for character in serde_json::to_string(value)?.chars() {
        if is_unprintable(character) {
            line += &format!("\\u{:04x}", u32::from(character));
        } else {
            line.push(character);
        }
    }
    Ok(line)
}
