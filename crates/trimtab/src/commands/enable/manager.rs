//! The user's service manager: launchd on macOS, and systemd elsewhere.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use etcetera::BaseStrategy;
use service_manager::{
    LaunchdServiceManager, RestartPolicy, ServiceInstallCtx, ServiceLabel, ServiceManager,
    ServiceStartCtx, ServiceStatusCtx, ServiceStopCtx, ServiceUninstallCtx, SystemdServiceManager,
};

use super::health;
use crate::commands::enabled::{self, Program, Record};

const IS_LAUNCHD: bool = cfg!(target_os = "macos");
/// The variables that tell how to reach an upstream from this machine.
const NETWORK_VARIABLES: [&str; 6] =
    ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "SSL_CERT_FILE", "SSL_CERT_DIR"];

pub(super) struct Manager {
    native: Box<dyn ServiceManager>,
    pub(super) file: PathBuf,
}

impl Manager {
    pub(super) fn new() -> Result<Self> {
        let native: Box<dyn ServiceManager> = match IS_LAUNCHD {
            true => Box::new(LaunchdServiceManager::user()),
            false => Box::new(SystemdServiceManager::user()),
        };
        Ok(Self { native, file: file()? })
    }

    /// Fails unless the manager is there and answers.
    pub(super) fn find() -> Result<Self> {
        let manager = Self::new()?;
        // A container may have systemctl, but no systemd behind it.
        let answers = || manager.native.status(ServiceStatusCtx { label: label() }).is_ok();
        if !(manager.native.available()? && (IS_LAUNCHD || answers())) {
            bail!(
                "there is no service manager for your user here (systemd or launchd), so nothing \
                 was changed; run `trimtab run -- AGENT` with the same flags, or keep `trimtab` \
                 running in a terminal and point clients at it"
            );
        }
        Ok(manager)
    }

    /// Fails if there is a service although `enable` has no record of one.
    pub(super) fn ensure_absent(&self) -> Result<()> {
        ensure!(
            !self.file.exists(),
            "{} exists, but {} has no record of it. If `trimtab enable` ran with another \
             XDG_STATE_HOME, set that again. If not, take any URL with /trimtab/ in it out of your \
             agents' settings, stop that service, and move its file away",
            self.file.display(),
            Record::path()?.display()
        );
        Ok(())
    }

    /// Installs and starts the service, and waits until it answers.
    pub(super) fn restart(&self, record: &Record, was_enabled: bool) -> Result<()> {
        self.remove()?;
        // Otherwise another program's answer could pass for the service's.
        health::wait_for_ports(record, was_enabled)?;
        let Program { path, variables, .. } = &record.program;
        // The file is made first so that it is private: a proxy's URL may hold a password.
        enabled::write(&self.file, Some(""))?;
        let service = ServiceInstallCtx {
            label: label(),
            program: path.clone(),
            args: Vec::new(),
            contents: (!IS_LAUNCHD).then(|| unit(&record.program)),
            username: None,
            working_directory: None,
            environment: Some(variables.clone()),
            autostart: true,
            restart_policy: RestartPolicy::Always { delay_secs: None },
        };
        self.native.install(service).context("cannot install the service")?;
        self.native
            .start(ServiceStartCtx { label: label() })
            .context("cannot start the service")?;
        health::wait_for_answer(record)
    }

    /// Stops the service and removes its file, even if the manager has forgotten it.
    pub(super) fn remove(&self) -> Result<()> {
        if self.file.exists() {
            // These fail for a service that is dead or was never loaded, which is just as good.
            let _ = self.native.stop(ServiceStopCtx { label: label() });
            let _ = self.native.uninstall(ServiceUninstallCtx { label: label() });
        }
        enabled::write(&self.file, None)
    }
}

fn label() -> ServiceLabel {
    ServiceLabel { qualifier: None, organization: None, application: "trimtab".into() }
}

pub(super) fn file() -> Result<PathBuf> {
    Ok(match IS_LAUNCHD {
        true => etcetera::home_dir()?.join("Library/LaunchAgents/trimtab.plist"),
        false => service_manager::systemd_user_dir_path()?.join("trimtab.service"),
    })
}

/// This program, with the variables that make it find the same files and servers as a service.
pub(super) fn program() -> Result<Program> {
    let own = std::env::current_exe()?.canonicalize()?;
    // A package manager's link outlasts an upgrade, and the file behind it does not.
    let search = std::env::var_os("PATH").unwrap_or_default();
    let mut links = std::env::split_paths(&search).map(|folder| folder.join("trimtab"));
    let link = links.find(|it| it.is_absolute() && it.canonicalize().is_ok_and(|it| it == own));

    let folders = etcetera::choose_base_strategy()?;
    let folders =
        [("XDG_CONFIG_HOME", Some(folders.config_dir())), ("XDG_STATE_HOME", folders.state_dir())];
    let folders =
        folders.into_iter().filter_map(|(name, it)| Some((name.into(), it?.display().to_string())));
    let names = NETWORK_VARIABLES.iter().flat_map(|it| [it.to_string(), it.to_lowercase()]);
    let network = names.filter_map(|name| std::env::var(&name).ok().map(|value| (name, value)));
    Ok(Program {
        path: link.unwrap_or(own),
        version: env!("CARGO_PKG_VERSION").into(),
        variables: folders.chain(network).collect(),
    })
}

/// The crate's own unit quotes nothing, so a space in a path would break it.
fn unit(program: &Program) -> String {
    let quoted = |text: &str| {
        let escaped = text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        format!("\"{}\"", escaped.replace('%', "%%"))
    };
    let line = |(name, value): &(String, String)| {
        format!("Environment={}\n", quoted(&format!("{name}={value}")))
    };
    format!(
        "[Unit]\nDescription=trimtab, which fits LLM conversations to their window\n\
         StartLimitIntervalSec=0\n\n\
         [Service]\nExecStart={}\nExecReload=kill -HUP $MAINPID\n{}Restart=always\nRestartSec=1\n\n\
         [Install]\nWantedBy=default.target\n",
        quoted(&program.path.to_string_lossy()),
        String::from_iter(program.variables.iter().map(line)),
    )
}
