/* Holds the headers' types, values and layouts to those of GPI-2, and the library to the headers. */

#include <GASPI.h>
#include <GPI2_VERSION.h>
#include <stddef.h>
#include <string.h>

#include "check.h"

#define BY_ABI(in_1_6, in_1_5) (MINOR == 6 ? (in_1_6) : (in_1_5))
#define HOLDS(...) _Static_assert(__VA_ARGS__, #__VA_ARGS__)
#define TYPE(name, type) HOLDS(__builtin_types_compatible_p(name, type))
#define FIELD(name, type, in_1_6, in_1_5)                                                          \
    TYPE(__typeof__(((gaspi_config_t *)0)->name), type);                                           \
    HOLDS(offsetof(gaspi_config_t, name) == BY_ABI(in_1_6, in_1_5))

TYPE(gaspi_rank_t, unsigned short);
TYPE(gaspi_ushort, unsigned short);
TYPE(gaspi_group_t, unsigned char);
TYPE(gaspi_segment_id_t, unsigned char);
TYPE(gaspi_queue_id_t, unsigned char);
TYPE(gaspi_uchar, unsigned char);
TYPE(gaspi_number_t, unsigned);
TYPE(gaspi_notification_t, unsigned);
TYPE(gaspi_statistic_counter_t, unsigned);
TYPE(gaspi_uint, unsigned);
TYPE(gaspi_memory_description_t, int);
TYPE(gaspi_int, int);
TYPE(gaspi_timeout_t, unsigned long);
TYPE(gaspi_size_t, unsigned long);
TYPE(gaspi_offset_t, unsigned long);
TYPE(gaspi_atomic_value_t, unsigned long);
TYPE(gaspi_cycles_t, unsigned long);
TYPE(gaspi_ulong, unsigned long);
TYPE(gaspi_time_t, float);
TYPE(gaspi_float, float);
TYPE(gaspi_pointer_t, void *);
TYPE(gaspi_reduce_state_t, void *);
TYPE(gaspi_const_pointer_t, const void *);
TYPE(gaspi_string_t, char *);
TYPE(gaspi_state_vector_t, gaspi_state_t *);
TYPE(gaspi_char, char);
TYPE(gaspi_short, short);
TYPE(gaspi_long, long);
TYPE(gaspi_double, double);
TYPE(gaspi_config_t, struct gaspi_config);
TYPE(__typeof__(&GASPI_GROUP_ALL), const gaspi_group_t *);
TYPE(__typeof__(&GASPI_BLOCK), const gaspi_timeout_t *);
TYPE(__typeof__(&GASPI_TEST), const gaspi_timeout_t *);
#if defined GASPI_GROUP_ALL || defined GASPI_BLOCK || defined GASPI_TEST
#error "the constants are objects, not macros"
#endif

