# A sample sort: every rank starts with random keys, and ends with a sorted part of them all.
#
#     gaspi_run -n 4 julia sample_sort.jl

using GPI2: GASPI

const SAMPLES_PER_RANK = 32

"Gives this rank's part of all ranks' keys. No key in it is larger than any of the next rank."
function sample_sort(keys)
    ranks = GASPI.nranks()
    keys = sort(keys)
    # Evenly spaced samples from every rank show where to cut the range of the keys.
    samples = sort!(GASPI.allgatherv(keys[1:max(1, length(keys) ÷ SAMPLES_PER_RANK):end]))
    isempty(samples) && return keys
    splitters = [samples[cld(part * length(samples), ranks)] for part in 1:ranks-1]
    ends = [0; [searchsortedlast(keys, splitter) for splitter in splitters]; length(keys)]
    return sort!(GASPI.alltoallv(keys, diff(ends)))
end

GASPI.init()
rank, ranks = GASPI.rank(), GASPI.nranks()
unsorted = rand(1:1_000_000, 20_000 * (1 + rank % 3))
sorted = sample_sort(unsorted)

# The check: each part is the stretch of the serial result that follows those of the lower ranks.
last = GASPI.scan(+, length(sorted))
serial = sort!(GASPI.allgatherv(unsorted))
right = sorted == serial[last-length(sorted)+1:last] && (rank < ranks - 1 || last == length(serial))
wrong = GASPI.allreduce(+, Int(!right))
if rank == 0
    println("sample sort: $(length(serial)) keys on $ranks rank", ranks == 1 ? "" : "s")
    println("sample sort: ", wrong == 0 ? "every part matches" : "$wrong parts differ from", " the serial result")
end
wrong == 0 || exit(1)
