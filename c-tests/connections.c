/* Connections, and the three topologies. */
#include "support/suite.h"

CASE(connect_and_disconnect_are_one_sided_and_idempotent, 1, 0) {
    for (int peer = 0; me == 0 && peer < ranks; peer++) {
        for (int i = 0; i < 2; i++) OK(gaspi_connect(peer, BLOCK));
        for (int i = 0; i < 2; i++) OK(gaspi_disconnect(peer, BLOCK));
    }
    meet();
    OK(gaspi_disconnect(0, BLOCK));
    POLL(gaspi_connect(0, TEST));
}

CASE(bad_ranks_are_refused, 1, 0) {
    GIVES(GASPI_ERR_INV_RANK, gaspi_connect(ranks, BLOCK));
    GIVES(GASPI_ERR_INV_RANK, gaspi_disconnect(ranks, BLOCK));
}

CASE(disconnect_keeps_requests_and_registrations, 1, 0) {
    char *data = create(0, 2 * MIB);
    fill(data, MIB, me);
    OK(gaspi_write_notify(0, 0, next, 0, MIB, MIB, 1, 1, 0, BLOCK));
    OK(gaspi_disconnect(next, BLOCK));
    take(0, 1);
    HOLDS(data + MIB, MIB, previous);
    settle();
    OK(gaspi_disconnect(previous, BLOCK));
    EQUAL(size_on(0, next), 2 * MIB);
    exchange(0, 100);
}

static void works_without_connect(gaspi_topology_t topology) {
    gaspi_config_t config = current_config();
    gaspi_atomic_value_t old;
    gaspi_size_t size;
    config.build_infrastructure = topology;
    start_with(config);
    EQUAL(number(gaspi_build_infrastructure), topology);
    EQUAL(number(gaspi_group_num), 1);
    OK(gaspi_segment_alloc(1, 8, GASPI_MEM_INITIALIZED));
    OK(gaspi_segment_register(1, previous, BLOCK));
    UNTIL(gaspi_segment_size(1, next, &size) == GASPI_SUCCESS);
    OK(gaspi_atomic_fetch_add(1, 0, next, 1, &old, BLOCK));
    OK(gaspi_segment_create(0, 64, commit_group(0, ranks, 1), BLOCK, 0));
    exchange(0, 32);
    EQUAL(sum(*(long *)pointer_of(1), ALL), ranks);
}

CASE(topology_none, 1, DOWN) {
    works_without_connect(GASPI_TOPOLOGY_NONE);
}

CASE(topology_dynamic, 1, DOWN) {
    works_without_connect(GASPI_TOPOLOGY_DYNAMIC);
}
