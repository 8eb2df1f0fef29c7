"A call did not succeed. `code` is its `gaspi_return_t`, which may be `GASPI_TIMEOUT`."
struct Error <: Exception
    call::Symbol
    code::gaspi_return_t
end

function Base.showerror(io::IO, error::Error)
    print(io, error.call, ": ", unsafe_string(gaspi_error_str(error.code)), " (", error.code, ")")
end

@inline check(call::Symbol, code) = code == GASPI_SUCCESS ? nothing : throw(Error(call, code))

"`@check gaspi_barrier(...)` throws a `GASPI.Error` unless the call succeeds."
macro check(call)
    return :(check($(QuoteNode(Symbol(call.args[1]))), $(esc(call))))
end

"The value that `getter` stores through its last argument."
@inline function output(getter::F, ::Type{T}, arguments...) where {F,T}
    value = Ref{T}()
    check(nameof(getter), getter(arguments..., value))
    return value[]
end

@inline function milliseconds(seconds::Real)
    seconds >= 0 || throw(DomainError(seconds, "a timeout is a number of seconds from 0 up"))
    return seconds < 1e15 ? ceil(gaspi_timeout_t, 1000.0 * seconds) : GASPI_BLOCK
end

"""
    job(f; timeout = Inf, config...)

Join the job, call `f()`, and leave the job, also if `f` throws. Gives the value of `f()`. Other
keywords are fields of `gaspi_config_t`, such as `queue_num = 2`, and hold for this job only.
"""
function job(f; timeout = Inf, config...)
    previous = output(gaspi_config_get, gaspi_config_t)
    @check gaspi_config_set(gaspi_config_t(previous; config...))
    @check gaspi_proc_init(milliseconds(timeout))
    try
        return f()
    finally
        left = GPI2.is_initialized() ? gaspi_proc_term(GASPI_BLOCK) : GASPI_SUCCESS
        # Only now may bound arrays be collected: peers could write to them until here.
        forget_segments()
        check(:gaspi_proc_term, left)
        @check gaspi_config_set(previous)
    end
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

"`Group(ranks)` makes and commits a group. Every one of `ranks` calls it."
function Group(ranks)
    group = Group(id = output(gaspi_group_create, gaspi_group_t))
    try
        foreach(rank -> @check(gaspi_group_add(group.id, rank)), ranks)
        @check gaspi_group_commit(group.id, GASPI_BLOCK)
    catch
        close(group)
        rethrow()
    end
    return group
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
