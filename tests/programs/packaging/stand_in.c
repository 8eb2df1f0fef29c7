/* Stands in for another GASPI library while ring.c is linked. Every call fails. */
#define FAILS(name) int gaspi_##name(void) { return -1; }

FAILS(version)
FAILS(proc_init)
FAILS(proc_rank)
FAILS(proc_num)
FAILS(segment_create)
FAILS(notify)
FAILS(notify_waitsome)
FAILS(notify_reset)
FAILS(wait)
FAILS(barrier)
FAILS(proc_term)
