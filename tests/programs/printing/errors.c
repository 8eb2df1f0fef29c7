/* Refused calls, each several times, and results that programs poll for. */

#include <GASPI.h>
#include <GASPI_Ext.h>
#include <stdlib.h>
#include <string.h>

#include "check.h"

static void texts(void)
{
    for (int code = -3; code < 32; code++) {
        gaspi_string_t text = gaspi_error_str(code), copy;
        CHECK((strcmp(text, "unknown") == 0) == (code < -1 || code > 28) && !strchr(text, '\n'));
        OK(code % 2 ? gaspi_print_error(code, &copy) : gaspi_error_message(code, &copy));
        CHECK(copy != text && strcmp(copy, text) == 0);
        free(copy);
    }
    CHECK(strcmp(gaspi_error_str(GASPI_SUCCESS), "success") == 0);
    CHECK(strcmp(gaspi_error_str(GASPI_TIMEOUT), "timeout") == 0);
    CHECK(strcmp(gaspi_error_str(GASPI_ERROR), "general error") == 0);
}

int main(void)
{
    gaspi_notification_id_t id;
    gaspi_number_t slots;
    gaspi_rank_t rank;

    texts();
    CHECK(gaspi_proc_rank(&rank) == GASPI_ERR_NOINIT);
    CHECK(gaspi_queue_size_max(&slots) == GASPI_ERR_NOINIT);
    OK(gaspi_proc_init(GASPI_BLOCK));
    OK(gaspi_segment_alloc(0, 64, GASPI_ALLOC_DEFAULT));
    for (int i = 0; i < 3; i++) {
        CHECK(gaspi_write(0, 0, 77 + i, 0, 0, 8, 0, GASPI_BLOCK) == GASPI_ERR_INV_RANK);
        CHECK(gaspi_write(0, 0, 0, 0, 0, 8, 99, GASPI_BLOCK) == GASPI_ERR_INV_QUEUE);
        CHECK(gaspi_read(0, 0, 77 + i, 0, 0, 8, 0, GASPI_BLOCK) == GASPI_ERR_INV_RANK);
        CHECK(gaspi_proc_num(NULL) == GASPI_ERR_NULLPTR);
        CHECK(gaspi_notify_waitsome(0, 0, 1, &id, GASPI_TEST) == GASPI_TIMEOUT);
    }
    while (slots-- > 0)
        OK(gaspi_notify(0, 0, 0, 1, 0, GASPI_BLOCK));
    CHECK(gaspi_notify(0, 0, 0, 1, 0, GASPI_BLOCK) == GASPI_QUEUE_FULL);
    OK(gaspi_proc_term(GASPI_BLOCK));
    return 0;
}
