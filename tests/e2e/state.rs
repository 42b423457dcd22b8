//! The state file.
#![cfg(unix)]

use std::os::unix::fs::PermissionsExt;

use crate::support::*;

#[tokio::test]
async fn after_a_restart_the_first_oversized_request_fits_at_once() {
    let folder = Folder::new();
    let flags = ["--state", &folder.path("new/state.json")];
    let (upstream, mut proxy) =
        simulated(Behaviour { scale: 1.5, ..Behaviour::new(3_000) }, &flags);
    assert_eq!(ask(&proxy, &turns(40)).await.figure("retries"), Some(1));
    terminate(&mut proxy).await;
    assert_eq!(std::fs::metadata(flags[1]).unwrap().permissions().mode() & 0o777, 0o600);

    let report = run(&upstream.url(), &[&["doctor", "--model", "m"], &flags[..]].concat()).await.1;
    assert!(report.contains("overflow_error") && report.contains("does not list"), "{report}");

    // What a kill in the middle of a save leaves behind.
    folder.write("new/state.json.new", "{\"ver");
    let mut proxy = Proxy::start(&upstream.url(), &flags).unwrap();
    let answer = ask(&proxy, &json!({"model": "m", "messages": chat(2, 60)})).await;
    assert_eq!(
        (answer.status, answer.figure("retries"), answer.figure("budget")),
        (200, Some(0), Some(2_625))
    );
    let before = folder.read("new/state.json");
    terminate(&mut proxy).await;
    assert_ne!(folder.read("new/state.json"), before);
}

#[tokio::test]
async fn a_damaged_or_newer_file_is_set_aside() {
    let mock = Mock::accepting();
    for (contents, said) in
        [("{\"version\":1,\"key\"", "damaged"), ("{\"version\":99}", "newer"), ("", "damaged")]
    {
        let folder = Folder::new();
        let mut proxy = mock.proxy(&["--state", &folder.write("state", contents)]);
        assert_eq!(ask(&proxy, &turns(0)).await.status, 200);
        logged(&proxy, said).await;
        terminate(&mut proxy).await;
        let aside =
            proxy.log().split_once("set aside as ").unwrap().1.lines().next().unwrap().to_owned();
        assert_eq!(std::fs::read_to_string(aside).unwrap(), contents);
    }
}

#[tokio::test]
async fn a_place_that_cannot_be_written_or_is_taken_stops_no_request() {
    let (mock, folder) = (Mock::accepting(), Folder::new());
    let lock = std::fs::File::create(folder.path("taken.lock")).unwrap();
    lock.lock().unwrap();
    std::fs::create_dir(folder.path("blocked.new")).unwrap();
    for path in [
        folder.path("taken"),
        folder.write("file", "") + "/state",
        folder.path("blocked"),
        "/dev/full".into(),
    ] {
        let mut proxy = mock.proxy(&["--state", &path]);
        assert_eq!(ask(&proxy, &turns(0)).await.status, 200);
        terminate(&mut proxy).await;
        logged(&proxy, &path).await;
        assert!(!folder.read("taken").contains("lessons") && folder.read("blocked").is_empty());
    }
}

/// Each fixture was saved after talking to a model `m` at `NOWHERE` that refused a prompt and counts
/// 1.5 times what a typical one does. Its evidence was then made to expire in a century.
#[tokio::test]
async fn every_format_version_opens_whole() {
    let folder = Folder::new();
    let request = folder.write("request.json", turns(10).to_string());
    let explain = async |state: &str| {
        run(NOWHERE, &["explain", &request, "--json", "--state", state])
            .await
            .1
            .parse::<Value>()
            .unwrap()
    };
    let fresh = explain("off").await["estimate"].as_f64().unwrap();
    for version in [1, 2] {
        let path = format!("{}/fixtures/state-v{version}.json", env!("CARGO_MANIFEST_DIR"));
        let saved = explain(&path).await;
        assert_eq!(
            (&saved["budget"]["window"], &saved["budget"]["source"]),
            (&json!(3_000), &json!("overflow_error"))
        );
        assert!((1.3..1.7).contains(&(saved["estimate"].as_f64().unwrap() / fresh)));
    }
}

#[tokio::test]
async fn of_two_processes_on_one_file_each_keeps_what_the_other_saved() {
    let folder = Folder::new();
    let flags = ["--state", &folder.path("state")];
    let (upstream, mut first) = simulated(Behaviour::new(3_000), &flags);
    let mut second = Proxy::start(&upstream.url(), &flags).unwrap();
    for (proxy, model) in [(&mut second, "b"), (&mut first, "a")] {
        assert_eq!(ask(proxy, &with(turns(40), "model", model)).await.figure("retries"), Some(1));
        terminate(proxy).await;
    }
    let third = Proxy::start(&upstream.url(), &flags).unwrap();
    for model in ["a", "b"] {
        assert_eq!(ask(&third, &with(turns(40), "model", model)).await.figure("retries"), Some(0));
    }
}

#[tokio::test]
async fn nonsense_numbers_are_left_out() {
    let folder = Folder::new();
    let request = folder.write("request.json", turns(10).to_string());
    let explain = async |state: &str| {
        run(NOWHERE, &["explain", &request, "--json", "--state", state])
            .await
            .1
            .parse::<Value>()
            .unwrap()
    };
    let fresh = explain("off").await;
    for (place, nonsense, figure) in [
        ("/models/0/1/calibration/rates/0", json!(1e300), "/estimate"),
        ("/models/0/1/calibration/rates/12", json!(-5), "/estimate"),
        ("/models/0/1/calibration/covariance/3/3", json!(-1), "/estimate"),
        ("/evidence/0/1/stated/limit", json!(0), "/budget/window"),
    ] {
        let mut state: Value = include_str!("../fixtures/state-v1.json").parse().unwrap();
        *state["learned"].pointer_mut(place).unwrap() = nonsense;
        let explained = explain(&folder.write("state", state.to_string())).await;
        assert_eq!(explained.pointer(figure), fresh.pointer(figure), "{place}");
    }
}

#[tokio::test]
async fn an_event_is_not_glued_to_a_torn_line() {
    let (mock, folder) = (Mock::accepting(), Folder::new());
    let mut proxy = mock.proxy(&["--events", &folder.write("events", "{\"event\":\"cont")]);
    ask(&proxy, &turns(0)).await;
    terminate(&mut proxy).await;
    assert!(folder.read("events").lines().nth(1).unwrap().parse::<Value>().is_ok());
}
