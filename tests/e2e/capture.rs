//! `--capture`.

use crate::support::*;

#[tokio::test]
async fn the_newest_request_is_saved_for_its_owner_alone() {
    let (mock, folder) = (Mock::accepting(), Folder::new());
    let config = folder.write("config", "[models.secret]\ncapture = 'off'");
    let mut proxy =
        mock.proxy(&["--window", "2000", "--capture", &folder.path("saved"), "--config", &config]);
    assert!(proxy.log().contains("prompts are stored"));
    ask(&proxy, &with(turns(3), "model", "secret")).await;
    ask(&proxy, &turns(39)).await;
    let id = ask(&proxy, &turns(40)).await.header("x-trimtab-conversation").to_owned();
    terminate(&mut proxy).await;
    let name = format!("saved/conversation-{id}.json");
    assert_eq!(folder.read(&name), turns(40).to_string());
    assert_eq!(std::fs::read_dir(folder.path("saved")).unwrap().count(), 1);
    #[cfg(unix)]
    for path in ["saved", &name] {
        use std::os::unix::fs::PermissionsExt;
        assert_eq!(std::fs::metadata(folder.path(path)).unwrap().permissions().mode() & 0o077, 0);
    }
    assert_eq!(run(NOWHERE, &["replay", &folder.path("saved")]).await.0, Some(0));
}

#[tokio::test]
async fn only_its_own_oldest_files_make_room() {
    let (mock, folder) = (Mock::accepting(), Folder::new());
    (0..300).for_each(|id| drop(folder.write(&format!("conversation-{id:016x}.json"), "{}")));
    folder.write("mine.json", "{}");
    let mut proxy = mock.proxy(&["--window", "2000", "--capture", &folder.path("")]);
    ask(&proxy, &turns(1)).await;
    terminate(&mut proxy).await;
    assert_eq!(
        (std::fs::read_dir(folder.path("")).unwrap().count(), folder.read("mine.json")),
        (257, "{}".into())
    );
}

#[tokio::test]
async fn a_write_that_fails_leaves_no_draft() {
    let folder = Folder::new();
    let (_upstream, proxy) = simulated(Behaviour::new(100_000), &["--capture", &folder.path("")]);
    let id = ask(&proxy, &turns(1)).await.header("x-trimtab-conversation").to_owned();
    let path = folder.path(&format!("conversation-{id}.json"));
    eventually(async || std::fs::remove_file(&path).is_ok()).await;
    std::fs::create_dir(&path).unwrap();
    ask(&proxy, &turns(2)).await;
    logged(&proxy, "cannot capture").await;
    assert_eq!(std::fs::read_dir(folder.path("")).unwrap().count(), 1);
}