HOLDS(sizeof(gaspi_operation_t) == 4);
HOLDS(GASPI_OP_MIN == 0);
HOLDS(GASPI_OP_MAX == 1);
HOLDS(GASPI_OP_SUM == 2);
HOLDS(sizeof(gaspi_datatype_t) == 4);
HOLDS(GASPI_TYPE_INT == 0);
HOLDS(GASPI_TYPE_UINT == 1);
HOLDS(GASPI_TYPE_FLOAT == 2);
HOLDS(GASPI_TYPE_DOUBLE == 3);
HOLDS(GASPI_TYPE_LONG == 4);
HOLDS(GASPI_TYPE_ULONG == 5);
HOLDS(sizeof(gaspi_network_t) == 4);
HOLDS(GASPI_IB == 0);
HOLDS(GASPI_ROCE == 1);
HOLDS(GASPI_ETHERNET == 2);
HOLDS(GASPI_GEMINI == 3);
HOLDS(GASPI_ARIES == 4);
HOLDS(sizeof(gaspi_alloc_t) == 4);
HOLDS(GASPI_MEM_UNINITIALIZED == 0);
HOLDS(GASPI_MEM_INITIALIZED == 1);
HOLDS(GASPI_ALLOC_DEFAULT == 0);
HOLDS(sizeof(gaspi_state_t) == 4);
HOLDS(GASPI_STATE_HEALTHY == 0);
HOLDS(GASPI_STATE_CORRUPT == 1);
HOLDS(sizeof(gaspi_topology_t) == 4);
HOLDS(GASPI_TOPOLOGY_NONE == 0);
HOLDS(GASPI_TOPOLOGY_STATIC == 1);
HOLDS(GASPI_TOPOLOGY_DYNAMIC == 2);
HOLDS(sizeof(gaspi_statistic_argument_t) == 4);
HOLDS(GASPI_STATISTIC_ARGUMENT_NONE == 0);
HOLDS(GASPI_STATISTIC_ARGUMENT_RANK == 1);
HOLDS(sizeof(gaspi_return_t) == 4 && (gaspi_return_t)-1 < 0);
HOLDS(GASPI_ERROR == -1);
HOLDS(GASPI_SUCCESS == 0);
HOLDS(GASPI_TIMEOUT == 1);
HOLDS(GASPI_ERR_EMFILE == 2);
HOLDS(GASPI_ERR_ENV == 3);
HOLDS(GASPI_ERR_SN_PORT == 4);
HOLDS(GASPI_ERR_CONFIG == 5);
HOLDS(GASPI_ERR_NOINIT == 6);
HOLDS(GASPI_ERR_INITED == 7);
HOLDS(GASPI_ERR_NULLPTR == 8);
HOLDS(GASPI_ERR_INV_SEGSIZE == 9);
HOLDS(GASPI_ERR_INV_SEG == 10);
HOLDS(GASPI_ERR_INV_GROUP == 11);
HOLDS(GASPI_ERR_INV_RANK == 12);
HOLDS(GASPI_ERR_INV_QUEUE == 13);
HOLDS(GASPI_ERR_INV_LOC_OFF == 14);
HOLDS(GASPI_ERR_INV_REM_OFF == 15);
HOLDS(GASPI_ERR_INV_COMMSIZE == 16);
HOLDS(GASPI_ERR_INV_NOTIF_VAL == 17);
HOLDS(GASPI_ERR_INV_NOTIF_ID == 18);
HOLDS(GASPI_ERR_INV_NUM == 19);
HOLDS(GASPI_ERR_INV_SIZE == 20);
HOLDS(GASPI_ERR_MANY_SEG == 21);
HOLDS(GASPI_ERR_MANY_GRP == 22);
HOLDS(GASPI_QUEUE_FULL == 23);
HOLDS(GASPI_ERR_UNALIGN_OFF == 24);
HOLDS(GASPI_ERR_ACTIVE_COLL == 25);
HOLDS(GASPI_ERR_DEVICE == 26);
HOLDS(GASPI_ERR_SN == 27);
HOLDS(GASPI_ERR_MEMALLOC == 28);

FIELD(logger, gaspi_uint, 0, 0);
FIELD(sn_port, gaspi_uint, 4, 4);
FIELD(net_info, gaspi_uint, 8, 8);
FIELD(user_net, gaspi_uint, 12, 12);
FIELD(sn_persistent, gaspi_int, 16, 16);
FIELD(sn_timeout, gaspi_timeout_t, 24, 24);
FIELD(dev_config.network_type, gaspi_network_t, 32, 32);
FIELD(dev_config.params.ib.netdev_id, gaspi_int, 36, 36);
FIELD(dev_config.params.ib.mtu, gaspi_uint, 40, 40);
FIELD(dev_config.params.ib.port_check, gaspi_uint, 44, 44);
FIELD(dev_config.params.tcp.port, gaspi_uint, 48, 48);
FIELD(network, gaspi_network_t, 64, 52);
FIELD(queue_size_max, gaspi_uint, 68, 56);
FIELD(queue_num, gaspi_uint, 72, 60);
FIELD(group_max, gaspi_number_t, 76, 64);
FIELD(segment_max, gaspi_number_t, 80, 68);
FIELD(transfer_size_max, gaspi_size_t, 88, 72);
FIELD(notification_num, gaspi_number_t, 96, 80);
FIELD(passive_queue_size_max, gaspi_number_t, 100, 84);
FIELD(passive_transfer_size_max, gaspi_number_t, 104, 88);
FIELD(allreduce_buf_size, gaspi_size_t, 112, 96);
FIELD(allreduce_elem_max, gaspi_number_t, 120, 104);
FIELD(rw_list_elem_max, gaspi_number_t, 124, 108);
FIELD(build_infrastructure, gaspi_topology_t, 128, 112);
FIELD(user_defined, void *, 136, 120);
HOLDS(sizeof(gaspi_dev_config_t) == BY_ABI(32, 20) && _Alignof(gaspi_dev_config_t) == 4);
HOLDS(sizeof(gaspi_config_t) == BY_ABI(144, 128) && _Alignof(gaspi_config_t) == 8);

#if GASPI_MAJOR_VERSION != 1 || GASPI_MINOR_VERSION != MINOR || GASPI_REVISION != BY_ABI(0, 1)
#error "the version is wrong"
#endif

