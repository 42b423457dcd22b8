//! Which key or login reaches an upstream, when serving and under `run`.
//!
//! Scripts stand in for the agents here; `tests/external/test_destinations.py` runs the real ones.
#![cfg(unix)]

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use trimtab_sim::proxy::command_without_upstream;

use crate::support::*;

const LOGIN: &str = "Bearer sk-ant-oat01-made-up";
/// It is reached only through an outbound proxy on loopback.
const HOSTED: &str = "http://gateway.example.test";

/// Runs a script under an agent's name. It prints its arguments and its variables.
async fn run_as(
    mut command: Command,
    agent: &[&str],
    files: &[(&str, &str)],
) -> (Option<i32>, String, String) {
    let home = Folder::new();
    for (name, content) in files {
        home.write(name, content);
    }
    // Another process writes it, so that no thread of this one can hold it open while it starts.
    let script = home.path(agent[0]);
    let text = "#!/bin/sh\necho \"$@\"; env";
    Command::new("sh").args(["-c", "echo \"$1\" >\"$0\"", &script, text]).status().unwrap();
    std::fs::set_permissions(&script, PermissionsExt::from_mode(0o700)).unwrap();
    for (name, _) in std::env::vars_os() {
        let own = ["CLAUDE", "CODEX", "QWEN", "OPENCODE", "AIDER", "XDG"];
        let is_set_here = command.get_envs().any(|(set, _)| set == name);
        if !is_set_here && own.iter().any(|it| name.to_string_lossy().starts_with(it)) {
            command.env_remove(name);
        }
    }
    command.env("HOME", home.path("")).current_dir(home.path(""));
    command.args(["run", "--", &script]).args(&agent[1..]);
    finish(command).await
}

