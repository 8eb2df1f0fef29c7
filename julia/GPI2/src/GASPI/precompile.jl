# Every rank would otherwise compile these at the start of every job. They cannot be run here, since
# that needs a job.

for signature in (
    (init,), (finalize,), (rank,), (nranks,), (ranks, Group), (barrier,), (fence,), (wait,), (wait, Int),
    (split, Int), (await_on_worker, Any, Tuple, gaspi_timeout_t), (serve, Worker), (throw_last_error, Symbol, gaspi_return_t),
    (gather_shapes, Int, Vector{Int}, Group), (common_free_id, Group), (close_deleted_segments,),
    (common_levels, Levels, Levels), (staging_segment, Int), (lend, Any, Int),
)
    precompile(first(signature), Base.tail(signature))
end

for T in (Int, Float64)
    precompile(allreduce, (typeof(+), T))
    precompile(allgatherv, (Vector{T},))
    precompile(alltoallv, (Vector{T}, Vector{Int}))
    for N in 1:3
        precompile(Segment{T}, (Dims{N},))
        precompile(take_notification!, (Segment{T,N}, Int))
    end
end
