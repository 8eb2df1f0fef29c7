  type, bind(C) :: gaspi_dev_config_t
    integer(gaspi_int) :: network
    type(ib_dev_params_t) :: params_ib
    type(tcp_dev_params_t) :: params_tcp
    ! The members of C's params.ofi. A type for them would be a name that GPI-2 lacks.
    integer(gaspi_int) :: ofi_use_shm
    integer(gaspi_int) :: ofi_provider_info
    integer(gaspi_int) :: ofi_progress_auto
  end type
