using GPI2
using GPI2: GASPI

macro ok(call)
    return :(result = $(esc(call)); result == GASPI_SUCCESS || error($(string(call)), " gave ", result))
end

"The exception that `f` throws."
function thrown(@nospecialize f)
    try
        f()
    catch exception
        return exception
    end
    error("nothing was thrown")
end
