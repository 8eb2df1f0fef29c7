"""
A call did not succeed. `code` is its `gaspi_return_t`, which may be `GASPI_TIMEOUT`, and `message`
is the library's description of the cause.
"""
struct Error <: Exception
    call::Symbol
    code::gaspi_return_t
    message::String
end

Error(call::Symbol, code) = Error(call, code, unsafe_string(gaspi_error_str(code)))

Base.showerror(io::IO, error::Error) = print(io, error.call, ": ", error.message, " (", error.code, ")")

@noinline function throw_last_error(call::Symbol, code)
    # A library that was chosen with `use_system_library` may lack the call.
    GPI2.has_function(:gaspi_rs_last_error) || throw(Error(call, code))
    text = Ref{Ptr{Cchar}}()
    gaspi_rs_last_error(text)
    # The text names the call and the code, which `Error` has in fields of their own.
    throw(Error(call, code, chopsuffix(chopprefix(unsafe_string(text[]), "$call: "), " ($code)")))
end

@inline check(call::Symbol, code) = code == GASPI_SUCCESS ? nothing : throw_last_error(call, code)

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
