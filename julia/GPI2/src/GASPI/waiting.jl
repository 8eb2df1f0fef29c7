# Waiting without holding up other tasks.
#
# A call first blocks its own thread for a moment, which is enough for most. After that a worker
# thread repeats it, and the task waits as it would for I/O. Polling with short timeouts would be
# simpler, but the library can only report a stuck job if it sees the calls that have no timeout.

"How long a call may keep other tasks off its thread."
const DIRECT_WAIT_MS = gaspi_timeout_t(1)

@inline function milliseconds(seconds::Real)
    seconds >= 0 || throw(DomainError(seconds, "a timeout is a number of seconds from 0 up"))
    return seconds < 1e15 ? ceil(gaspi_timeout_t, 1000.0 * seconds) : GASPI_BLOCK
end

"Runs `call(arguments..., timeout)`, which must be a call that resumes after a timeout, and checks it."
@inline await(call::F, arguments::Vararg{Any,N}; timeout = Inf) where {F,N} =
    await_output(_ -> arguments, call, nothing; timeout)

"""
As `await`, for a call that stores a value. `arguments(cell)` gives its arguments, with a `Ref` that
starts as `initial`. The worker gets a `Ref` of its own, so that a short wait allocates nothing.
"""
@inline function await_output(arguments::A, call::F, initial; timeout = Inf) where {A,F}
    limit, cell = milliseconds(timeout), Ref(initial)
    code = call(arguments(cell)..., min(limit, DIRECT_WAIT_MS))
    if code == GASPI_TIMEOUT && limit > DIRECT_WAIT_MS
        shared = Ref(cell[])
        await_on_worker(call, arguments(shared), limit == GASPI_BLOCK ? limit : limit - DIRECT_WAIT_MS)
        return shared[]
    end
    check(nameof(call), code)
    return cell[]
end

"A thread outside Julia's pools, so that it exists even under `--threads=1`."
mutable struct Worker
    "A `sem_t` that is posted once for each `work`."
    const semaphore::Ptr{Cvoid}
    const finished::Base.Event
    work::Any
    exception::Any
end

const SEMAPHORE_BYTES = 64 # at least sizeof(sem_t)
"Keeps every worker alive for its thread. There are as many as tasks have ever waited at once."
const WORKERS = Worker[]
const IDLE_WORKERS = Worker[]
const WORKERS_LOCK = ReentrantLock()

@eval function wait_for_semaphore(semaphore)
    entry = cglobal(:sem_wait)
    return $(GPI2.gc_safe_call(:Cint, [:semaphore], [:(Ptr{Cvoid})]))
end

function serve(worker::Worker)::Ptr{Cvoid}
    while true
        wait_for_semaphore(worker.semaphore) == 0 || continue # interrupted by a signal
        try
            Base.invokelatest(worker.work)
        catch exception
            worker.exception = exception
        end
        Base.notify(worker.finished)
    end
end

function start_worker()
    worker = Worker(Libc.malloc(SEMAPHORE_BYTES), Base.Event(true), nothing, nothing)
    systemerror(:sem_init, @ccall(sem_init(worker.semaphore::Ptr{Cvoid}, 0::Cint, 0::Cuint)::Cint) != 0)
    push!(WORKERS, worker)
    entry = @cfunction(serve, Ptr{Cvoid}, (Ref{Worker},))
    errno = @ccall pthread_create(Ref{Culong}()::Ptr{Culong}, C_NULL::Ptr{Cvoid}, entry::Ptr{Cvoid}, worker::Any)::Cint
    errno == 0 || systemerror(:pthread_create, errno)
    return worker
end

@noinline function await_on_worker(@nospecialize(call), @nospecialize(arguments::Tuple), limit)
    worker = @lock WORKERS_LOCK isempty(IDLE_WORKERS) ? start_worker() : pop!(IDLE_WORKERS)
    worker.work = () -> check(nameof(call), call(arguments..., limit))
    @ccall sem_post(worker.semaphore::Ptr{Cvoid})::Cint

    # The library uses the caller's buffers until the call returns, so an interrupt has to wait.
    interrupt = nothing
    while true
        try
            Base.wait(worker.finished)
            break
        catch exception
            interrupt = exception
        end
    end
    exception = interrupt === nothing ? worker.exception : interrupt
    worker.work = worker.exception = nothing
    @lock WORKERS_LOCK push!(IDLE_WORKERS, worker)
    return exception === nothing ? nothing : throw(exception)
end
