//! The RMA path: that it is one-sided, what it asks of the cards, and which cards it takes.

use crate::harness::double::{self, Provider, Report};
use crate::harness::{Layout, Program, Run, Site};
use crate::on_providers;

const CARDS: &str = "FI_DOUBLE_CARDS";

fn program(name: &str) -> std::path::PathBuf {
    Program::c(format!("tests/programs/fabric/{name}.c")).flags(["-O2", "-pthread"]).build()
}

fn job(site: &Site, ranks: usize, case: &str) -> Run {
    site.job(ranks, program("rdma")).args(case.split(' '))
}

#[test]
fn real_verbs_need_no_help_from_the_target_and_use_both_cards() {
    let Some(site) = Layout::CondaVerbs.site() else { return };
    job(&site, 2, "stopped_target").succeeds();
    job(&site, 3, "third_party 60").succeeds();

    // 4 MiB are at least 512 packets on each card, since none carries more than 4 KiB.
    let packets_of = |job: Run| {
        let before = site.guest().sent_packets();
        job.succeeds();
        let after = site.guest().sent_packets();
        [after[0] - before[0], after[1] - before[1]]
    };
    let striped = packets_of(job(&site, 2, "stream 16"));
    assert!(striped.iter().all(|&packets| packets >= 512), "{striped:?}");
    let chosen = packets_of(job(&site, 2, "stream 16").env("NETDEV_ID", "1"));
    assert!(chosen[0] == 0 && chosen[1] >= 1024, "{chosen:?}");
}

fn transfers_are_one_sided_and_have_arrived_after_a_wait(site: &Site) {
    job(site, 2, "stopped_target").succeeds();
    job(site, 3, "third_party 60").succeeds();
}
on_providers!(transfers_are_one_sided_and_have_arrived_after_a_wait);

fn a_notified_write_is_two_work_requests_and_gets_no_reply(site: &Site) {
    let [few, many] = ["ping_pong 1", "ping_pong 201"].map(|case| Report::of(job(site, 2, case)));
    let extra = |counter| many.rank(0).sum(counter).saturating_sub(few.rank(0).sum(counter));
    assert_eq!((extra("writes"), extra("reads")), (200, 0), "{many}");
    // The acknowledgements of init and term vary by a few.
    assert!((190..=210).contains(&extra("sends")), "{few}{many}");
}
on_providers!(a_notified_write_is_two_work_requests_and_gets_no_reply);

fn many_large_writes_are_in_flight(site: &Site) {
    // Delivery is so slow that writes overlap even if the sender is preempted between them.
    let report = Report::of(job(site, 2, "stream 32").env("FI_DOUBLE_DELAY", "400000"));
    assert!(report.rank(0).max("most_writes_in_flight") >= 8, "{report}");
}
on_providers!(many_large_writes_are_in_flight);

fn requests_take_effect_in_order_on_several_rails(site: &Site) {
    let run = |name| site.job(2, program(name)).env(CARDS, "up,up");
    assert_eq!(run("order").args(["1", "4"]).succeeds().stderr, "");
    run("flow").arg("withdrawn").succeeds();
    run("flow").arg("exit").succeeds();
}
on_providers!(requests_take_effect_in_order_on_several_rails);

#[test]
fn large_writes_are_striped_and_small_ones_dealt_out_by_local_rank() {
    let Some(site) = Layout::Double(Provider::Efa).site() else { return };
    let report = Report::of(job(&site, 2, "stream 8").env(CARDS, "up,up"));
    for card in 0..2 {
        assert_eq!(report.rank(0).card(card).sum("write_bytes"), 1 << 20, "{report}");
    }
    let report = Report::of(job(&site, 2, "ping_pong 10").env(CARDS, "up,up"));
    for rank in 0..2 {
        assert_eq!(report.rank(rank).card(rank).sum("writes"), 10, "{report}");
    }
}

#[test]
fn cards_that_do_not_work_are_skipped_and_the_user_may_choose() {
    let Some(site) = Layout::Double(Provider::Efa).site() else { return };
    let stream = |cards| job(&site, 2, "stream 4").env(CARDS, cards);
    let output = stream("down,broken,up").succeeds();
    output.assert_stderr("0-rdm: its link is down").assert_stderr("1-rdm: it will not open");
    stream("down,broken").fails().assert_stderr("no card of efa works");
    for (variable, card) in [("NETDEV_ID", "2"), ("GASPI_RS_FABRIC_DEVICES", "2")] {
        let report = Report::of(stream("up,up,up").env(variable, card));
        assert_eq!(report.card(2).sum("write_bytes"), 1 << 20, "{report}");
        stream("up,up").env(variable, card).fails().assert_stderr("asks for card 2");
    }

    let info = Run::tool("gaspi_info").env("GASPI_RS_LIBFABRIC", double::library().unwrap());
    let output = info.env("FI_DOUBLE_PROVIDER", "efa").env(CARDS, "up,down,up").succeeds();
    let second = output.stdout.lines().find(|line| line.contains("local rank 1 uses"));
    assert!(second.is_some_and(|line| line.contains("2-rdm and ")), "{output}");
    output.assert_stdout("1-rdm: its link is down");
}

#[test]
fn threads_get_endpoints_of_their_own_while_the_provider_has_some() {
    for (provider, endpoints) in [(Provider::Verbs, 4), (Provider::Cxi, 4), (Provider::Opx, 2)] {
        let Some(site) = Layout::Double(provider).site() else { return };
        let report = Report::of(job(&site, 2, "threads"));
        assert_eq!(report.rank(0).sum("endpoints"), endpoints, "{report}");
    }
}

#[test]
fn deleting_bound_memory_fails_if_a_peer_may_still_reach_it() {
    let Some(site) = Layout::Double(Provider::Verbs).site() else { return };
    let job = job(&site, 2, "unanswered_delete").env("GASPI_RS_LINK_TIMEOUT", "1");
    job.succeeds().assert_stderr("keep that allocated until term");
}
