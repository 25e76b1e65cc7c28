//! `lockset run`: a job for each record, in parallel, with each key's in order.

use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Options {
    /// The program and its arguments
    #[arg(last = true, required = true)]
    command: Vec<String>,
}

pub async fn run(options: Options) -> anyhow::Result<ExitCode> {
    let mut command = tokio::process::Command::new(&options.command[0]);
    let mut group = crate::group::Group::spawn(command.args(&options.command[1..]))?;
    let status = group.leader.wait().await?;
    group.release();
    Ok(ExitCode::from(u8::from(!status.success())))
}
