! The module GASPI under the name that the Fortran examples of the GASPI standard use.
module GASPI_C_BINDING
  use GASPI
  implicit none
end module GASPI_C_BINDING
