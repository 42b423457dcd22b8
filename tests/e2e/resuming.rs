//! Conversations that go on after the proxy has been restarted.
#![cfg(unix)]

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use trimtab_sim::proxy::Process;

use crate::support::*;

/// A conversation has been cut well before this many turns.
const TURNS: usize = 40;

fn checkpoints(folder: &Folder) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder.path("state.conversations")).into_iter().flatten();
    entries.map(|entry| entry.unwrap().path()).collect()
}

fn serve(mock: &Mock, folder: &Folder) -> Proxy {
    mock.proxy(&["--window", "4000", "--state", &folder.path("state")])
}

/// An upstream whose counts are well above what the text suggests.
fn counting() -> Mock {
    Mock::new(|request| {
        let usage = json!({"prompt_tokens": request.body.len() / 3, "completion_tokens": 1});
        http::json(200, &json!({"choices": [{"message": {"content": "ok"}}], "usage": usage}))
    })
}

/// Sends a conversation of this many turns, and returns the messages that the upstream got.
async fn send(mock: &Mock, url: &str, seed: usize, length: usize) -> Vec<Value> {
    let body = json!({"model": "m", "messages": chat(seed, length)}).to_string();
    assert_eq!(Client::default().post(url, &[], body).await.unwrap().status, 200);
    mock.last().json()["messages"].as_array().unwrap().clone()
}

/// Grows a conversation until one request after a cut has moved. Returns its length and what was sent.
async fn grow(mock: &Mock, url: &str, seed: usize) -> (usize, Vec<Value>) {
    let mut last = Vec::new();
    for length in 1..2 * TURNS {
        let sent = send(mock, url, seed, length).await;
        if length > TURNS && !sent.starts_with(&last) {
            return (length + 1, send(mock, url, seed, length + 1).await);
        }
        last = sent;
    }
    panic!("the cut never moved");
}

/// Starts `run` with a command that waits, and returns the URL of its chat endpoint.
async fn start_run(mock: &Mock, folder: &Folder, name: &str) -> (Process, String) {
    let mut command = command(&mock.url());
    command.env("XDG_STATE_HOME", folder.path("")).current_dir(folder.path(""));
    command.args(["run", "--window", "4000", "--state", &folder.path("state"), "--", "sh", "-c"]);
    command.arg(format!("echo $OPENAI_BASE_URL >{name}; exec sleep 600"));
    let process = Process(command.stderr(std::process::Stdio::null()).spawn().unwrap());
    eventually(async || folder.read(name).ends_with('\n')).await;
    (process, format!("{}/chat/completions", folder.read(name).trim()))
}

#[tokio::test]
async fn after_a_restart_a_request_extends_the_last_one() {
    let (mock, folder) = (counting(), Folder::new());
    let mut proxy = serve(&mock, &folder);
    let (length, last) = grow(&mock, &proxy.chat_url(), 1).await;
    let before = ask(&proxy, &turns(length)).await;
    ask(&proxy, &json!({"model": "m", "messages": chat(2, 1)})).await;
    terminate(&mut proxy).await;

    // The request that was never continued has left nothing.
    let [file] = &checkpoints(&folder)[..] else { panic!("{:?}", checkpoints(&folder)) };
    assert_eq!(fs::metadata(file).unwrap().permissions().mode() & 0o777, 0o600);
    let saved = fs::read_to_string(file).unwrap();
    for text in chat(1, length).iter().filter_map(|it| it["content"].as_str()) {
        let words = Vec::from_iter(text.split(' '));
        assert!(words.windows(2).all(|pair| !saved.contains(&pair.join(" "))));
    }

    let proxy = serve(&mock, &folder);
    let after = ask(&proxy, &turns(length)).await;
    assert_eq!(after.header("x-trimtab-conversation"), before.header("x-trimtab-conversation"));
    assert_eq!(after.figure("estimate"), before.figure("estimate"));
    assert!(send(&mock, &proxy.chat_url(), 1, length + 1).await.starts_with(&last));
}

#[tokio::test]
async fn the_cut_outlasts_a_kill_and_an_aside_that_came_last() {
    let (mock, folder) = (counting(), Folder::new());
    let proxy = serve(&mock, &folder);
    let (length, last) = grow(&mock, &proxy.chat_url(), 1).await;
    let mut aside = turns(length + 1);
    *aside["messages"].as_array_mut().unwrap().last_mut().unwrap() =
        json!({"role": "user", "content": "Suggest what to ask next."});
    ask(&proxy, &aside).await;
    let count = format!(r#""tokens":{}.0"#, mock.last().body.len() / 3);
    let is_saved = |file: &PathBuf| {
        file.extension().is_some() && fs::read_to_string(file).is_ok_and(|it| it.contains(&count))
    };
    eventually(async || checkpoints(&folder).iter().any(is_saved)).await;
    drop(proxy);
    let proxy = serve(&mock, &folder);
    assert!(send(&mock, &proxy.chat_url(), 1, length + 1).await.starts_with(&last));
}

#[tokio::test]
async fn two_runs_at_once_both_keep_their_cuts() {
    let (mock, folder) = (counting(), Folder::new());
    let runs = tokio::join!(start_run(&mock, &folder, "a"), start_run(&mock, &folder, "b"));
    let ends = [grow(&mock, &runs.0.1, 0).await, grow(&mock, &runs.1.1, 1).await];
    for (mut process, _) in [runs.1, runs.0] {
        process.signal("TERM").unwrap();
        eventually(async || process.0.try_wait().unwrap().is_some()).await;
    }
    let (_process, url) = start_run(&mock, &folder, "c").await;
    let forgetful = mock.proxy(&["--window", "4000"]);
    for (seed, (length, last)) in ends.iter().enumerate() {
        assert!(send(&mock, &url, seed, length + 1).await.starts_with(last));
        assert!(!send(&mock, &forgetful.chat_url(), seed, length + 1).await.starts_with(last));
    }
}

#[tokio::test]
async fn only_the_newest_files_are_kept_and_damaged_ones_stop_nothing() {
    const DAY: u64 = 24 * 3_600;
    for (count, size, age, kept) in
        [(520, 9, 0, 512), (5, 10 << 20, 0, 3), (2, 9, 6 * DAY, 2), (2, 9, 8 * DAY, 0)]
    {
        let (mock, folder) = (Mock::accepting(), Folder::new());
        fs::create_dir(folder.path("state.conversations")).unwrap();
        let path = |number: u64| folder.path(&format!("state.conversations/{number:03}.json"));
        for number in 0..count {
            let file = File::create(path(number)).unwrap();
            file.set_len(size).unwrap();
            file.set_modified(SystemTime::now() - Duration::from_secs(age + 60 * number)).unwrap();
        }
        assert_eq!(ask(&serve(&mock, &folder), &turns(0)).await.status, 200);
        let mut left = checkpoints(&folder);
        left.sort();
        assert_eq!(left, Vec::from_iter((0..kept).map(path).map(PathBuf::from)));
    }
}
