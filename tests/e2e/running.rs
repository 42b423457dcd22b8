//! `trimtab run`.
#![cfg(unix)]

use std::os::unix::fs::symlink;
use std::process::{Command, Stdio};

use trimtab_sim::proxy::{Process, command_without_upstream};

use tokio::signal::unix::{SignalKind, signal};

use crate::support::*;

/// A shell that runs this script, with its log in `folder`.
fn shell(mut command: Command, folder: &Folder, script: &str) -> Command {
    command.env("XDG_STATE_HOME", folder.path("")).current_dir(folder.path(""));
    command.args(["run", "--window", "2000", "--", "sh", "-c", script]);
    command
}

/// Starts a command that waits, and returns trimtab's process and the URLs that the command got.
async fn waiting(command: Command, folder: &Folder, traps: &str) -> (Process, Vec<String>) {
    let script = format!(
        "{traps} echo $OPENAI_BASE_URL $OPENAI_API_BASE $ANTHROPIC_BASE_URL $OLLAMA_HOST >urls
         for _ in $(seq 1200); do [ -e done ] && exit 7; sleep 0.05; done"
    );
    let said = std::fs::File::create(folder.path("said")).unwrap();
    let process = Process(
        shell(command, folder, &script).stderr(said).stdout(Stdio::null()).spawn().unwrap(),
    );
    eventually(async || folder.read("urls").ends_with('\n')).await;
    (process, folder.read("urls").split_whitespace().map(str::to_owned).collect())
}

async fn status(process: &mut Process) -> Option<i32> {
    eventually(async || process.0.try_wait().unwrap().is_some()).await;
    process.0.wait().unwrap().code()
}

#[tokio::test]
async fn it_serves_through_an_interrupt_and_sums_up_at_the_end() {
    let (upstream, folder) = (Upstream::start(Behaviour::new(2_000), 0).unwrap(), Folder::new());
    let (mut process, urls) = waiting(command(&upstream.url()), &folder, "trap : INT;").await;
    assert!(urls[0] == urls[1] && urls[0] == format!("{}/v1", urls[2]) && urls[2] == urls[3]);
    process.signal("INT").unwrap();
    let post = async |path: &str, body: Value| {
        Client::default()
            .post(&format!("{}{path}", urls[0]), &[], body.to_string())
            .await
            .unwrap()
            .status
    };
    for length in 0..30 {
        assert_eq!(post("/chat/completions", turns(length)).await, 200);
    }
    post("/completions", json!({"prompt": prose(1, 5_000)})).await;
    folder.write("done", "");
    assert_eq!(status(&mut process).await, Some(7));
    let said = folder.read("said");
    assert!(
        said.contains(&format!("OLLAMA_HOST lead to {}", upstream.url()))
            && !said.contains("requests go to")
            && said.contains("window is 2000")
            && said.contains("30 requests")
            && said.contains("warning: a request to /v1/completions"),
        "{said}"
    );
    assert!(
        !said.contains("context:trim") && folder.read("trimtab/run.log").contains("context:trim")
    );
}

#[tokio::test]
async fn a_request_goes_where_the_variable_that_it_used_had_pointed() {
    let (mocks, folder, mut command) =
        ([(); 4].map(|()| Mock::accepting()), Folder::new(), command_without_upstream());
    command
        .env("OPENAI_BASE_URL", mocks[0].url())
        .env("OPENAI_API_BASE", mocks[1].url() + "/v1")
        .env("ANTHROPIC_BASE_URL", mocks[2].url() + "/anthropic")
        .env("OLLAMA_HOST", mocks[3].url().trim_start_matches("http://"));
    command.env("HELD", "openai-key").env("TRIMTAB_API_KEY_ENV", "HELD");
    let (_process, urls) = waiting(command, &folder, "").await;
    for (variable, base, path) in [
        (0, "", "/chat/completions"),
        (1, "/v1", "/responses"),
        (2, "/anthropic", "/v1/messages"),
        (2, "/anthropic", "/v1/chat/completions"),
        (3, "", "/api/chat"),
        (3, "", "/v1/chat/completions"),
        (3, "", "/v1/messages"),
        (3, "", "/v1/embeddings"),
    ] {
        let url = format!("{}{path}", urls[variable]);
        Client::default().post(&url, &[], turns(0).to_string()).await.unwrap();
        let received = mocks[variable].last();
        assert_eq!(received.path(), format!("{base}{path}"));
        assert_eq!(received.header("authorization").is_some(), variable == 0);
        assert!(mocks.iter().all(|mock| mock.take().is_empty()));
    }
}

