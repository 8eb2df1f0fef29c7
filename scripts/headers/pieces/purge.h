/** The profiling name of gaspi_queue_purge. GPI-2 declares it in this header, and programs call it. */
gaspi_return_t pgaspi_queue_purge(gaspi_queue_id_t queue, gaspi_timeout_t timeout_ms);
