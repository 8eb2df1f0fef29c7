//! Jobs under a real Slurm, whose daemons run on two hosts of the test's own.

use std::path::PathBuf;

use super::mpi_builds::Build;
use super::{assert_places, hosts, place, pure_program};
use crate::harness::hosts::Hosts;
use crate::harness::{Prefix, Run, Running, Scratch, eventually, tools};

const BLOCKS: &[usize] = &[0, 0, 1, 1];

struct Slurm {
    // The fields drop in this order.
    daemons: Vec<Running>,
    hosts: Hosts,
    files: Scratch,
}

impl Slurm {
    fn start() -> Option<Self> {
        tools::root()?;
        tools::program("srun")?;
        let (controller, node) = (tools::program("slurmctld")?, tools::program("slurmd")?);
        let mut slurm = Self { daemons: Vec::new(), hosts: hosts(2)?, files: Scratch::new() };
        slurm.configure();
        let daemon = |host, program: &PathBuf| slurm.on(host, program).arg("-D").spawn();
        slurm.daemons = vec![daemon(0, &controller), daemon(0, &node), daemon(1, &node)];
        eventually("Slurm's nodes", || {
            let logs: String = slurm.daemons.iter().map(Running::stderr).collect();
            assert!(!logs.contains("fatal:"), "{logs}");
            let idle = slurm.command("sinfo --noheader --states=idle --format=%N").output();
            (idle.stdout.trim() == "node[0-1]").then_some(())
        });
        Some(slurm)
    }

    /// Nothing outside the test's network can reach the daemons, so they need no authentication.
    fn configure(&self) {
        let folder = self.files.path().display();
        let text = format!(
            "ClusterName=test
            SlurmctldHost=node0
            SlurmUser=root
            AuthType=auth/none
            CredType=cred/none
            ProctrackType=proctrack/linuxproc
            TaskPlugin=task/none
            MpiDefault=none
            MailProg=/bin/true
            SelectType=select/cons_tres
            SelectTypeParameters=CR_CPU
            SlurmdParameters=config_overrides
            SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
            StateSaveLocation={folder}/state
            SlurmdSpoolDir={folder}/%n
            SlurmctldPidFile={folder}/controller.pid
            SlurmdPidFile={folder}/%n.pid
            TmpFS={folder}/%n
            GresTypes=gpu
            NodeName=node[0-1] CPUs=4 Gres=gpu:3
            PartitionName=all Nodes=ALL Default=YES\n"
        );
        self.files.write("slurm.conf", text);
        // Slurm takes any device for a GPU.
        for (gpu, device) in ["/dev/null", "/dev/zero", "/dev/full"].into_iter().enumerate() {
            std::os::unix::fs::symlink(device, self.files.join(format!("gpu{gpu}"))).unwrap();
        }
        self.files.write("gres.conf", format!("Name=gpu File={folder}/gpu[0-2]\n"));
    }

    fn on(&self, host: usize, program: impl AsRef<std::ffi::OsStr>) -> Run {
        let run = self.hosts.run(host, program).dir(self.files.path());
        run.env("SLURM_CONF", self.files.join("slurm.conf"))
    }

    /// A command of words without spaces, on the first host.
    fn command(&self, line: &str) -> Run {
        self.on(0, "env").args(line.split(' '))
    }
}

#[test]
fn srun_starts_a_job_with_any_pmi_or_none() {
    let Some(slurm) = Slurm::start() else { return };
    for pmi in ["none", "pmi2", "pmix"] {
        let srun =
            |options| slurm.command(&format!("srun --mpi={pmi} {options}")).arg(pure_program());
        assert_places(srun("-N2 --ntasks-per-node=2").arg("again").output(), BLOCKS);
        assert_places(
            srun("-N2 --ntasks-per-node=2 -m cyclic").arg("no-term").output(),
            &[0, 1, 0, 1],
        );
        assert_places(srun("-N1 -n3").arg("term-at-exit").output(), &[0; 3]);
    }
    // Rank 0 need not be on the first node.
    let srun = slurm.command("srun -n3 -m arbitrary -w node1,node0,node1").arg(pure_program());
    assert_places(srun.output(), &[1, 0, 1]);
    // Two steps share both nodes.
    let step = || slurm.command("srun -N2 -n2").arg(pure_program()).arg("again").spawn();
    for mut step in [step(), step()] {
        assert_places(step.wait(), &[0, 1]);
    }
}

#[test]
fn ranks_outlive_a_killed_one() {
    let Some(slurm) = Slurm::start() else { return };
    for pmi in ["none", "pmi2", "pmix"] {
        let srun = slurm.command(&format!("srun --mpi={pmi} -N2 --ntasks-per-node=2"));
        let output = srun.arg(pure_program()).arg("lose-one").fails();
        assert_eq!(output.sorted_lines(), [0, 1, 2].map(|rank| place(BLOCKS, rank)), "{output}");
    }
}