/// `nohup` and a shell's `&` have signals ignored, which a child inherits. It does not inherit a handler.
fn stop_ignoring_signals() {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|it| it.strip_prefix("SigIgn:"));
    let mask = ignored.map_or(0, |it| u64::from_str_radix(it.trim(), 16).unwrap());
    for kind in [SignalKind::hangup(), SignalKind::interrupt(), SignalKind::quit()] {
        if mask >> (kind.as_raw_value() - 1) & 1 == 1 {
            drop(signal(kind).unwrap());
        }
    }
}

#[tokio::test]
async fn each_signal_is_relayed_and_the_command_decides_when_to_end() {
    stop_ignoring_signals();
    let folder = Folder::new();
    let signals = ["HUP", "INT", "USR1", "TERM"];
    let traps = signals.map(|name| format!("trap 'echo {name} >>got' {name};")).concat();
    let (mut process, _) = waiting(command(NOWHERE), &folder, &traps).await;
    for signal in signals {
        process.signal(signal).unwrap();
        eventually(async || folder.read("got").contains(signal)).await;
    }
    tokio::time::sleep(std::time::Duration::from_secs(6)).await;
    folder.write("done", "");
    assert_eq!(status(&mut process).await, Some(7));
}

#[tokio::test]
#[cfg_attr(not(target_os = "linux"), ignore = "only Linux tells which signals are ignored")]
async fn the_command_inherits_what_it_would_alone() {
    let folder = Folder::new();
    let script = "kill -HUP $PPID $$; ulimit -n; echo \"$no_proxy $NO_PROXY\"";
    let inner = shell(command(NOWHERE), &folder, script);
    let mut outer = Command::new("sh");
    outer.args(["-c", "trap '' HUP; ulimit -Sn 512; exec \"$@\"", "sh"]);
    outer.arg(inner.get_program()).args(inner.get_args()).current_dir(folder.path("")).env_clear();
    outer.envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?))));
    outer.envs([
        ("http_proxy", NOWHERE),
        ("no_proxy", "*"),
        ("NO_PROXY", "a"),
        ("PATH", "/bin:/usr/bin"),
    ]);
    let (code, out, said) = finish(outer).await;
    assert_eq!((code, out.as_str()), (Some(0), "512\n* a,127.0.0.1\n"), "{said}");
}

#[tokio::test]
async fn the_command_does_not_outlive_it() {
    for signal in ["TERM", "KILL"].into_iter().take(if cfg!(target_os = "linux") { 2 } else { 1 }) {
        let folder = Folder::new();
        let (mut process, _) =
            waiting(command(NOWHERE), &folder, "trap 'echo x >ended; exit 3' TERM;").await;
        process.signal(signal).unwrap();
        eventually(async || !folder.read("ended").is_empty()).await;
        assert_eq!(status(&mut process).await, (signal == "TERM").then_some(3));
    }
}

#[tokio::test]
async fn the_commands_output_and_status_are_its_own() {
    let folder = Folder::new();
    let (code, out, said) =
        finish(shell(command(NOWHERE), &folder, "echo hello; kill -KILL $$")).await;
    assert!(
        code == Some(137) && out == "hello\n" && said.contains("went round the proxy"),
        "{said}"
    );
    assert_eq!(
        finish(shell(command(NOWHERE), &folder, "kill -INT $$; exit 1"))
            .await
            .0
            .filter(|&it| it != 1),
        None
    );
    let mut missing = command(NOWHERE);
    missing.env("XDG_STATE_HOME", folder.path("")).args(["run", "--", "no-such-agent"]);
    let (code, _, said) = finish(missing).await;
    assert!(code == Some(127) && said.contains("no-such-agent: command not found"), "{said}");
}

