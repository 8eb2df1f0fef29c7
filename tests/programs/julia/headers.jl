# Holds the package to the headers: julia headers.jl INCLUDE_FOLDER SCRATCH_FOLDER
# It writes what the package believes as a C program, and lets the C compiler judge.

using GPI2

const INCLUDE, SCRATCH = ARGS
const PRELUDE = join("#include <$file>\n" for file in readdir(INCLUDE) if endswith(file, ".h"))
const HEADERS = read(pipeline(IOBuffer(PRELUDE), `cc -E -dD -P -I$INCLUDE -x c -`), String)
const DECLARED = Set(Symbol(name.match) for name in eachmatch(r"\b(p?gaspi|GASPI)_\w+", HEADERS))
const BOUND = Set(names(GPI2))

# Include guards, the link-time check of the ABI, tags of structs that are known by their typedefs, and what only 1.6.0 exports.
is_needed(name) = !occursin(r"_H$|^gaspi_(rs_message|status|abi|headers_of_\w+)$|gaspi_(delay|notifications_space_size)$", String(name))
unbound = filter(is_needed, setdiff(DECLARED, BOUND))
isempty(unbound) || error("the package lacks ", join(sort!(collect(unbound)), ", "))

const C_NAMES = Dict(:Cvoid => "void", :Cfloat => "float", :Cuint => "unsigned", :Culong => "unsigned long",
    :Cchar => "char", :Cint => "int", :StartRoutine => "void *(*)(void *)")
c_type(type::Symbol) = get(C_NAMES, type, String(type))
c_type(pointer::Expr) = c_type(pointer.args[2]) * " *"

checks = String[]
check(condition) = push!(checks, "CHECK($condition);")

function check_layout(c_name, path, type, offset)
    object = "(*($c_name *)0)$path"
    check("sizeof($object) == $(sizeof(type))")
    check("(char *)&$object - (char *)0 == $offset")
    if type <: Union{Real,GPI2.CEnum}
        check("((__typeof__($object))-1 < (__typeof__($object))1) == $(Int(type <: Union{Signed,AbstractFloat,GPI2.CEnum{Int32}}))")
        check("((__typeof__($object))0.5 == 0.5) == $(Int(type <: AbstractFloat))")
    end
    for (i, field) in enumerate(fieldnames(type))
        check_layout(c_name, "$path.$field", fieldtype(type, i), offset + fieldoffset(type, i))
    end
end

for name in intersect(DECLARED, BOUND)
    value = getglobal(GPI2, name)
    if value isa Type
        check_layout(name == :gaspi_config ? "struct $name" : name, "", value, 0)
    elseif value isa AbstractFloat
        check("(float)$name == $(value)f")
    elseif !(value isa Function)
        check("(unsigned long)$name == $(Integer(value) % UInt64)ul")
    end
end

library = Libc.Libdl.dlopen(GPI2.library_path())
prototypes = 0
for file in ("functions.jl", "extensions.jl"), call in Meta.parseall(read(pkgdir(GPI2, "src", file), String)).args
    Meta.isexpr(call, :macrocall) && call.args[1] == Symbol("@bind") || continue
    for prototype in filter(line -> line isa Expr, call.args[end].args)
        name, result, _, types = GPI2.split_prototype(prototype)
        signature = "$(c_type(result))($(isempty(types) ? "void" : join(c_type.(types), ", ")))"
        for symbol in intersect((name, Symbol(:p, name)), DECLARED)
            check("__builtin_types_compatible_p(__typeof__($symbol), $signature)")
            Libc.Libdl.dlsym(library, symbol)
            global prototypes += 1
        end
        # GPI-2 exports its memory getters without declaring them.
        exported = Libc.Libdl.dlsym(library, name; throw_error = false) !== nothing
        @assert name in DECLARED || !exported || occursin("mem", String(name)) "no header declares $name"
    end
end

# Julia's pointers know no const.
source, program = joinpath(SCRATCH, "check.c"), joinpath(SCRATCH, "check")
write(source, """
    #include <stdio.h>
    #define const
    $PRELUDE
    #define CHECK(...) if (!(__VA_ARGS__)) failed = puts("false: " #__VA_ARGS__)
    int main(void) {
        int failed = 0;
        $(join(checks, '\n'))
        return failed != 0;
    }
    """)
run(`cc -w -I$INCLUDE $source -o $program`)
run(`$program`)
@assert prototypes > 100 "only $prototypes prototypes were checked"
println("the package agrees with the headers")
