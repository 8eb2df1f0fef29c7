"The configuration from before `init`, while this module is in a job."
const PREVIOUS_CONFIG = Ref{Union{Nothing,gaspi_config_t}}(nothing)
const FINALIZES_AT_EXIT = Ref(false)

function join_job(timeout, config)
    previous = output(gaspi_config_get, gaspi_config_t)
    @check gaspi_config_set(gaspi_config_t(previous; config...))
    @check gaspi_proc_init(milliseconds(timeout))
    PREVIOUS_CONFIG[] = previous
end

"""
    init(; timeout = Inf, config...)

Join the job, unless this process is in it already. Other keywords are fields of `gaspi_config_t`,
such as `queue_num = 2`, and hold for this job only. Julia leaves the job when it exits normally.
"""
function init(; timeout = Inf, config...)
    initialized() && return nothing
    join_job(timeout, config)
    # After an uncaught exception the other ranks should see a failure, not an orderly departure.
    FINALIZES_AT_EXIT[] || atexit(status -> status == 0 && finalize())
    FINALIZES_AT_EXIT[] = true
    return nothing
end

"Whether this process is in a job."
initialized() = GPI2.is_initialized()

"Leave the job, if this process is in one, and close all segments. `init` may be called again."
function finalize()
    initialized() && @check gaspi_proc_term(GASPI_BLOCK)
    @lock LENT_LOCK foreach(empty!, LENT)
    previous, PREVIOUS_CONFIG[] = PREVIOUS_CONFIG[], nothing
    previous === nothing || @check gaspi_config_set(previous)
    return nothing
end

"""
    job(f; timeout = Inf, config...)

Join the job as `init` does, call `f()`, and leave the job, also if `f` throws. Gives the value of `f()`.
"""
function job(f; timeout = Inf, config...)
    join_job(timeout, config)
    try
        return f()
    finally
        finalize()
    end
end

"`abort(status = 1)` ends every rank of the job with that exit status. No rank runs its `atexit` hooks."
function abort(status::Integer = 1)
    flush(stdout)
    flush(stderr)
    gaspi_rs_abort(status)
end

"This process's rank, from 0."
rank() = Int(output(gaspi_proc_rank, gaspi_rank_t))

"A set of ranks for collectives and segments."
struct Group
    id::gaspi_group_t
    Group(; id) = new(id)
end

"The group of all ranks."
const ALL = Group(id = GASPI_GROUP_ALL)

const GROUP_LOCKS = [ReentrantLock() for _ in 0:typemax(gaspi_group_t)]

"""
The lock that a task holds during a collective. Without it, the library would take another task's
call on the same group for the repetition of the one that is waiting.
"""
turn(group::Group) = GROUP_LOCKS[group.id+1]

"Runs `call(arguments..., group, timeout)`."
@inline collective(call::F, group::Group, arguments::Vararg{Any,N}; timeout = Inf) where {F,N} =
    @lock turn(group) await(call, arguments..., group.id; timeout)

"`Group(ranks)` makes and commits a group. Every one of `ranks` calls it."
function Group(ranks)
    group = Group(id = output(gaspi_group_create, gaspi_group_t))
    try
        foreach(rank -> @check(gaspi_group_add(group.id, rank)), ranks)
        await(gaspi_group_commit, group.id)
    catch
        close(group)
        rethrow()
    end
    return group
end

"""
    split(colour; group = ALL)

A new group of the members that pass the same integer `colour`. With `:node`, it has those of this node.
"""
function split(colour::Union{Integer,Symbol}; group::Group = ALL)
    colour isa Integer || colour == :node || throw(ArgumentError("a colour is an integer or :node, not :$colour"))
    code = colour isa Integer ? colour : GASPI_RS_COLOUR_NODE
    id = @lock turn(group) await_output(cell -> (group.id, code, cell), gaspi_rs_group_split, gaspi_group_t(0))
    return Group(; id)
end

Base.close(group::Group) = @check gaspi_group_delete(group.id)

"The number of ranks in the job, or in a group."
nranks(group::Group = ALL) = Int(output(gaspi_group_size, gaspi_number_t, group.id))

"The ranks of the job, or of a group, in ascending order."
function ranks(group::Group = ALL)
    members = Vector{gaspi_rank_t}(undef, nranks(group))
    @check gaspi_group_ranks(group.id, members)
    return Int.(members)
end
