//! Every name that a release up to 0.3.0 has had still works.
//! Add to the list, and never take from it.

use crate::support::*;

fn released(kind: &str) -> Value {
    include_str!("../fixtures/released.json").parse::<Value>().unwrap()[kind].take()
}

fn names(list: &Value) -> Vec<String> {
    serde_json::from_value(list.clone()).unwrap()
}

#[tokio::test]
async fn flags_variables_and_keys() {
    for (name, flags) in released("commands").as_object().unwrap() {
        let help = run(NOWHERE, &[name, "--help"]).await.1;
        let listed = help.lines().filter_map(|it| it.strip_prefix("      --")?.split(' ').next());
        let listed: Vec<_> = listed.collect();
        for flag in names(flags).iter().chain(&names(&released("settings"))) {
            assert!(listed.contains(&flag.replace('_', "-").as_str()), "{name} {flag}");
        }
    }

    // A blank value counts as unset, but its name is still checked.
    let blank = |kind, except: &[&str]| {
        let keys = names(&released(kind)).into_iter().filter(|key| !except.contains(&key.as_str()));
        keys.map(|key| format!("{key} = ''\n")).collect::<String>()
    };
    let config = format!(
        "{}[models.m]\n{}[upstreams.u]\nurl = '{NOWHERE}'\nmodels = 'x'\nheaders = {{}}\n{}\
         [clients.c]\nkey_env = 'CLIENT_KEY'\n{}",
        blank("settings", &["config"]),
        blank("model_keys", &[]),
        blank("upstream_keys", &["url", "models", "headers"]),
        blank("client_keys", &["key_env"])
    );
    let (folder, mut explain) = (Folder::new(), command(NOWHERE));
    explain.args(["explain", &folder.write("request", turns(0).to_string())]);
    explain.args(["--state", "off", "--config", &folder.write("config", config)]);
    explain.env("CLIENT_KEY", "the-key-of-a-client");
    for key in names(&released("settings")) {
        explain.env(format!("TRIMTAB_{}", key.to_uppercase()), "");
    }
    let (code, _, complaints) = finish(explain).await;
    assert_eq!((code, complaints.as_str()), (Some(0), ""));
}

#[tokio::test]
#[cfg_attr(not(unix), ignore = "needs a POSIX shell")]
async fn variables_that_run_sets() {
    let (folder, mut run) = (Folder::new(), command(NOWHERE));
    run.args(["run", "--", "sh", "-c", "env"]).current_dir(folder.path(""));
    run.env("HOME", folder.path("")).env_remove("XDG_STATE_HOME");
    let (_, variables, said) = finish(run).await;
    for name in names(&released("run_variables")) {
        let start = format!("{name}=http://127.0.0.1:");
        assert!(variables.lines().any(|it| it.starts_with(&start)), "{name}: {said}");
    }
}

#[tokio::test]
async fn request_headers() {
    let (_upstream, proxy) = simulated(Behaviour::new(100_000), &[]);
    let (body, cap) = (turns(40).to_string(), ("x-trimtab-max-prompt-tokens", "1500"));
    let estimate = async |mode| -> u32 {
        let answer = ask_with(&proxy, &[cap, ("x-trimtab-mode", mode)], body.clone()).await;
        answer.headers["x-trimtab-estimate"].to_str().unwrap().parse().unwrap()
    };
    assert!(estimate("trim").await <= 1_500);
    assert!(estimate("observe").await > 1_500);
}

#[tokio::test]
#[cfg_attr(not(target_os = "linux"), ignore = "process metrics need Linux")]
async fn headers_routes_events_and_metrics() {
    let folder = Folder::new();
    let (_upstream, mut proxy) =
        simulated(Behaviour::new(2_000), &["--events", &folder.path("events")]);
    let answer = ask(&proxy, &turns(40)).await;
    for header in names(&released("response_headers")) {
        assert!(answer.headers.contains_key(&header), "{header}");
    }
    for route in names(&released("admin_routes")) {
        let request = Request::get(format!("{}{route}", proxy.admin_url)).body(http::whole(""));
        let status = Client::default().send(request.unwrap()).await.unwrap().status();
        assert_eq!(status, if route == "/explain" { 400 } else { 200 }, "{route}");
    }
    let newest = admin(&proxy, "/newest").await.json();
    assert!(
        names(&released("status_fields")).iter().all(|it| newest.get(it).is_some()),
        "{newest}"
    );
    let metrics = admin(&proxy, "/metrics").await.text();
    for (name, labels) in released("metrics").as_object().unwrap() {
        let family = metrics.split_once(&format!("# TYPE {name} ")).expect(name).1;
        let series = family.lines().nth(1).unwrap();
        assert!(names(labels).iter().all(|it| series.contains(&format!("{it}=\""))), "{series}");
    }

    terminate(&mut proxy).await;
    let events: Vec<Value> = folder.read("events").lines().map(|it| it.parse().unwrap()).collect();
    for (name, fields) in released("events").as_object().unwrap() {
        let event = events.iter().find(|event| event["event"] == **name).expect(name);
        assert!(names(fields).iter().all(|field| event.get(field).is_some()), "{event}");
    }
}
