//! Each agent in the table of conventions has a made-up session in its shape, in `fixtures/agents`.

use std::fs;

use super::growing::{APIS, call_with, once_cut};
use super::*;

#[test]
fn every_agents_steps_are_read_rightly() {
    let root = env!("CARGO_MANIFEST_DIR");
    let table =
        fs::read_to_string(format!("{root}/../crates/trimtab-core/src/history/conventions.rs"))
            .unwrap();
    let rows: String = table.split_whitespace().collect();
    let agents =
        rows.match_indices("\",&[").filter_map(|(end, _)| Some(rows[..end].rsplit_once('"')?.1));
    let agents = Vec::from_iter(agents);
    assert!(agents.len() > 10, "{agents:?}");
    for agent in agents {
        let fixture: Value = fs::read_to_string(format!("{root}/fixtures/agents/{agent}.json"))
            .expect(agent)
            .parse()
            .unwrap();
        let list = |key: &str| fixture[key].as_array().unwrap().iter();
        let step = |(id, step): (usize, &Value)| match step["tool"].as_str() {
            Some(tool) => call_with(id, tool, step["arguments"].clone(), step["result"].clone()),
            None => [
                message("assistant", step["assistant"].clone()),
                message("user", step["user"].clone()),
            ],
        };
        let sent = once_cut(APIS[0], &Vec::from_iter(list("steps").enumerate().flat_map(step)));
        let says = |text: &Value| sent.says(text.as_str().unwrap());
        let wrong = Vec::from_iter(
            list("shown").filter(|it| !says(it)).chain(list("hidden").filter(|it| says(it))),
        );
        assert!(
            wrong.is_empty(),
            "{agent}: {wrong:?} in {}",
            super::growing::work(&sent).unwrap_or_default()
        );
    }
}
