//! The part of libfabric's C interface that we use, as of version 1.17. Later versions only add
//! fields at the end of structs that the library allocates. A test holds it to the real headers.

#![allow(non_camel_case_types)]

use std::ffi::{c_char, c_int, c_void};

macro_rules! constants {
    ($($name:ident: $type:ty = $value:expr;)+) => {
        $(pub const $name: $type = $value;)+
        #[cfg(test)]
        pub const CONSTANTS: &[(&str, u64)] = &[$((stringify!($name), $name as u64)),+];
    };
}

/// A struct's name and size, and each field's name, offset and size.
#[cfg(test)]
pub type Layout = (&'static str, usize, &'static [(&'static str, usize, usize)]);

macro_rules! structs {
    ($($name:ident { $($field:ident: $type:ty),+ $(,)? })+) => {
        $(#[repr(C)] pub struct $name { $(pub $field: $type),+ })+
        #[cfg(test)]
        pub const LAYOUTS: &[Layout] = &[$((
            stringify!($name),
            size_of::<$name>(),
            &[$((stringify!($field), std::mem::offset_of!($name, $field), size_of::<$type>())),+],
        )),+];
    };
}

constants! {
    FI_MSG: u64 = 1 << 1;
    FI_RMA: u64 = 1 << 2;
    FI_READ: u64 = 1 << 8;
    FI_WRITE: u64 = 1 << 9;
    FI_RECV: u64 = 1 << 10;
    FI_SEND: u64 = 1 << 11;
    FI_REMOTE_READ: u64 = 1 << 12;
    FI_REMOTE_WRITE: u64 = 1 << 13;
    FI_REMOTE_CQ_DATA: u64 = 1 << 17;
    FI_FENCE: u64 = 1 << 21;
    FI_COMPLETION: u64 = 1 << 24;
    FI_TRANSMIT_COMPLETE: u64 = 1 << 27;
    FI_DELIVERY_COMPLETE: u64 = 1 << 28;
    FI_REMOTE_COMM: u64 = 1 << 52;
    FI_SOURCE: u64 = 1 << 57;
    FI_CONTEXT: u64 = 1 << 59;
    FI_CONTEXT2: u64 = 1 << 52;
    FI_ORDER_WAW: u64 = 1 << 4;
    FI_ORDER_SAW: u64 = 1 << 7;
    FI_ORDER_SAS: u64 = 1 << 8;
    FI_ORDER_RMA_WAW: u64 = 1 << 35;
    FI_ADDR_UNSPEC: u64 = u64::MAX;
    FI_KEY_NOTAVAIL: u64 = u64::MAX;
    FI_MR_LOCAL: c_int = 1 << 2;
    FI_MR_VIRT_ADDR: c_int = 1 << 4;
    FI_MR_ALLOCATED: c_int = 1 << 5;
    FI_MR_PROV_KEY: c_int = 1 << 6;
    FI_MR_ENDPOINT: c_int = 1 << 9;
    FI_EP_RDM: c_int = 3;
    FI_BUS_PCI: c_int = 1;
    FI_LINK_DOWN: c_int = 1;
    FI_THREAD_SAFE: c_int = 1;
    FI_THREAD_DOMAIN: c_int = 3;
    FI_PROGRESS_MANUAL: c_int = 2;
    FI_RM_ENABLED: c_int = 2;
    FI_GETWAIT: c_int = 5;
    FI_ENABLE: c_int = 6;
    FI_CQ_FORMAT_DATA: c_int = 3;
    FI_WAIT_NONE: c_int = 0;
    FI_WAIT_SET: c_int = 2;
    FI_WAIT_FD: c_int = 3;
    FI_EAGAIN: c_int = libc::EAGAIN;
    FI_ENOSYS: c_int = libc::ENOSYS;
    FI_ENODATA: c_int = libc::ENODATA;
    FI_ETIMEDOUT: c_int = libc::ETIMEDOUT;
    FI_EAVAIL: c_int = 259;
}

pub type Any = *mut c_void;
/// A slot of a function table that we never call.
type Unused = *const c_void;
type Open<Parent, Attributes, Child> =
    unsafe extern "C" fn(*mut Parent, *mut Attributes, *mut *mut Child, Any) -> c_int;
type OpenWaitSet =
    unsafe extern "C" fn(*mut fid_fabric, *mut fi_wait_attr, *mut *mut fid_wait) -> c_int;
type Transfer = unsafe extern "C" fn(*mut fid_ep, Any, usize, Any, u64, Any) -> isize;
type RmaMessage = unsafe extern "C" fn(*mut fid_ep, *const fi_msg_rma, u64) -> isize;
type Register =
    unsafe extern "C" fn(*mut fid, Any, usize, u64, u64, u64, u64, *mut *mut fid_mr, Any) -> c_int;

// Structs that we allocate are whole. The others end after the last field that we use.
structs! {
    fi_info {
        next: *mut fi_info, caps: u64, mode: u64, addr_format: u32, src_addrlen: usize,
        dest_addrlen: usize, src_addr: Any, dest_addr: Any, handle: Any,
        tx_attr: *mut fi_tx_attr, rx_attr: *mut fi_rx_attr, ep_attr: *mut fi_ep_attr,
        domain_attr: *mut fi_domain_attr, fabric_attr: *mut fi_fabric_attr, nic: *const fid_nic,
    }
    fid_nic {
        fid: fid, device_attr: Unused, bus_attr: *const fi_bus_attr, link_attr: *const fi_link_attr,
    }
    fi_bus_attr { bus_type: c_int, attr: fi_pci_attr }
    fi_pci_attr { domain_id: u16, bus_id: u8, device_id: u8, function_id: u8 }
    fi_link_attr { address: Unused, mtu: usize, speed: usize, state: c_int }
    fi_tx_attr {
        caps: u64, mode: u64, op_flags: u64, msg_order: u64, comp_order: u64, inject_size: usize,
    }
    fi_rx_attr {
        caps: u64, mode: u64, op_flags: u64, msg_order: u64, comp_order: u64,
        total_buffered_recv: usize, size: usize,
    }
    fi_ep_attr {
        r#type: c_int, protocol: u32, protocol_version: u32, max_msg_size: usize,
        msg_prefix_size: usize, max_order_raw_size: usize, max_order_war_size: usize,
        max_order_waw_size: usize,
    }
    fi_domain_attr {
        domain: Any, name: *mut c_char, threading: c_int, control_progress: c_int,
        data_progress: c_int, resource_mgmt: c_int, av_type: c_int, mr_mode: c_int,
        mr_key_size: usize, cq_data_size: usize,
    }
    fi_fabric_attr { fabric: Any, name: *mut c_char, prov_name: *mut c_char }

    fid { fclass: usize, context: Any, ops: *const fi_ops }
    fi_ops {
        size: usize,
        close: unsafe extern "C" fn(*mut fid) -> c_int,
        bind: unsafe extern "C" fn(*mut fid, *mut fid, u64) -> c_int,
        control: unsafe extern "C" fn(*mut fid, c_int, Any) -> c_int,
    }

    fid_fabric { fid: fid, ops: *const fi_ops_fabric }
    fi_ops_fabric {
        size: usize, domain: Open<fid_fabric, fi_info, fid_domain>, passive_ep: Unused,
        eq_open: Unused,
        wait_open: OpenWaitSet,
        trywait: unsafe extern "C" fn(*mut fid_fabric, *mut *mut fid, c_int) -> c_int,
    }

    fid_wait { fid: fid, ops: *const fi_ops_wait }
    fi_wait_attr { wait_obj: c_int, flags: u64 }
    fi_ops_wait { size: usize, wait: unsafe extern "C" fn(*mut fid_wait, c_int) -> c_int }

    fid_domain { fid: fid, ops: *const fi_ops_domain, mr: *const fi_ops_mr }
    fi_ops_domain {
        size: usize, av_open: Open<fid_domain, fi_av_attr, fid_av>,
        cq_open: Open<fid_domain, fi_cq_attr, fid_cq>, endpoint: Open<fid_domain, fi_info, fid_ep>,
    }
    fi_ops_mr { size: usize, reg: Register }
    fid_mr { fid: fid, mem_desc: Any, key: u64 }

    fid_av { fid: fid, ops: *const fi_ops_av }
    fi_av_attr {
        r#type: c_int, rx_ctx_bits: c_int, count: usize, ep_per_node: usize, name: *const c_char,
        map_addr: Any, flags: u64,
    }
    fi_ops_av {
        size: usize,
        insert: unsafe extern "C" fn(*mut fid_av, *const u8, usize, *mut u64, u64, Any) -> c_int,
    }

    fid_cq { fid: fid, ops: *const fi_ops_cq }
    fi_cq_attr {
        size: usize, flags: u64, format: c_int, wait_obj: c_int, signaling_vector: c_int,
        wait_cond: c_int, wait_set: Any,
    }
    fi_ops_cq {
        size: usize,
        read: unsafe extern "C" fn(*mut fid_cq, *mut fi_cq_data_entry, usize) -> isize,
        readfrom: Unused,
        readerr: unsafe extern "C" fn(*mut fid_cq, *mut fi_cq_err_entry, u64) -> isize,
    }
    fi_cq_data_entry { op_context: Any, flags: u64, len: usize, buf: Any, data: u64 }
    fi_cq_err_entry {
        op_context: Any, flags: u64, len: usize, buf: Any, data: u64, tag: u64, olen: usize,
        err: c_int, prov_errno: c_int, err_data: Any, err_data_size: usize,
    }
    fi_context2 { internal: [Any; 8] }

    fid_ep {
        fid: fid, ops: Unused, cm: *const fi_ops_cm, msg: *const fi_ops_msg, rma: *const fi_ops_rma,
    }
    fi_ops_cm {
        size: usize, setname: Unused,
        getname: unsafe extern "C" fn(*mut fid, *mut u8, *mut usize) -> c_int,
    }
    fi_ops_msg {
        size: usize, recv: Transfer, recvv: Unused, recvmsg: Unused, send: Transfer, sendv: Unused,
        sendmsg: unsafe extern "C" fn(*mut fid_ep, *const fi_msg, u64) -> isize,
        inject: unsafe extern "C" fn(*mut fid_ep, *const u8, usize, u64) -> isize,
    }
    fi_msg {
        msg_iov: *const libc::iovec, desc: *mut Any, iov_count: usize, addr: u64, context: Any,
        data: u64,
    }
    fi_ops_rma {
        size: usize, read: Unused, readv: Unused, readmsg: RmaMessage, write: Unused,
        writev: Unused, writemsg: RmaMessage,
    }
    fi_rma_iov { addr: u64, len: usize, key: u64 }
    fi_msg_rma {
        msg_iov: *const libc::iovec, desc: *mut Any, iov_count: usize, addr: u64,
        rma_iov: *const fi_rma_iov, rma_iov_count: usize, context: Any, data: u64,
    }
}
