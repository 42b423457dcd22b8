//! An agent's conversation that grows request by request, in any of the four APIs.

use trimtab_sim::corpus::{Conversation, Script};
use trimtab_sim::upstream::structure::damage;

use super::*;

pub(crate) const APIS: [(Format, Api); 4] = [
    (Format::Chat, Api::Chat),
    (Format::Responses, Api::Responses),
    (Format::Messages, Api::Messages),
    (Format::Ollama, Api::Ollama),
];

pub(crate) fn call(id: usize, tool: &str, result: impl Into<Value>) -> [Value; 2] {
    let mut step = step(id, result);
    step[0]["tool_calls"][0]["function"]["name"] = tool.into();
    step
}

/// Steps of about 350 tokens each.
pub(crate) fn reads(ids: std::ops::Range<usize>) -> Vec<Value> {
    ids.flat_map(|id| call(id, "read", prose(id, 300))).collect()
}

/// Sends each request of a conversation that is given in Chat's terms, with how many messages it
/// has. None may be refused or broken.
pub(crate) fn grow(bench: &Bench, tools: &[Value], messages: &[Value]) -> Vec<(usize, Sent)> {
    let (_, api) = bench.api.unwrap_or(APIS[0]);
    let conversation = Conversation {
        messages: messages.to_vec(),
        tools: Some(tools.to_vec()),
        ..Conversation::default()
    };
    let script = Script::new(&conversation, api);
    let send = |length| {
        let body = script.body("m", length, 500);
        let original = bench.counter.read(api, body.as_bytes()).unwrap();
        let sent = bench.exchange(body, |prompt| Ok(usage(prompt.tokens())));
        assert_eq!(damage(&original, &sent.prompt), [].into(), "{api:?}, {length} messages");
        (length, sent)
    };
    let is_request =
        |&length: &usize| messages.get(length).is_none_or(|it| it["role"] == "assistant");
    (1..=messages.len()).filter(is_request).map(send).collect()
}

impl Sent {
    pub(crate) fn says(&self, text: &str) -> bool {
        let quoted = Value::from(text).to_string();
        str::from_utf8(&self.bytes).unwrap().contains(&quoted[1..quoted.len() - 1])
    }
}

pub(crate) fn call_with(
    id: usize,
    tool: &str,
    arguments: Value,
    result: impl Into<Value>,
) -> [Value; 2] {
    let mut step = call(id, tool, result);
    let arguments = arguments.as_str().map_or_else(|| arguments.to_string(), str::to_owned);
    step[0]["tool_calls"][0]["function"]["arguments"] = arguments.into();
    step
}

/// Steps of about 1,700 tokens each, which leave nothing worth quoting.
pub(crate) fn thoughts(ids: std::ops::Range<usize>) -> Vec<Value> {
    let thought =
        |id| call_with(id, "think", json!({"title": "Hm", "thought": prose(id, 1_500)}), "Noted.");
    ids.flat_map(thought).collect()
}

/// The last request of a conversation in which these steps are followed by enough others to cut them.
pub(crate) fn once_cut(api: (Format, Api), steps: &[Value]) -> Sent {
    let messages = [&[message("user", "Mend the project.")], steps, &thoughts(900..906)].concat();
    let mut bench = Bench { api: Some(api), ..Bench::new(8_192) };
    bench.policy.clear_after_turns = u32::MAX;
    grow(&bench, &[], &messages).pop().unwrap().1
}

/// The block of excerpts under this heading, in whichever message has it.
pub(crate) fn block(sent: &Sent, heading: &str) -> Option<String> {
    fn find(value: &Value, heading: &str) -> Option<String> {
        match value {
            Value::String(text) => {
                Some(text.split_once(heading)?.1.split_once("\n[End of excerpts]")?.0.to_owned())
            }
            Value::Array(values) => values.iter().find_map(|it| find(it, heading)),
            Value::Object(members) => members.values().find_map(|it| find(it, heading)),
            _ => None,
        }
    }
    find(&sent.json(), heading)
}

pub(crate) fn work(sent: &Sent) -> Option<String> {
    block(sent, "[Excerpts of earlier steps")
}