/// With no upstream named, and every variable on loopback.
fn following() -> Command {
    let mut command = command_without_upstream();
    command.envs(["OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "OLLAMA_HOST"].map(|it| (it, NOWHERE)));
    command
}

#[tokio::test]
async fn a_login_reaches_a_hosted_upstream_only_when_that_is_allowed() {
    let mock = Mock::accepting();
    let start = |flags: &[&str]| {
        Proxy::spawn(command(HOSTED).env("HTTP_PROXY", mock.url()).args(flags)).unwrap()
    };
    let (guarding, body) = (start(&[]), turns(0).to_string());
    let refused = ask_with(&guarding, &[("authorization", LOGIN)], body.clone()).await;
    assert!(
        refused.status == 403 && refused.text().contains("forward_login") && mock.take().is_empty()
    );

    ask_with(&guarding, &[("authorization", LOGIN), ("x-api-key", "k")], body.clone()).await;
    let is_keyed =
        |it: &Received| (it.header("authorization"), it.header("x-api-key")) == (None, Some("k"));
    let received = mock.take();
    assert!(received.len() > 1 && received.iter().all(is_keyed));

    ask_with(&start(&["--forward-login"]), &[("authorization", LOGIN)], body).await;
    assert_eq!(mock.last().header("authorization"), Some(LOGIN));
}

#[tokio::test]
async fn the_probe_sends_the_header_that_a_login_needs() {
    let mock = Mock::new(|request| match (request.path(), request.header("anthropic-beta")) {
        ("/v1/models", Some("oauth")) => {
            http::json(200, &json!({"data": [{"id": "m", "max_input_tokens": 1_000_000}]}))
        }
        ("/v1/chat/completions", _) => ok(),
        _ => http::json(401, &json!({})),
    });
    let headers = [("authorization", LOGIN), ("anthropic-beta", "oauth")];
    let answer = ask_with(&mock.proxy(&[]), &headers, turns(0).to_string()).await;
    assert!(answer.figure("budget") > Some(900_000));
}

#[tokio::test]
async fn no_header_lifts_a_cap_on_a_key_that_trimtab_holds() {
    let (mock, folder) = (Mock::accepting(), Folder::new());
    let (cap, key) = (["--max-prompt-tokens", "1000"], folder.write("key", "held"));
    let (body, observing) = (turns(40).to_string(), [("x-trimtab-mode", "observe")]);
    ask_with(&mock.proxy(&cap), &observing, body.clone()).await;
    assert_eq!(mock.last().body, body);

    let holding = mock.proxy(&[cap[0], cap[1], "--api-key-file", &key]);
    ask_with(&holding, &observing, body.clone()).await;
    assert!(mock.last().body.len() < body.len() / 3);
    let answer = ask_with(&holding, &[("content-encoding", "unheard-of")], body).await;
    assert!(answer.status == 400 && mock.take().is_empty());
}

#[tokio::test]
async fn a_key_in_an_array_keeps_its_comma() {
    let (mock, folder) = (Mock::accepting(), Folder::new());
    let proxy = mock.proxy(&["--config", &folder.write("c.toml", r#"client_keys = ["a,b"]"#)]);
    for (key, status) in [("a", 401), ("b", 401), ("a,b", 200)] {
        assert_eq!(
            ask_with(&proxy, &[("x-api-key", key)], turns(0).to_string()).await.status,
            status
        );
    }
}

#[tokio::test]
async fn run_stops_where_a_credential_is_missing_or_the_destination_is_unclear() {
    let login = (".claude/.credentials.json", r#"{"claudeAiOauth": {}}"#);
    let gateway = r#"{"env": {"ANTHROPIC_BASE_URL": "http://127.0.0.1:9"}}"#;
    let provider = "model_provider = 'p'\n[model_providers.p]\nbase_url = 'http://127.0.0.1:9'\nenv_key = 'OPENAI_API_KEY'";
    let oauth = r#"{"security": {"auth": {"selectedType": "qwen-oauth"}}}"#;
    let provided = r#"{"model": {"name": "m"}, "modelProviders": {"openai": [{"id": "m", "baseUrl": "http://127.0.0.2:9"}]}}"#;
    let hosted = || {
        let mut command = command(HOSTED);
        command.env("HTTP_PROXY", NOWHERE).env("OPENAI_API_KEY", "secret");
        command
    };
    let mut elsewhere = following();
    elsewhere.env("CLAUDE_CONFIG_DIR", "elsewhere");
    let mut unset = following();
    unset.env_remove("OLLAMA_HOST");
    for (command, agent, file, advice) in [
        (hosted(), "claude", login, "--forward-login"),
        (hosted(), "codex", (".codex/config.toml", provider), "--api-key-env"),
        (following(), "codex", (".codex/config.toml", "model_provider = 'x'"), "--upstream"),
        (elsewhere, "claude", (".claude/settings.json", gateway), "does not trust yet"),
        (following(), "qwen", (".qwen/settings.json", oauth), "--upstream"),
        (
            following(),
            "opencode",
            ("opencode.json", "{\n\"apiKey\": \"secret"),
            "opencode.json, line 2",
        ),
        (following(), "sh -c qwen", (".qwen/settings.json", provided), "run qwen itself"),
        (hosted(), "aider --model deepseek", (".env", ""), "--model openai/NAME"),
        (unset, "my-script", (".env", "OLLAMA_HOST=127.0.0.1:9"), "export OLLAMA_HOST"),
    ] {
        let (code, out, said) = run_as(command, &Vec::from_iter(agent.split(' ')), &[file]).await;
        assert!(code == Some(2) && out.is_empty(), "{agent}: {said}");
        assert!(said.contains(advice) && !said.contains("secret"), "{said}");
    }
}

#[tokio::test]
async fn claude_gets_the_local_model_for_every_job_and_is_told_of_its_login() {
    let list = json!({"data": [{"id": "local", "max_model_len": 32_768}]});
    let server = publishing(json!({"/v1/models": list})).await;
    let login = (".claude/.credentials.json", r#"{"claudeAiOauth": {}}"#);
    let (_, out, said) =
        run_as(command(&server.uri()), &["claude", "--model", "opus"], &[login]).await;
    for name in ["HAIKU_MODEL", "SONNET_MODEL", "OPUS_MODEL", "SUBAGENT_MODEL", "ANTHROPIC_MODEL"] {
        assert!(out.contains(&format!("{name}=local\n")), "{name}");
    }
    let line = said.lines().next().unwrap();
    assert!(
        line.contains("a stand-in key (your Claude login is withheld") && line.contains("32768"),
        "{said}"
    );
}

#[tokio::test]
async fn opencodes_inline_settings_keep_their_text_and_order() {
    let permissions = r#""permission": {"bash": {"git *": "allow", "*": "deny",},}"#;
    let mut command = command(NOWHERE);
    command.env("OPENCODE_CONFIG_CONTENT", format!("{{{permissions}}}"));
    let (_, out, said) = run_as(command, &["opencode"], &[]).await;
    assert!(out.contains(permissions) && out.contains("baseURL"), "{said}");
}

#[tokio::test]
async fn an_agent_is_known_behind_a_launcher() {
    let (_, out, _) =
        run_as(command(NOWHERE), &["npx", "-y", "@openai/codex@0.1", "exec"], &[]).await;
    assert!(out.starts_with(r#"-y @openai/codex@0.1 -c model_provider="trimtab""#), "{out}");
}

#[tokio::test]
async fn an_ordinary_script_and_an_ordinary_dotenv_are_left_alone() {
    let dotenv = (".env", "APP_NAME=Bob's app\nORIGINS=[\"http://a.test\", \"http://b.test\"]\n");
    let (code, out, said) =
        run_as(following(), &["python3", "codex.py", "--model", "codex"], &[dotenv]).await;
    assert!(code == Some(0) && out.starts_with("codex.py --model codex\n"), "{said}");
}

#[tokio::test]
async fn every_provider_is_moved_to_an_upstream_and_keeps_its_name() {
    let codex = (
        ".codex/config.toml",
        "model_provider = 'p'\n[model_providers.p]\nbase_url = 'http://127.0.0.2:9'",
    );
    let (_, out, _) = run_as(command(NOWHERE), &["codex"], &[codex]).await;
    assert!(out.starts_with("-c model_providers.p.base_url=\"http://127.0.0.1:"), "{out}");

    let providers =
        r#"{"model": "a/m", "provider": {"b": {"options": {"baseURL": "{file:./url}"}}}}"#;
    let files = [
        (".config/opencode/opencode.json", providers),
        (".config/opencode/url", "http://127.0.0.2:9\n"),
    ];
    let (_, out, said) = run_as(command(NOWHERE), &["opencode"], &files).await;
    assert!(out.contains(r#""b": {"#), "{said}");
}
