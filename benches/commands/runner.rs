//! Makes inputs in one directory, and times evalcol there.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use wait4::Wait4;

use crate::common::workload::{Request, Stream, Workload, WorkloadShape};
use crate::common::{Result, evaluators, quantile};

/// Configs that commands name by their file name.
const CONFIGS: [(&str, &str); 3] = [
    ("evaluators.yaml", include_str!("../evaluators.yaml")),
    ("expressions.yaml", include_str!("../paths/expressions.yaml")),
    ("no_pii.yaml", include_str!("../paths/no_pii.yaml")),
];

/// Seconds that a command took. CPU is user and system time, over all threads.
#[derive(Clone, Copy)]
pub struct Cost {
    pub cpu: f64,
    pub wall: f64,
}

pub struct Runner {
    evalcol: PathBuf,
    pub directory: PathBuf,
    pub rounds: u32,
}

impl Runner {
    pub fn new(evalcol: &Path, directory: &Path, rounds: u32) -> Result<Self> {
        fs::create_dir_all(directory)?;
        for (name, text) in CONFIGS {
            fs::write(directory.join(name), text)?;
        }
        let [evalcol, directory] = [evalcol, directory].map(std::path::absolute);
        Ok(Self { evalcol: evalcol?, directory: directory?, rounds })
    }

    /// Writes JSON lines if `name` ends in `.jsonl`, and otherwise protobuf.
    pub fn write(&self, name: &str, requests: impl Iterator<Item = Request>) -> Result<()> {
        let mut file = BufWriter::new(File::create(self.directory.join(name))?);
        for request in requests {
            if name.ends_with(".jsonl") {
                file.write_all(&request.json())?;
                file.write_all(b"\n")?;
            } else {
                request.write(&mut file)?;
            }
        }
        Ok(file.flush()?)
    }

    /// The name of a file with so many traces of the `agent` workload.
    pub fn traces(&self, traces: usize, shape: WorkloadShape, extension: &str) -> Result<String> {
        let WorkloadShape { steps, prompt_bytes, nested, .. } = shape;
        let form = if nested { "nested" } else { "flat" };
        let name = format!("{traces}x{steps}-{form}-{prompt_bytes}.{extension}");
        if !self.directory.join(&name).exists() {
            self.write(&name, Stream::new(Workload::Agent, shape, traces).requests())?;
        }
        Ok(name)
    }

    /// The name of a config with so many evaluators.
    pub fn evaluators(&self, count: usize) -> Result<String> {
        let name = format!("{count}-evaluators.yaml");
        fs::write(self.directory.join(&name), evaluators::config(count).to_string())?;
        Ok(name)
    }

    /// evalcol with the words of `arguments`.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(&self.evalcol);
        command.args(arguments.split_whitespace()).current_dir(&self.directory);
        command.env("XDG_STATE_HOME", &self.directory).stdin(Stdio::null()).stdout(Stdio::null());
        command
    }

    pub fn run(&self, arguments: &str) -> Result<Cost> {
        let log = self.directory.join("log");
        let (mut command, errors) = (self.command(arguments), File::create(&log)?);
        let start = Instant::now();
        let end = command.stderr(errors).spawn()?.wait4()?;
        let wall = start.elapsed().as_secs_f64();
        // 3 says that there was too little data to tell, which is a result.
        if !matches!(end.status.code(), Some(0 | 3)) {
            let log = fs::read_to_string(log)?;
            return Err(format!("evalcol {arguments}: {}\n{log}", end.status).into());
        }
        Ok(Cost { cpu: (end.rusage.utime + end.rusage.stime).as_secs_f64(), wall })
    }

    /// The median cost of each command. They take turns, so that a noisy moment falls on all of them.
    pub fn medians<const N: usize>(&self, commands: [String; N]) -> Result<[Cost; N]> {
        let mut all = [const { Vec::new() }; N];
        for _ in 0..self.rounds {
            for (arguments, costs) in std::iter::zip(&commands, &mut all) {
                costs.push(self.run(arguments)?);
            }
        }
        Ok(all.map(|costs| Cost {
            cpu: quantile(costs.iter().map(|cost| cost.cpu), 0.5),
            wall: quantile(costs.iter().map(|cost| cost.wall), 0.5),
        }))
    }
}
