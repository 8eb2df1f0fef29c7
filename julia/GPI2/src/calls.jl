# How a C prototype becomes a Julia function.

"The bound C functions, and where the loaded library has them (null if it does not)."
const SYMBOLS = Symbol[]
const ADDRESSES = Ptr{Cvoid}[]

function add_symbol(name)
    push!(SYMBOLS, name)
    push!(ADDRESSES, C_NULL)
    return length(SYMBOLS)
end

@inline function address(index)
    pointer = @inbounds ADDRESSES[index]
    pointer == C_NULL && missing_symbol(index)
    return pointer
end

has_function(name::Symbol) = ADDRESSES[findfirst(==(name), SYMBOLS)] != C_NULL

@noinline missing_symbol(index) = error("$(library_path()) has no function $(SYMBOLS[index])")

# A plain ccall holds up every other thread's garbage collection until it returns. These calls
# let the collector run instead, which costs so little that all functions use them.
function gc_safe_call(result, names, types)
    if VERSION >= v"1.12"
        arguments = [:($name::$type) for (name, type) in zip(names, types)]
        return :(@ccall gc_safe = true $(Expr(:$, :entry))($(arguments...))::$result)
    end
    # Converting may allocate or throw, so it has to happen before the collector is let in.
    raw = [Symbol(name, :_raw) for name in names]
    return quote
        $((:($name = Base.cconvert($type, $name)) for (name, type) in zip(names, types))...)
        GC.@preserve $(names...) begin
            $((:($r = Base.unsafe_convert($type, $name)) for (r, name, type) in zip(raw, names, types))...)
            gc_state = ccall(:jl_gc_safe_enter, Int8, ())
            returned = ccall(entry, $result, ($(types...),), $(raw...))
            ccall(:jl_gc_safe_leave, Cvoid, (Int8,), gc_state)
        end
        returned
    end
end

"Splits `name(parameter::Type, ...)::Result`. The result is `gaspi_return_t` if none is given."
function split_prototype(prototype)
    call, result = Meta.isexpr(prototype, :(::)) ? prototype.args : (prototype, :gaspi_return_t)
    parameters = call.args[2:end]
    return call.args[1], result, [p.args[1] for p in parameters], [p.args[2] for p in parameters]
end

"The calls that free segments. A `GASPI.Segment` must not go on using that memory."
const FREEING_CALLS = (:gaspi_proc_term, :gaspi_segment_delete)

"Defines `gaspi_X` and `pgaspi_X` for each prototype of a block. Their arguments are untyped."
macro bind(block)
    definitions = Expr(:toplevel)
    for prototype in block.args
        prototype isa Expr || continue
        name, result, names, types = split_prototype(prototype)
        parameters = join(("$parameter::$type" for (parameter, type) in zip(names, types)), ", ")
        for symbol in (name, Symbol(:p, name))
            help = "    $symbol($parameters)::$result\n\nCalls the C function. The headers document `$name`."
            push!(definitions.args, :(@doc $help @inline function $symbol($(names...))
                entry = address($(add_symbol(symbol)))
                returned = $(gc_safe_call(result, names, types))
                $(name in FREEING_CALLS ? :(GASPI.close_deleted_segments()) : nothing)
                return returned
            end))
        end
    end
    return esc(definitions)
end

"The C type of an argument that is passed through `...`."
variadic_type(::Type{<:AbstractString}) = Cstring
variadic_type(::Type{Symbol}) = Cstring
variadic_type(::Type{<:AbstractFloat}) = Cdouble
variadic_type(::Type{<:Union{Bool,Char,Int8,UInt8,Int16,UInt16,CEnum}}) = Cint
variadic_type(::Type{T}) where {T} = T

"A call of a function that takes the `fixed` parameters and then `arguments` through `...`."
function variadic_call(index, fixed, arguments)
    rest = Expr[:(arguments[$i]::$(variadic_type(type))) for (i, type) in enumerate(arguments)]
    # @ccall refuses an empty variadic part, and printf ignores a spare argument.
    isempty(rest) && push!(rest, :(0::Cint))
    return :(entry = address($index); @ccall $(Expr(:$, :entry))($(fixed...); $(rest...))::Cvoid)
end
