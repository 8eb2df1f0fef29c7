/* The configuration, its getters, and the limits that it sets. */
#include "support/suite.h"

#define SET(field, value, code)                                                                    \
    do {                                                                                           \
        gaspi_config_t before = current_config(), changed = before;                                \
        changed.field = value;                                                                     \
        GIVES(code, gaspi_config_set(changed));                                                    \
        EQUAL(current_config().field, (code == GASPI_SUCCESS ? changed : before).field);           \
        OK(gaspi_config_set(current_config()));                                                    \
        OK(gaspi_config_set(before));                                                              \
    } while (0)
#define ACCEPTS(field, value) SET(field, value, GASPI_SUCCESS)
#define REFUSES(field, value) SET(field, value, GASPI_ERR_CONFIG)

#define STORES(code, getter, type, expected)                                                       \
    do {                                                                                           \
        type stored = (type)77;                                                                    \
        GIVES(code, getter(&stored));                                                              \
        EQUAL(stored, expected);                                                                   \
    } while (0)

static void check_defaults(void) {
    gaspi_config_t it = current_config();
    EQUAL(it.logger, 1);
    EQUAL(it.sn_port, 12121);
    EQUAL(it.net_info, 0);
    EQUAL(it.user_net, 0);
    EQUAL(it.sn_persistent, 1);
    EQUAL(it.sn_timeout, 30000);
    EQUAL(it.network, GASPI_ETHERNET);
    EQUAL(it.dev_config.network_type, GASPI_ETHERNET);
    EQUAL(it.dev_config.params.ib.netdev_id, -1);
    EQUAL(it.dev_config.params.ib.mtu, 0);
    EQUAL(it.dev_config.params.ib.port_check, 1);
    EQUAL(it.dev_config.params.tcp.port, 19000);
#if ABI_1_6
    EQUAL(it.dev_config.params.ofi.use_shm, 1);
    EQUAL(it.dev_config.params.ofi.provider_info, 0);
    EQUAL(it.dev_config.params.ofi.progress_auto, 1);
#endif
    EQUAL(it.queue_size_max, 1024);
    EQUAL(it.queue_num, 8);
    EQUAL(it.group_max, 32);
    EQUAL(it.segment_max, 255);
    EQUAL(it.transfer_size_max, GIB);
    EQUAL(it.notification_num, 65536);
    EQUAL(it.passive_queue_size_max, 1024);
    EQUAL(it.passive_transfer_size_max, 65535);
    EQUAL(it.allreduce_buf_size, 2040);
    EQUAL(it.allreduce_elem_max, 255);
    EQUAL(it.rw_list_elem_max, 255);
    EQUAL(it.build_infrastructure, GASPI_TOPOLOGY_STATIC);
    CHECK(it.user_defined == NULL);
}

/* Before init the getters say so, but store the value all the same. */
static void check_getters(gaspi_config_t it, gaspi_return_t code) {
    STORES(code, gaspi_group_max, gaspi_number_t, it.group_max);
    STORES(code, gaspi_segment_max, gaspi_number_t, it.segment_max);
    STORES(code, gaspi_queue_size_max, gaspi_number_t, it.queue_size_max);
    STORES(code, gaspi_queue_num, gaspi_number_t, it.queue_num);
    STORES(code, gaspi_queue_max, gaspi_number_t, 16);
    STORES(code, gaspi_transfer_size_min, gaspi_size_t, 0);
    STORES(code, gaspi_transfer_size_max, gaspi_size_t, it.transfer_size_max);
    STORES(code, gaspi_notification_num, gaspi_number_t, it.notification_num);
    STORES(code, gaspi_allreduce_elem_max, gaspi_number_t, it.allreduce_elem_max);
    STORES(code, gaspi_allreduce_buf_size, gaspi_size_t, 8ul * it.allreduce_elem_max);
    STORES(code, gaspi_rw_list_elem_max, gaspi_number_t, it.rw_list_elem_max);
    STORES(code, gaspi_network_type, gaspi_network_t, it.network);
    STORES(code, gaspi_build_infrastructure, gaspi_number_t, it.build_infrastructure);
    STORES(code, gaspi_atomic_max, gaspi_atomic_value_t, ULONG_MAX);
    STORES(GASPI_SUCCESS, gaspi_passive_transfer_size_min, gaspi_size_t, 1);
    STORES(GASPI_SUCCESS, gaspi_passive_transfer_size_max, gaspi_size_t,
           it.passive_transfer_size_max);
}

static gaspi_config_t small_limits(void) {
    gaspi_config_t it = current_config();
    it.queue_size_max = 5;
    it.queue_num = 2;
    it.group_max = 3;
    it.segment_max = 4;
    it.transfer_size_max = 100;
    it.notification_num = ABI_1_6 ? 10 : 65536;
    it.passive_transfer_size_max = 50;
    it.allreduce_elem_max = 300;
    it.rw_list_elem_max = 3;
    it.build_infrastructure = GASPI_TOPOLOGY_DYNAMIC;
    return it;
}

