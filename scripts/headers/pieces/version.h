/** The float that gaspi_version stores. */
#define GASPI_VERSION (GASPI_MAJOR_VERSION + GASPI_MINOR_VERSION / 10.0f + GASPI_REVISION / 100.0f)
