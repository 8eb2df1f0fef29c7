//! How `gaspi_info --job` gets the table of a running `gaspi_run`.

use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use super::wait_rows::WaitRows;
use super::{failed, processes};
use crate::error::error;
use crate::os::unix_socket::{self, Peer};
use crate::{Result, os};

/// Stands between the merged table and the unmerged one.
const SEPARATOR: char = '\0';
const TIMEOUT: Duration = Duration::from_secs(10);
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

fn socket_name(launcher: i32) -> String {
    format!("gaspi-rs/job/{}/{launcher}", processes::pid_namespace())
}

/// Calls `asked` for each connection from this user or root. Nothing is read from it.
pub fn serve(asked: impl Fn(UnixStream) + Send + 'static) -> Result<()> {
    let listener = unix_socket::listen(&socket_name(processes::own_pid()))
        .map_err(failed("opening the socket for gaspi_info"))?;
    let accept = move || {
        for stream in listener.incoming() {
            match stream {
                Ok(stream) if Peer::of(&stream).is_ok_and(Peer::is_this_user_or_root) => {
                    asked(stream);
                }
                Ok(_) => {}
                Err(_) => std::thread::sleep(PAUSE_AFTER_ERROR),
            }
        }
    };
    os::thread::spawn("gaspi-query", accept).map(drop)
}

/// Sends the table in both forms, and does not wait for the reader.
pub fn answer(stream: UnixStream, rows: &WaitRows) {
    let table = format!("{}{SEPARATOR}{}", rows.merged(), rows.unmerged());
    let _ = os::thread::spawn("gaspi-answer", move || {
        stream.set_write_timeout(Some(TIMEOUT))?;
        unix_socket::send(&stream, table.as_bytes(), &[])
    });
}

pub fn ask(launcher: i32, merged: bool) -> Result<String> {
    let stream = unix_socket::connect(&socket_name(launcher)).ok();
    let mut stream = stream
        .filter(|stream| Peer::of(stream).is_ok_and(|peer| peer.pid == launcher))
        .ok_or_else(|| {
            error!(General, "process {launcher} is not a running gaspi_run, nor a rank of yours")
        })?;
    let mut table = String::new();
    match stream.set_read_timeout(Some(TIMEOUT)).and_then(|()| stream.read_to_string(&mut table)) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
            return Err(error!(General, "gaspi_run {launcher} does not answer; is it stopped?"));
        }
        outcome => outcome.map_err(failed(format_args!("asking gaspi_run {launcher}")))?,
    };
    let tables = table.split_once(SEPARATOR);
    let tables = tables
        .ok_or_else(|| error!(General, "job {launcher} is another user's, or has just ended"))?;
    Ok(if merged { tables.0 } else { tables.1 }.to_owned())
}