#[test]
fn gaspi_run_uses_the_allocation() {
    let Some(slurm) = Slurm::start() else { return };
    let gaspi_run = |options| {
        slurm.command(&format!("salloc --quiet {options}")).arg(Prefix::current().bin("gaspi_run"))
    };
    assert_places(gaspi_run("-N2 --ntasks-per-node=2").arg(pure_program()).output(), BLOCKS);
    assert_places(gaspi_run("-N2").arg(pure_program()).arg("again").output(), &[0, 1]);
    assert_places(gaspi_run("-N2 -n2").args(["-n", "3"]).arg(pure_program()).output(), &[0, 0, 1]);
    let file = slurm.files.write("machines", "node1\nnode0\nnode1\n");
    assert_places(gaspi_run("-N2").arg("-m").args([file, pure_program()]).output(), &[1, 0, 1]);

    let script = r#"echo "$GASPI_RANK $SLURMD_NODENAME $1"; [ "$GASPI_RANK" = 0 ]"#;
    let output = gaspi_run("-N2").args(["sh", "-c", script, "sh", "a  $b"]).fails();
    assert_eq!(output.sorted_lines(), ["0 node0 a  $b", "1 node1 a  $b"], "{output}");
}

#[test]
fn gaspi_run_makes_one_step_with_each_nodes_whole_share() {
    let Some(slurm) = Slurm::start() else { return };
    let script = r#"echo "$SLURMD_NODENAME step $SLURM_STEP_ID GPUs $SLURM_STEP_GPUS" \
        "CPUs $SLURM_CPUS_ON_NODE for $SLURM_CPUS_PER_TASK""#;
    let check = |allocation: &str, options: &[&str], expected: &[(usize, &str, usize)]| {
        let salloc = slurm.command(&format!("salloc --quiet -N2 -c2 {allocation}"));
        let job = salloc.arg(Prefix::current().bin("gaspi_run")).args(options);
        let output = job.args(["sh", "-c", script]).succeeds();
        let line =
            |(node, gpus, cpus): &_| format!("node{node} step 0 GPUs {gpus} CPUs {cpus} for 2");
        assert_eq!(
            output.sorted_lines(),
            expected.iter().map(line).collect::<Vec<_>>(),
            "{output}"
        );
        output.stderr.contains("may not get all of the job's GPUs")
    };
    let both = [(0, "0,1", 4), (0, "0,1", 4), (1, "0,1", 4), (1, "0,1", 4)];
    assert!(!check("-n4 --gpus-per-task=1", &[], &both));
    assert!(!check("-n2 --gpus-per-node=2", &[], &[(0, "0,1", 2), (1, "0,1", 2)]));
    assert!(!check("-n2 --gpus=6", &["-n", "1"], &[(0, "0,1,2", 2)]));
    // One step cannot ask for a different number on each node, and the launcher says so.
    assert!(check("-n3 --gpus-per-task=1", &[], &[(0, "0", 4), (0, "0", 4), (1, "0", 2)]));
}

#[test]
fn gaspi_run_outlives_an_agent_of_its_step_and_reports_a_refused_step() {
    let Some(slurm) = Slurm::start() else { return };
    let gaspi_run = Prefix::current().bin("gaspi_run");
    let script = "[ $GASPI_RANK = 0 ] || kill -KILL $PPID; cat";
    let salloc = slurm.command("salloc --quiet -N2").arg(&gaspi_run);
    let mut job = salloc.args(["sh", "-c", script]).spawn();
    job.wait_until("the loss", |job| job.stderr().find("lost node1 with rank 1"));
    job.send("still here\n");
    assert_eq!(job.wait().assert_stdout("still here").status.code(), Some(1));

    let expired = slurm.command("SLURM_JOB_ID=999 SLURM_JOB_NODELIST=node[0-1]").arg(gaspi_run);
    expired.arg("true").fails().assert_stderr("999").assert_stderr("srun exited with status");
}

#[test]
fn a_batch_script_is_one_rank_until_it_starts_more() {
    let Some(slurm) = Slurm::start() else { return };
    let script = slurm.files.script("job", "#!/bin/sh -e\n\"$1\"\n\"$2\" \"$1\"\necho finished\n");
    let sbatch = slurm.command("sbatch -N2 --ntasks-per-node=2 --output=log");
    sbatch.args([script, pure_program(), Prefix::current().bin("gaspi_run")]).succeeds();
    eventually("the job", || slurm.command("squeue -h").succeeds().stdout.is_empty().then_some(()));
    let log = std::fs::read_to_string(slurm.files.join("log")).unwrap();
    assert!(log.starts_with("rank 0 of 1, ") && log.ends_with("finished\n"), "{log}");
    assert_eq!(log.matches(" of 4, local ").count(), 4, "{log}");
}

#[test]
fn mpi_works_inside_slurm() {
    let Some(slurm) = Slurm::start() else { return };
    for (mpi, pmi) in [(Build::OpenMpi, "pmix"), (Build::Mpich, "pmi2")] {
        let (Some(mixed), Some(mpiexec)) = (mpi.mixed(), mpi.tool("mpiexec")) else { return };
        let srun = slurm.command(&format!("srun --mpi={pmi} -N2 --ntasks-per-node=2"));
        assert_places(mpi.environment(srun).arg(mixed.build()).arg("both").output(), BLOCKS);

        // The launcher's daemons are tasks of Slurm, so the ranks see the variables of both.
        let other = if mpi.is_open_mpi() { "pmi2" } else { "pmix" };
        let salloc = slurm.command("salloc --quiet -N2 --ntasks-per-node=2");
        let job = salloc.env("SLURM_MPI_TYPE", other).arg(mpiexec);
        let options = ["--allow-run-as-root", "--bind-to", "none"];
        let job = job.args(options.iter().filter(|_| mpi.is_open_mpi()));
        assert_places(job.arg(pure_program()).output(), BLOCKS);
    }
}
