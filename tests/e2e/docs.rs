//! The manual lists what the binary has, and nothing else.

use std::collections::BTreeSet;

use crate::support::*;

/// The names in the first column of the tables under a page's heading.
fn listed(page: &str, heading: &str) -> BTreeSet<String> {
    let page =
        std::fs::read_to_string(format!("{}/../docs/{page}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let section = page.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
    let cells = section.lines().filter_map(|line| line.strip_prefix("| ")?.split(" |").next());
    cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).map(str::to_owned).collect()
}

#[tokio::test]
async fn every_setting_is_listed() {
    let help = run(NOWHERE, &["--help"]).await.1;
    let flags = help.lines().filter_map(|line| line.strip_prefix("      --")?.split(' ').next());
    assert_eq!(
        flags.map(|flag| flag.replace('-', "_")).collect::<BTreeSet<_>>(),
        listed("settings.md", "All settings")
    );
}

#[tokio::test]
#[cfg_attr(not(target_os = "linux"), ignore = "process metrics need Linux")]
async fn every_metric_and_event_field_is_listed() {
    let folder = Folder::new();
    let (_upstream, mut proxy) =
        simulated(Behaviour::new(2_000), &["--events", &folder.path("events")]);
    ask(&proxy, &turns(40)).await;
    let metrics = admin(&proxy, "/metrics").await.text();
    let families =
        metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
    assert_eq!(
        families.map(str::to_owned).collect::<BTreeSet<_>>(),
        listed("metrics.md", "Families")
    );

    terminate(&mut proxy).await;
    let events = folder.read("events");
    assert_eq!(events.lines().count(), 3);
    for event in events.lines().map(|line| line.parse::<Value>().unwrap()) {
        let fields = &listed("events.md", "Every event")
            | &listed("events.md", &format!("`{}`", event["event"].as_str().unwrap()));
        assert_eq!(event.as_object().unwrap().keys().cloned().collect::<BTreeSet<_>>(), fields);
    }
}
