//! Reads a whole process's CPU time and memory from Linux's `/proc`.

use std::fs;

use crate::common::Result;

/// `USER_HZ`, the unit of times in `/proc`.
const TICKS_PER_SECOND: f64 = 100.0;
pub const MIB: f64 = 1024.0 * 1024.0;

/// Seconds of CPU, over all threads.
#[derive(Clone, Copy)]
pub struct Cpu {
    pub user: f64,
    pub system: f64,
}

/// The CPU time that process `pid` has used so far.
pub fn cpu(pid: u32) -> Result<Cpu> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    // The second field is the program's name, which may hold spaces; utime and stime are 14 and 15.
    let (_, from_third) = stat.rsplit_once(')').ok_or("/proc/PID/stat has no name")?;
    let seconds = |field: usize| -> Result<f64> {
        let ticks =
            from_third.split_whitespace().nth(field - 3).ok_or("/proc/PID/stat is short")?;
        Ok(ticks.parse::<f64>()? / TICKS_PER_SECOND)
    };
    Ok(Cpu { user: seconds(14)?, system: seconds(15)? })
}

/// The most memory that process `pid` has had resident so far.
pub fn peak_mib(pid: u32) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let kib = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"))
        .ok_or("the process has exited")?;
    Ok(kib.trim().parse::<f64>()? * 1024.0 / MIB)
}
