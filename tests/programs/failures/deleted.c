/* Three ranks, of which the first two share a host. The root of a large broadcast gives up and
 * deletes the group. Its neighbour sees that, and the third rank must not wait for the neighbour. */
#include "common.h"

#include <GASPI_Rs.h>

enum { ROOT = 1 };

int main(void) {
    static char buffer[100 << 10];
    OK(gaspi_proc_init(GASPI_BLOCK));
    identify();
    gaspi_group_t group = commit_group(everyone());
    if (me == ROOT) {
        /* It has to get as far as the closing round, which only its timeout shows. */
        EXPECT(GASPI_TIMEOUT, gaspi_rs_broadcast(buffer, sizeof buffer, ROOT, group, 1000));
        OK(gaspi_group_delete(group));
    }
    OK(gaspi_barrier(GASPI_GROUP_ALL, GASPI_BLOCK));
    /* The order only makes the case bite: every call has to end, whatever it is. */
    if (me == 0) usleep(200000);
    if (me != ROOT) {
        gaspi_return_t code = gaspi_rs_broadcast(buffer, sizeof buffer, ROOT, group, GASPI_BLOCK);
        REQUIRE(code == GASPI_SUCCESS || code == GASPI_ERROR, "the broadcast gave %d", code);
    }
    OK(gaspi_barrier(GASPI_GROUP_ALL, GASPI_BLOCK));
    SAY("finished %d %ld", me, now());
    return gaspi_proc_term(GASPI_BLOCK);
}
