/* Configuration. Each comment gives the default, then the accepted values if there is a limit. */

/** Settings for GPI-2's network devices. They are checked and kept, and have no other effect. */
typedef struct {
    gaspi_network_t network_type; /* GASPI_ETHERNET */
    struct {
        /* Checked when the network is GASPI_IB or GASPI_ROCE. */
        struct {
            gaspi_int netdev_id;   /* -1; up to 4 */
            gaspi_uint mtu;        /* 0; 0, 1024, 2048 or 4096 */
            gaspi_uint port_check; /* 1 */
        } ib;
        struct {
            gaspi_uint port; /* 19000 */
        } tcp;
#if ABI_1_6
        /* Checked when the network is GASPI_OFI. */
        struct {
            int use_shm;       /* 1; not negative */
            int provider_info; /* 0; not negative */
            int progress_auto; /* 1 */
        } ofi;
#endif
    } params;
} gaspi_dev_config_t;

/** What gaspi_config_get and gaspi_config_set exchange. */
typedef struct gaspi_config {
    gaspi_uint logger;                        /* 1. With 0, gaspi_printf is silent in a job */
    gaspi_uint sn_port;                       /* 12121; 1024 to 65536. Base TCP port for a start
                                                 across hosts from GPI-2's variables alone */
    gaspi_uint net_info;                      /* 0. Otherwise init describes the network */
    gaspi_uint user_net;                      /* Only reported: 1 if network is GASPI_ROCE */
    gaspi_int sn_persistent;                  /* 1. No effect */
    gaspi_timeout_t sn_timeout;               /* 30000. No effect */
    gaspi_dev_config_t dev_config;
    gaspi_network_t network;                  /* GASPI_ETHERNET. Only reported */
    gaspi_uint queue_size_max;                /* 1024; 1 to 4096. Slots in each queue */
    gaspi_uint queue_num;                     /* 8; 1 to 16. Queues after init */
    gaspi_number_t group_max;                 /* 32. Groups, GASPI_GROUP_ALL included */
    gaspi_number_t segment_max;               /* 255; 1 to 255. Segment ids are below it */
    gaspi_size_t transfer_size_max;           /* 2^30; up to 2^30. Bytes in a transfer */
#if ABI_1_6
    gaspi_number_t notification_num;          /* 65536. Notifications of each segment */
#else
    gaspi_number_t notification_num;          /* Always 65536. Notifications of each segment */
#endif
    gaspi_number_t passive_queue_size_max;    /* 1024. No effect */
    gaspi_number_t passive_transfer_size_max; /* 65535; up to 65535. Bytes in a passive message */
    gaspi_size_t allreduce_buf_size;          /* 2040. See gaspi_allreduce_buf_size */
    gaspi_number_t allreduce_elem_max;        /* 255. Elements in a reduction */
    gaspi_number_t rw_list_elem_max;          /* 255; 1 to 255. Elements in a list */
    gaspi_topology_t build_infrastructure;    /* GASPI_TOPOLOGY_STATIC. Only reported */
    void *user_defined;                       /* NULL. Kept for the program */
} gaspi_config_t;
