"A C enum. Unlike a `Base.Enum`, it holds any integer, and two names may share a value."
abstract type CEnum{T<:Integer} end

"The `name => value` pairs of an enum type, in the header's order."
function enumerators end

"`@cenum type::Int32 begin NAME = value ... end` defines a `CEnum` and its constants."
macro cenum(declaration, block)
    type, integer = declaration.args
    pairs = [line.args[1] => Core.eval(__module__, line.args[2]) for line in block.args if line isa Expr]
    return esc(quote
        primitive type $type <: CEnum{$integer} 32 end
        $type(value::Integer) = reinterpret($type, convert($integer, value))
        enumerators(::Type{$type}) = $(Tuple(pairs))
        $((:(const $name = $type($value)) for (name, value) in pairs)...)
    end)
end

integer(x::CEnum{T}) where {T} = reinterpret(T, x)

for type in (:Integer, nameof.(Base.BitInteger_types)...)
    @eval Base.$type(x::CEnum) = $type(integer(x))
end
Base.convert(::Type{T}, x::CEnum) where {T<:Integer} = convert(T, integer(x))
Base.convert(::Type{E}, x::Integer) where {E<:CEnum} = E(x)

for operator in (:(==), :isless, :+, :-, :&, :|, :xor)
    @eval begin
        Base.$operator(a::CEnum, b::CEnum) = $operator(integer(a), integer(b))
        Base.$operator(a::CEnum, b::Integer) = $operator(integer(a), b)
        Base.$operator(a::Integer, b::CEnum) = $operator(a, integer(b))
    end
end
Base.hash(x::CEnum, seed::UInt) = hash(integer(x), seed)
Base.broadcastable(x::CEnum) = Ref(x)
Base.instances(::Type{E}) where {E<:CEnum} = map(E ∘ last, enumerators(E))

function Base.Symbol(x::CEnum)
    for (name, value) in enumerators(typeof(x))
        value == integer(x) && return name
    end
    return Symbol(nameof(typeof(x)), '(', integer(x), ')')
end

Base.show(io::IO, x::CEnum) = print(io, Symbol(x))
Base.show(io::IO, ::MIME"text/plain", x::CEnum) = print(io, x, "::", nameof(typeof(x)), " = ", integer(x))