#[tokio::test]
async fn too_little_room_is_said_while_the_command_still_runs() {
    let (upstream, folder) = (Upstream::start(Behaviour::new(2_000), 0).unwrap(), Folder::new());
    let (mut process, urls) = waiting(command(&upstream.url()), &folder, "").await;
    let messages = [
        json!({"role": "system", "content": prose(1, 1_800)}),
        json!({"role": "user", "content": "Go."}),
    ];
    let body = json!({"model": "m", "messages": messages}).to_string();
    let url = format!("{}/chat/completions", urls[0]);
    Client::default().post(&url, &[], body.clone()).await.unwrap();
    eventually(async || folder.read("said").contains("about 2000 of 2000 tokens")).await;
    let larger = body.replace(r#""content":""#, &format!(r#""content":"{}"#, "word ".repeat(900)));
    Client::default().post(&url, &[], larger).await.unwrap();
    folder.write("done", "");
    assert_eq!(status(&mut process).await, Some(7));
    assert_eq!(folder.read("said").matches("allow at least").count(), 1);
}

type Files<'a> = &'a [(&'a str, &'a str)];

/// Runs `line` in a home folder that holds `files`, where each agent only prints its variables.
async fn run_stub(mut command: Command, line: &str, files: Files<'_>) -> (bool, String, String) {
    let folder = Folder::new();
    for (name, text) in files {
        folder.write(name, text);
    }
    let stub = concat!(env!("CARGO_MANIFEST_DIR"), "/e2e/print_variables.sh");
    for agent in ["claude", "codex", "opencode", "qwen", "aider", "pi", "copilot", "other"] {
        symlink(stub, folder.path(agent)).unwrap();
    }
    let own = Vec::from_iter(
        command.get_envs().filter_map(|(name, value)| Some((name.to_owned(), value?.to_owned()))),
    );
    command.env_clear().envs(own).current_dir(folder.path("")).env("HOME", folder.path(""));
    command.env("PATH", format!("{}:/usr/bin:/bin", folder.path("")));
    command.envs(["OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "OLLAMA_HOST"].map(|it| (it, NOWHERE)));
    command.args(["run", "--"]).args(line.split(' '));
    let (code, out, said) = finish(command).await;
    (code == Some(0), out, said)
}

#[tokio::test]
async fn a_route_that_is_not_known_is_switched_off_for_an_upstream_and_otherwise_stops_it() {
    let (claude, codex, qwen) =
        (".claude/settings.json", ".codex/config.toml", ".qwen/settings.json");
    let (logins, opencode) = (".local/share/opencode/auth.json", "opencode.json");
    let login = r#"{"openai": {"type": "oauth", "access": "a"}}"#;
    let rivals = r#"{"model": {"name": "m", "baseUrl": "http://127.0.0.1:3"}, "modelProviders":
        {"openai": [{"id": "m", "baseUrl": "http://127.0.0.1:1"}, {"id": "m", "baseUrl": "http://127.0.0.1:2"}]}}"#;
    let cases: &[(&str, Files, &str, &str)] = &[
        ("env CLAUDE_CODE_USE_MANTLE=1 claude", &[], "USE_MANTLE", "USE_MANTLE=\n"),
        ("env CLAUDE_CODE_USE_NEXT=true claude", &[], "USE_NEXT", "USE_NEXT=\n"),
        ("env ANTHROPIC_UNIX_SOCKET=s claude", &[], "UNIX_SOCKET", "UNIX_SOCKET=\n"),
        (
            "claude",
            &[(claude, r#"{"env": {"CLAUDE_CODE_USE_NEXT": 1}}"#)],
            "USE_NEXT",
            "--settings",
        ),
        (
            "codex",
            &[(codex, "model_provider = 'amazon-bedrock'")],
            "bedrock",
            r#"provider="trimtab""#,
        ),
        ("codex -cmodel_provider=next", &[], "provider next", r#"provider="trimtab""#),
        (
            "opencode -m openai/m",
            &[(logins, login)],
            "login of its provider openai",
            "-m trimtab/m",
        ),
        ("opencode", &[(logins, login)], "login of its provider openai", "enabled_providers"),
        ("opencode", &[(opencode, r#"{"small_model": "groq/m"}"#)], "groq", r#""trimtab/m""#),
        ("pi --provider groq --model m", &[], "provider groq", "--provider trimtab --model m"),
        ("pi --model m", &[], "own choice of a provider", "--extension"),
        ("copilot", &[], "GitHub's own models", "COPILOT_PROVIDER_BASE_URL=http://127.0.0.1:"),
        (
            "env COPILOT_PROVIDER_BASE_URL=http://127.0.0.1:1 COPILOT_PROVIDER_TYPE=azure copilot",
            &[],
            "TYPE=azure",
            "COPILOT_PROVIDER_TYPE=openai",
        ),
        ("env QWEN_OAUTH=1 qwen", &[], "QWEN_OAUTH", "--auth-type openai"),
        ("qwen --auth-type=gemini", &[], "gemini", "--auth-type=openai"),
        ("qwen", &[(qwen, rivals)], "model.baseUrl chooses none", "SYSTEM_SETTINGS_PATH="),
        ("aider --model openai/m --weak-model groq/w", &[], "groq/w", "--weak-model openai/m"),
        ("aider", &[(".env", "USE_LITELLM_PROXY=True")], "LITELLM", "--set-env USE_LITELLM_PROXY="),
    ];
    for (line, files, cause, switch) in cases {
        let (ran, out, said) = run_stub(command_without_upstream(), line, files).await;
        assert!(!ran && out.is_empty() && said.contains(cause), "{line}: {said}");
        let (ran, out, said) = run_stub(command(NOWHERE), line, files).await;
        assert!(ran && out.contains(switch) && said.contains(cause), "{line}: {said}{out}");
    }
}

#[tokio::test]
async fn a_route_that_cannot_be_switched_off_stops_it() {
    let gateway = (".claude/.credentials.json", r#"{"enterpriseGateway": {}}"#);
    let cases: &[(&str, Files, &str)] = &[
        ("claude --cloud task", &[], "claude --cloud"),
        ("claude", &[gateway], "enterpriseGateway"),
        ("codex --remote=ws://127.0.0.1:1", &[], "codex --remote"),
        ("codex", &[(".codex/config.toml", "next_base_url = 'a'")], "next_base_url"),
        ("opencode run --attach http://127.0.0.1:1", &[], "opencode --attach"),
        ("env OPENROUTER_API_KEY=k aider", &[], "--model openai/NAME"),
        ("env CLAUDE_CODE_USE_MANTLE=1 sh -c claude", &[], "seems to start claude"),
        ("copilot", &[(".copilot/providers.json", r#"{"providers": [{}]}"#)], "providers.json"),
        ("env -S claude", &[], "env -S"),
    ];
    for (line, files, cause) in cases {
        let (ran, out, said) = run_stub(command(NOWHERE), line, files).await;
        assert!(!ran && out.is_empty() && said.contains(cause), "{line}: {said}");
    }
}

#[tokio::test]
async fn a_setting_that_chooses_no_route_stops_nothing() {
    let qwen = (".qwen/.env", "QWEN_OAUTH=1");
    for line in [
        "env CLAUDE_CODE_USE_BEDROCK=False ANTHROPIC_BEDROCK_BASE_URL=a claude",
        "env CLAUDE_CODE_USE_POWERSHELL_TOOL=1 claude -p attach",
        "codex -c chatgpt_base_url=a",
        "other --model qwen",
    ] {
        let (ran, _, said) = run_stub(command_without_upstream(), line, &[qwen]).await;
        assert!(ran, "{line}: {said}");
    }
}

#[tokio::test]
async fn pi_and_copilot_keep_their_own_server_and_key() {
    let models = r#"{"providers": {"team": {"baseUrl": "http://127.0.0.1:1/v1", "apiKey": "k",
        "api": "openai-completions", "models": [{"id": "a/m"}]}}}"#;
    let files = [
        (".pi/agent/models.json", models),
        (".pi/settings.json", r#"{"defaultProvider": "team", "defaultModel": "a/m"}"#),
    ];
    let copilot =
        "env COPILOT_PROVIDER_BASE_URL=http://127.0.0.1:1/v1 COPILOT_PROVIDER_API_KEY=k copilot";
    for (line, key) in [
        ("pi", "from pi's models.json"),
        ("pi --model a/m", "from pi's models.json"),
        ("pi --model team/a/m --api-key other", "in --api-key"),
        (copilot, "in COPILOT_PROVIDER_API_KEY"),
    ] {
        let (ran, out, said) = run_stub(command_without_upstream(), line, &files).await;
        let expected = format!("requests go to http://127.0.0.1:1/v1 with the key {key}");
        assert!(ran && said.contains(&expected), "{line}: {said}");
        assert!(!out.contains("127.0.0.1:1/") && !out.contains("--provider"), "{line}: {out}");
    }
}

#[tokio::test]
async fn an_env_in_the_command_does_not_undo_the_variables() {
    for start in ["env", "nice env -u GONE", "env GONE=1 env -i -- HOME=."] {
        for program in ["./claude", "./other"] {
            let line = format!("{start} ANTHROPIC_BASE_URL=http://127.0.0.1:2 KEPT=a=b {program}");
            let (ran, out, said) = run_stub(command(NOWHERE), &line, &[]).await;
            let value = |name| out.lines().find_map(|line| line.strip_prefix(name));
            assert!(ran && value("KEPT=") == Some("a=b") && value("GONE=").is_none(), "{said}");
            assert_eq!(value("ANTHROPIC_BASE_URL=").unwrap(), value("OLLAMA_HOST=").unwrap());
            assert_eq!(said.contains("requests go to"), program == "./claude", "{said}");
        }
    }
}
