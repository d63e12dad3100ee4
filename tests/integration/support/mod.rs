//! The real binary as a process, and a sink for it to export to. Everything is on loopback.

mod command;
mod files;
mod loopback;
mod sink;

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use evalcol::otlp::{Signal, json};
use parking_lot::Mutex;
use serde_json::Value;

pub use self::command::{CommandOutput, evalcol};
pub use self::files::{decompress, decompress_directory, json_values, read_json};
pub use self::loopback::Loopback;
pub use self::sink::Sink;

/// Far longer than anything takes, even on a busy machine.
const TIMEOUT: Duration = Duration::from_secs(90);

/// The project's directory.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// Polls until `probe` finds something.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Makes one request, such as `GET /metrics`, and gives the status and the whole response.
pub fn http(mut stream: TcpStream, request: &str, protobuf: &[u8]) -> io::Result<(u16, String)> {
    stream.set_read_timeout(Some(TIMEOUT))?;
    let headers =
        format!("content-type: application/x-protobuf\r\ncontent-length: {}", protobuf.len());
    stream.write_all(
        &[
            format!("{request} HTTP/1.0\r\nhost: localhost\r\n{headers}\r\n\r\n").as_bytes(),
            protobuf,
        ]
        .concat(),
    )?;
    let mut response = Vec::new();
    stream.read_to_end(&mut response)?;
    let response = String::from_utf8_lossy(&response).into_owned();
    let status = response.split(' ').nth(1).and_then(|status| status.parse().ok());
    Ok((status.ok_or(io::ErrorKind::UnexpectedEof)?, response))
}

/// A process of `evalcol run`. Dropping it sends SIGKILL.
pub struct Evalcol {
    child: Child,
    log: Arc<Mutex<String>>,
    reader: JoinHandle<()>,
}

impl Evalcol {
    /// Runs in `directory` with its storage there, on free ports. `config` becomes `config.yaml`.
    pub fn start(directory: &Path, config: &str) -> Self {
        Self::start_after(":", directory, config)
    }

    /// Like [`Self::start`], from a shell that first runs `commands`.
    pub fn start_after(commands: &str, directory: &Path, config: &str) -> Self {
        let ports = "receivers: {otlp: {protocols: {http: {endpoint: '127.0.0.1:0'}}}}\n\
                     exporters: {prometheus: {endpoint: '127.0.0.1:0'}}";
        std::fs::write(directory.join("ports.yaml"), ports).unwrap();
        std::fs::write(directory.join("config.yaml"), config).unwrap();
        let script =
            format!("{commands}; exec \"$0\" run --config ports.yaml --config config.yaml");
        let mut command = Command::new("/bin/sh");
        command.args(["-c", &script, env!("CARGO_BIN_EXE_evalcol")]);
        command.current_dir(directory).env_clear().env("HOME", directory);
        command.env("XDG_STATE_HOME", directory);
        let mut child = command.stdin(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let (log, stderr) = (Arc::<Mutex<String>>::default(), child.stderr.take().unwrap());
        let written = Arc::clone(&log);
        let reader = thread::spawn(move || {
            for line in BufReader::new(stderr).lines().map_while(Result::ok) {
                written.lock().extend([&line, "\n"]);
            }
        });
        Self { child, log, reader }
    }

    /// Waits for a line of the log with `words`, and gives what follows them.
    #[track_caller]
    pub fn logged(&self, words: &str) -> String {
        wait_for(words, || {
            let has_ended = self.reader.is_finished();
            let found =
                self.log.lock().lines().find_map(|line| Some(line.split_once(words)?.1.to_owned()));
            assert!(found.is_some() || !has_ended, "it ended without saying {words:?}");
            found
        })
    }

    /// The address that was logged with `words`.
    pub fn address(&self, words: &str) -> SocketAddr {
        self.logged(words).split_once("address=").unwrap().1.trim().parse().unwrap()
    }

    /// Where it receives OTLP over HTTP.
    pub fn receiver(&self) -> SocketAddr {
        self.address("receiving OTLP")
    }

    /// Exports a protobuf request of traces, and gives the status.
    pub fn export(&self, traces: &[u8]) -> u16 {
        http(TcpStream::connect(self.receiver()).unwrap(), "POST /v1/traces", traces).unwrap().0
    }

    /// Exports a request that is written as OTLP/JSON, and asserts that it is accepted.
    #[track_caller]
    pub fn export_json(&self, signal: Signal, request: &Value) {
        let body = json::to_wire(signal, request.to_string().as_bytes()).unwrap();
        let stream = TcpStream::connect(self.receiver()).unwrap();
        assert_eq!(http(stream, &format!("POST /v1/{signal}"), &body).unwrap().0, 200);
    }

    /// Gets a page of the `prometheus` exporter.
    pub fn get(&self, path: &str) -> (u16, String) {
        let stream = TcpStream::connect(self.address("exporter=prometheus")).unwrap();
        http(stream, &format!("GET {path}"), &[]).unwrap()
    }

    /// The sum of the series of `name` that have `label`.
    pub fn metric(&self, name: &str, label: &str) -> usize {
        self.receiver();
        let page = self.get("/metrics").1;
        let series = page.lines().filter(|line| line.starts_with(name) && line.contains(label));
        series.map(|line| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap()).sum()
    }

    /// The most resident memory that it has had.
    #[cfg(target_os = "linux")]
    pub fn peak_resident_bytes(&self) -> usize {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let kibibytes = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap();
        kibibytes.parse::<usize>().unwrap() << 10
    }

    /// Sends the signal with this name, such as `HUP`.
    pub fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.child.id());
        assert!(Command::new("/bin/sh").args(["-c", &kill]).status().unwrap().success());
    }

    /// Waits for it to exit, and gives its status.
    pub fn exit(&mut self) -> Option<i32> {
        wait_for("the exit", || self.child.try_wait().unwrap()).code()
    }

    /// Stops it with SIGTERM, which must end in status 0.
    pub fn stop(&mut self) {
        self.signal("TERM");
        assert_eq!(self.exit(), Some(0));
    }
}

impl Drop for Evalcol {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
        if thread::panicking() {
            eprintln!("evalcol's log:\n{}", self.log.lock());
        }
    }
}