CASE(defaults_in_every_phase, 1, OWN_JOB) {
    check_defaults();
    check_getters(current_config(), GASPI_ERR_NOINIT);
    start();
    check_defaults();
    check_getters(current_config(), GASPI_SUCCESS);
    OK(gaspi_proc_term(BLOCK));
    check_defaults();
    check_getters(current_config(), GASPI_ERR_NOINIT);
}

CASE(get_stays_inside_the_structure, 1, 0) {
    struct {
        gaspi_config_t config;
        unsigned char guard[32];
    } it;
    memset(&it, 0xa5, sizeof it);
    OK(gaspi_config_get(&it.config));
    ALL_ARE(0xa5, it.guard, sizeof it.guard);
}

CASE(set_after_init_is_refused, 1, 0) {
    gaspi_config_t config = current_config();
    config.queue_num = 2;
    GIVES(GASPI_ERR_INITED, gaspi_config_set(config));
    config.queue_num = 0;
    GIVES(GASPI_ERR_INITED, gaspi_config_set(config));
    check_defaults();
}

CASE(ranges, 1, DOWN) {
    REFUSES(sn_port, 1023);
    ACCEPTS(sn_port, 1024);
    ACCEPTS(sn_port, 65536);
    REFUSES(sn_port, 65537);
    REFUSES(queue_size_max, 0);
    ACCEPTS(queue_size_max, 1);
    ACCEPTS(queue_size_max, 4096);
    REFUSES(queue_size_max, 4097);
    REFUSES(queue_num, 0);
    ACCEPTS(queue_num, 1);
    ACCEPTS(queue_num, 16);
    REFUSES(queue_num, 17);
    REFUSES(segment_max, 0);
    ACCEPTS(segment_max, 1);
    REFUSES(segment_max, 256);
    ACCEPTS(transfer_size_max, 1);
    REFUSES(transfer_size_max, GIB + 1);
    REFUSES(transfer_size_max, 4 * GIB + 1);
    ACCEPTS(passive_transfer_size_max, 1);
    REFUSES(passive_transfer_size_max, 65536);
    REFUSES(rw_list_elem_max, 0);
    ACCEPTS(rw_list_elem_max, 1);
    REFUSES(rw_list_elem_max, 256);
}

CASE(unchecked_fields_take_any_value, 1, DOWN) {
    ACCEPTS(logger, 0);
    ACCEPTS(net_info, 9);
    ACCEPTS(sn_persistent, 0);
    ACCEPTS(sn_timeout, ULONG_MAX);
    ACCEPTS(dev_config.params.tcp.port, 20000);
    ACCEPTS(group_max, UINT_MAX);
    ACCEPTS(allreduce_elem_max, UINT_MAX);
    ACCEPTS(allreduce_buf_size, 4096);
    ACCEPTS(build_infrastructure, GASPI_TOPOLOGY_NONE);
    ACCEPTS(build_infrastructure, 77);
#if ABI_1_6
    ACCEPTS(notification_num, 0);
    ACCEPTS(notification_num, UINT_MAX);
#endif
    gaspi_config_t config = current_config();
    config.passive_queue_size_max = UINT_MAX;
    config.user_defined = &config;
    config.user_net = 1;
    OK(gaspi_config_set(config));
    EQUAL(current_config().user_net, 0);
}

CASE(device_ranges_follow_the_network, 1, DOWN) {
    gaspi_config_t config = current_config();
    for (int network = GASPI_IB; network <= GASPI_ARIES + ABI_1_6; network++) {
        config.network = network;
        OK(gaspi_config_set(config));
        EQUAL(current_config().network, network);
        EQUAL(current_config().user_net, network == GASPI_ROCE);
        gaspi_return_t ib = network <= GASPI_ROCE ? GASPI_ERR_CONFIG : GASPI_SUCCESS;
        ACCEPTS(dev_config.params.ib.netdev_id, 4);
        SET(dev_config.params.ib.netdev_id, 5, ib);
        for (int mtu = 1024; mtu <= 4096; mtu *= 2) ACCEPTS(dev_config.params.ib.mtu, mtu);
        SET(dev_config.params.ib.mtu, 1500, ib);
#if ABI_1_6
        gaspi_return_t ofi = network == GASPI_OFI ? GASPI_ERR_CONFIG : GASPI_SUCCESS;
        SET(dev_config.params.ofi.use_shm, -1, ofi);
        SET(dev_config.params.ofi.provider_info, -1, ofi);
        ACCEPTS(dev_config.params.ofi.progress_auto, -1);
#endif
    }
}

CASE(a_refused_set_changes_nothing, 1, DOWN) {
    gaspi_config_t config = small_limits();
    config.logger = 0;
    config.sn_port = 2000;
    config.network = GASPI_ROCE;
    config.rw_list_elem_max = 256;
    GIVES(GASPI_ERR_CONFIG, gaspi_config_set(config));
    check_defaults();
}

