  type, bind(C) :: gaspi_dev_config_t
    integer(gaspi_int) :: network
    type(ib_dev_params_t) :: params_ib
    type(tcp_dev_params_t) :: params_tcp
  end type
