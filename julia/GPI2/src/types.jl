# The types and constants of the 1.5.1 headers. A test holds them to the headers.

const gaspi_char = Cchar
const gaspi_uchar = Cuchar
const gaspi_short = Cshort
const gaspi_ushort = Cushort
const gaspi_int = Cint
const gaspi_uint = Cuint
const gaspi_long = Clong
const gaspi_ulong = Culong
const gaspi_float = Cfloat
const gaspi_double = Cdouble

const gaspi_rank_t = Cushort
const gaspi_group_t = Cuchar
const gaspi_segment_id_t = Cuchar
const gaspi_queue_id_t = Cuchar
const gaspi_number_t = Cuint
const gaspi_notification_id_t = Cushort
const gaspi_notification_t = Cuint
const gaspi_statistic_counter_t = Cuint
const gaspi_memory_description_t = Cint
const gaspi_timeout_t = Culong
const gaspi_size_t = Culong
const gaspi_offset_t = Culong
const gaspi_atomic_value_t = Culong
const gaspi_cycles_t = Culong
const gaspi_time_t = Cfloat
const gaspi_pointer_t = Ptr{Cvoid}
const gaspi_const_pointer_t = Ptr{Cvoid}
const gaspi_reduce_state_t = Ptr{Cvoid}
const gaspi_reduce_operation_t = Ptr{Cvoid}
const gaspi_string_t = Ptr{Cchar}

const GASPI_BLOCK = typemax(Culong)
const GASPI_TEST = Culong(0)
# A gaspi_group_t in C. GPI2.jl gives it this type, and programs may dispatch on it.
const GASPI_GROUP_ALL = gaspi_rank_t(0)

const GASPI_MAJOR_VERSION = 1
const GASPI_MINOR_VERSION = 5
const GASPI_REVISION = 1
const GASPI_VERSION = 1.51f0

@cenum gaspi_return_t::Int32 begin
    GASPI_ERROR = -1
    GASPI_SUCCESS = 0
    GASPI_TIMEOUT = 1
    GASPI_ERR_EMFILE = 2
    GASPI_ERR_ENV = 3
    GASPI_ERR_SN_PORT = 4
    GASPI_ERR_CONFIG = 5
    GASPI_ERR_NOINIT = 6
    GASPI_ERR_INITED = 7
    GASPI_ERR_NULLPTR = 8
    GASPI_ERR_INV_SEGSIZE = 9
    GASPI_ERR_INV_SEG = 10
    GASPI_ERR_INV_GROUP = 11
    GASPI_ERR_INV_RANK = 12
    GASPI_ERR_INV_QUEUE = 13
    GASPI_ERR_INV_LOC_OFF = 14
    GASPI_ERR_INV_REM_OFF = 15
    GASPI_ERR_INV_COMMSIZE = 16
    GASPI_ERR_INV_NOTIF_VAL = 17
    GASPI_ERR_INV_NOTIF_ID = 18
    GASPI_ERR_INV_NUM = 19
    GASPI_ERR_INV_SIZE = 20
    GASPI_ERR_MANY_SEG = 21
    GASPI_ERR_MANY_GRP = 22
    GASPI_QUEUE_FULL = 23
    GASPI_ERR_UNALIGN_OFF = 24
    GASPI_ERR_ACTIVE_COLL = 25
    GASPI_ERR_DEVICE = 26
    GASPI_ERR_SN = 27
    GASPI_ERR_MEMALLOC = 28
end

@cenum gaspi_operation_t::UInt32 begin
    GASPI_OP_MIN = 0
    GASPI_OP_MAX = 1
    GASPI_OP_SUM = 2
end

@cenum gaspi_datatype_t::UInt32 begin
    GASPI_TYPE_INT = 0
    GASPI_TYPE_UINT = 1
    GASPI_TYPE_FLOAT = 2
    GASPI_TYPE_DOUBLE = 3
    GASPI_TYPE_LONG = 4
    GASPI_TYPE_ULONG = 5
end

@cenum gaspi_network_t::UInt32 begin
    GASPI_IB = 0
    GASPI_ROCE = 1
    GASPI_ETHERNET = 2
    GASPI_GEMINI = 3
    GASPI_ARIES = 4
end

@cenum gaspi_alloc_t::UInt32 begin
    GASPI_MEM_UNINITIALIZED = 0
    GASPI_MEM_INITIALIZED = 1
    GASPI_ALLOC_DEFAULT = 0
end

@cenum gaspi_state_t::UInt32 begin
    GASPI_STATE_HEALTHY = 0
    GASPI_STATE_CORRUPT = 1
end

@cenum gaspi_topology_t::UInt32 begin
    GASPI_TOPOLOGY_NONE = 0
    GASPI_TOPOLOGY_STATIC = 1
    GASPI_TOPOLOGY_DYNAMIC = 2
end

@cenum gaspi_statistic_argument_t::UInt32 begin
    GASPI_STATISTIC_ARGUMENT_NONE = 0
    GASPI_STATISTIC_ARGUMENT_RANK = 1
end

const gaspi_state_vector_t = Ptr{gaspi_state_t}

struct InfinibandParameters
    netdev_id::gaspi_int
    mtu::gaspi_uint
    port_check::gaspi_uint
end

struct TcpParameters
    port::gaspi_uint
end

struct DeviceParameters
    ib::InfinibandParameters
    tcp::TcpParameters
end

struct gaspi_dev_config_t
    network_type::gaspi_network_t
    params::DeviceParameters
end

struct gaspi_config
    logger::gaspi_uint
    sn_port::gaspi_uint
    net_info::gaspi_uint
    user_net::gaspi_uint
    sn_persistent::gaspi_int
    sn_timeout::gaspi_timeout_t
    dev_config::gaspi_dev_config_t
    network::gaspi_network_t
    queue_size_max::gaspi_uint
    queue_num::gaspi_uint
    group_max::gaspi_number_t
    segment_max::gaspi_number_t
    transfer_size_max::gaspi_size_t
    notification_num::gaspi_number_t
    passive_queue_size_max::gaspi_number_t
    passive_transfer_size_max::gaspi_number_t
    allreduce_buf_size::gaspi_size_t
    allreduce_elem_max::gaspi_number_t
    rw_list_elem_max::gaspi_number_t
    build_infrastructure::gaspi_topology_t
    user_defined::Ptr{Cvoid}
end

const gaspi_config_t = gaspi_config

"`gaspi_config_t(config; queue_num = 4)` is a copy of `config` with some fields changed."
function gaspi_config(config::gaspi_config; changes...)
    fields = fieldnames(gaspi_config)
    for name in keys(changes)
        name in fields || throw(ArgumentError("gaspi_config_t has no field $name"))
    end
    return gaspi_config((get(changes, name, getfield(config, name)) for name in fields)...)
end