#if MINOR == 6
TYPE(gaspi_notification_id_t, unsigned);
HOLDS(GASPI_OFI == 5);
FIELD(dev_config.params.ofi.use_shm, int, 52, 0);
FIELD(dev_config.params.ofi.provider_info, int, 56, 0);
FIELD(dev_config.params.ofi.progress_auto, int, 60, 0);
#else
TYPE(gaspi_notification_id_t, unsigned short);
/* A program for 1.5.1 may use these names itself. */
int GASPI_OFI, gaspi_delay;
#endif

static void version(void)
{
    float stored, macro = GASPI_VERSION;
    unsigned bits;
    OK(gaspi_version(&stored));
    memcpy(&bits, &stored, sizeof bits);
    CHECK(bits == BY_ABI(0x3fcccccd, 0x3fc147ae) && stored == macro);
}

static void defaults(void)
{
    struct {
        gaspi_config_t config;
        unsigned char guard[32];
    } it;
    const gaspi_config_t *c = &it.config;
    memset(&it, 0xa5, sizeof it);
    OK(gaspi_config_get(&it.config));
    for (size_t i = 0; i < sizeof it.guard; i++)
        CHECK(it.guard[i] == 0xa5);
    CHECK(c->logger == 1 && c->sn_port == 12121 && c->net_info == 0 && c->user_net == 0);
    CHECK(c->sn_persistent == 1 && c->sn_timeout == 30000);
    CHECK(c->network == GASPI_ETHERNET && c->dev_config.network_type == GASPI_ETHERNET);
    CHECK(c->dev_config.params.ib.netdev_id == -1 && c->dev_config.params.ib.mtu == 0);
    CHECK(c->dev_config.params.ib.port_check == 1 && c->dev_config.params.tcp.port == 19000);
#if MINOR == 6
    CHECK(c->dev_config.params.ofi.use_shm == 1 && c->dev_config.params.ofi.provider_info == 0);
    CHECK(c->dev_config.params.ofi.progress_auto == 1);
#endif
    CHECK(c->queue_size_max == 1024 && c->queue_num == 8 && c->group_max == 32);
    CHECK(c->segment_max == 255 && c->transfer_size_max == 1UL << 30);
    CHECK(c->notification_num == 65536 && c->passive_queue_size_max == 1024);
    CHECK(c->passive_transfer_size_max == 65535 && c->allreduce_buf_size == 2040);
    CHECK(c->allreduce_elem_max == 255 && c->rw_list_elem_max == 255);
    CHECK(c->build_infrastructure == GASPI_TOPOLOGY_STATIC && c->user_defined == NULL);
}

#define GIVES(getter, type, expected)                                                              \
    do {                                                                                           \
        type value = 0;                                                                            \
        CHECK(getter(&value) == code && value == (expected));                                      \
    } while (0)

static void limits(gaspi_return_t code)
{
    GIVES(gaspi_queue_size_max, gaspi_number_t, 11);
    GIVES(gaspi_queue_num, gaspi_number_t, 12);
    GIVES(gaspi_group_max, gaspi_number_t, 13);
    GIVES(gaspi_segment_max, gaspi_number_t, 14);
    GIVES(gaspi_transfer_size_max, gaspi_size_t, 15);
    GIVES(gaspi_notification_num, gaspi_number_t, BY_ABI(16, 65536));
    GIVES(gaspi_allreduce_buf_size, gaspi_size_t, 1800);
    GIVES(gaspi_allreduce_elem_max, gaspi_number_t, 19);
    GIVES(gaspi_network_type, gaspi_network_t, GASPI_ARIES);
    GIVES(gaspi_build_infrastructure, gaspi_number_t, GASPI_TOPOLOGY_DYNAMIC);
    code = GASPI_SUCCESS;
    GIVES(gaspi_passive_transfer_size_max, gaspi_size_t, 17);
}

/* A different value in each field shows that the library reads it where the header puts it. */
static void fields(void)
{
    gaspi_config_t config;
    OK(gaspi_config_get(&config));
    config.queue_size_max = 11;
    config.queue_num = 12;
    config.group_max = 13;
    config.segment_max = 14;
    config.transfer_size_max = 15;
    config.notification_num = 16;
    config.passive_transfer_size_max = 17;
    config.allreduce_buf_size = 1800;
    config.allreduce_elem_max = 19;
    config.network = GASPI_ARIES;
    config.build_infrastructure = GASPI_TOPOLOGY_DYNAMIC;
    config.user_defined = &config;
    OK(gaspi_config_set(config));
    limits(GASPI_ERR_NOINIT);
    OK(gaspi_proc_init(GASPI_BLOCK));
    limits(GASPI_SUCCESS);
    memset(&config, 0, sizeof config);
    OK(gaspi_config_get(&config));
    CHECK(config.user_defined == &config);
    OK(gaspi_proc_term(GASPI_BLOCK));
}

int main(void)
{
    version();
    defaults();
    fields();
    return 0;
}