CASE(the_last_accepted_set_counts, 1, DOWN) {
    gaspi_config_t config = small_limits(), other = current_config();
    config.network = GASPI_IB;
    other.queue_num = 16;
    OK(gaspi_config_set(other));
    OK(gaspi_config_set(config));
    other.queue_num = 17;
    GIVES(GASPI_ERR_CONFIG, gaspi_config_set(other));
    check_getters(config, GASPI_ERR_NOINIT);
    start();
    check_getters(config, GASPI_SUCCESS);
    create(0, 16);
    exchange(0, 8);
}

CASE(small_limits_bind, 1, DOWN) {
    start_with(small_limits());
    gaspi_group_t group;
    gaspi_segment_id_t id;
    gaspi_rank_t sender;
    OK(gaspi_group_create(&group));
    OK(gaspi_group_create(&group));
    GIVES(GASPI_ERR_MANY_GRP, gaspi_group_create(&group));
    GIVES(GASPI_ERR_INV_SEG, gaspi_segment_alloc(4, 8, 0));
    for (int i = 0; i < 4; i++) create(i, 1000);
    GIVES(GASPI_ERR_MANY_SEG, gaspi_segment_avail_local(&id));
    GIVES(GASPI_ERR_INV_SEG, gaspi_write(4, 0, next, 0, 0, 8, 0, BLOCK));
    GIVES(GASPI_ERR_INV_SEG, gaspi_write(0, 0, next, 4, 0, 8, 0, BLOCK));
    GIVES(GASPI_ERR_INV_QUEUE, gaspi_wait(2, BLOCK));
    GIVES(GASPI_ERR_INV_QUEUE, gaspi_write(0, 0, next, 1, 0, 101, 2, BLOCK));
    for (int i = 0; i < 5; i++) {
        GIVES(GASPI_ERR_INV_COMMSIZE, gaspi_write(0, 0, next, 1, 0, 101, 1, BLOCK));
        GIVES(GASPI_ERR_INV_COMMSIZE, gaspi_read(2, 0, next, 0, 0, 101, 1, BLOCK));
        GIVES(GASPI_ERR_INV_COMMSIZE, gaspi_write_notify(0, 0, next, 1, 0, 101, 0, 0, 1, BLOCK));
        GIVES(GASPI_ERR_INV_COMMSIZE, gaspi_read_notify(2, 0, next, 0, 0, 101, 0, 1, BLOCK));
        OK(gaspi_write(0, 0, next, 1, 0, 100, 1, BLOCK));
    }
    GIVES(GASPI_QUEUE_FULL, gaspi_write(0, 0, next, 1, 0, 100, 1, BLOCK));

    gaspi_segment_id_t from[] = {0, 0, 0}, to[] = {1, 1, 1};
    gaspi_offset_t offsets[] = {0, 200, 400};
    gaspi_size_t sizes[] = {100, 100, 101};
    GIVES(GASPI_ERR_INV_NUM,
          gaspi_write_list(4, from, offsets, next, to, offsets, sizes, 0, BLOCK));
    GIVES(GASPI_ERR_INV_COMMSIZE,
          gaspi_write_list(3, from, offsets, next, to, offsets, sizes, 0, BLOCK));
    sizes[2] = 100;
    OK(gaspi_write_list(3, from, offsets, next, to, offsets, sizes, 0, BLOCK));

    GIVES(GASPI_ERR_INV_COMMSIZE, gaspi_passive_send(0, 0, next, 51, BLOCK));
    GIVES(GASPI_ERR_INV_COMMSIZE, gaspi_passive_receive(0, 0, &sender, 51, BLOCK));
    long values[301] = {0};
    GIVES(GASPI_ERR_INV_NUM,
          gaspi_allreduce(values, values, 301, GASPI_OP_SUM, GASPI_TYPE_LONG, ALL, BLOCK));
    OK(gaspi_allreduce(values, values, 300, GASPI_OP_SUM, GASPI_TYPE_LONG, ALL, BLOCK));
}

CASE(extreme_unchecked_limits_start, 1, DOWN) {
    gaspi_config_t config = current_config();
    config.group_max = UINT_MAX;
    config.allreduce_elem_max = UINT_MAX;
    config.allreduce_buf_size = ULONG_MAX;
    config.sn_timeout = 0;
    config.sn_persistent = 0;
    config.sn_port = 65536;
    start_with(config);
    STORES(GASPI_SUCCESS, gaspi_allreduce_buf_size, gaspi_size_t, ULONG_MAX);
    EQUAL(sum(1, commit_group(0, ranks, 1)), ranks);
}

CASE(net_info_describes_the_network_on_stdout, 1, DOWN) {
    gaspi_config_t config = current_config();
    FILE *file = tmpfile();
    int real = dup(STDOUT_FILENO);
    config.net_info = 1;
    CHECK(file && dup2(fileno(file), STDOUT_FILENO) >= 0);
    gaspi_config_set(config);
    gaspi_return_t code = gaspi_proc_init(BLOCK);
    off_t printed = lseek(STDOUT_FILENO, 0, SEEK_END);
    CHECK(dup2(real, STDOUT_FILENO) >= 0 && close(real) == 0 && fclose(file) == 0);
    OK(code);
    /* In 1.5.1 the text goes through the logger. */
    EQUAL(sum(printed, ALL) > 0, ABI_1_6);
}
