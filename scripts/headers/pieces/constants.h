/* Constants. They are objects, not macros: they have a type and an address. */

/** The group of all ranks. */
static const gaspi_group_t GASPI_GROUP_ALL = 0;

/** The timeout that waits for as long as it takes. */
static const gaspi_timeout_t GASPI_BLOCK = ~0UL;

/** The timeout that does what it can without waiting for another rank. */
static const gaspi_timeout_t GASPI_TEST = 0;
