# Diffusion in a periodic 3-D box that is cut into uneven blocks, checked against the serial result.
#
#     gaspi_run -n 4 julia halo_3d.jl
#
# Each block has a layer of halo cells, into which its six neighbours write their faces directly.

using GPI2: GASPI

const BOX, STEPS = (23, 19, 17), 10

"The number of blocks along each dimension: the prime factors of `ranks`, dealt out in turn."
function block_counts(ranks, dimension = 1)
    ranks == 1 && return (1, 1, 1)
    factor = first(n for n in 2:ranks if ranks % n == 0)
    return block_counts(ranks ÷ factor, dimension % 3 + 1) .* ntuple(d -> d == dimension ? factor : 1, 3)
end

start(cells) = [Float64((3i + 5j * k) % 11) for i in cells[1], j in cells[2], k in cells[3]]
inner(block) = map(extent -> 2:extent-1, size(block))

"The layer `index` along `dimension` of a block, here or on another rank, without its halo edges."
layer(block, dimension, index) = view(block, ntuple(d -> d == dimension ? (index:index) : inner(block)[d], 3)...)

function update!(next, old)
    for k in inner(old)[3], j in inner(old)[2], i in inner(old)[1]
        next[i, j, k] = (old[i, j, k] + old[i-1, j, k] + old[i+1, j, k] + old[i, j-1, k] + old[i, j+1, k] +
                         old[i, j, k-1] + old[i, j, k+1]) / 7
    end
end

"Runs all steps on the `cells`. Steps take turns on two blocks, so a faster neighbour overwrites nothing."
function solve(fill_halo!, old, next, cells)
    old[inner(old)...] = start(cells)
    for _ in 1:STEPS
        fill_halo!(old)
        update!(next, old)
        old, next = next, old
    end
    return old[inner(old)...]
end

GASPI.init()
rank, ranks = GASPI.rank(), GASPI.nranks()
counts = block_counts(ranks)
place = Tuple(CartesianIndices(counts)[rank+1])
cells = map((n, count, p) -> (p-1)*n÷count+1:p*n÷count, BOX, counts, place)
neighbour(d, step) = LinearIndices(counts)[Base.setindex(place, mod1(place[d] + step, counts[d]), d)...] - 1

block = solve((GASPI.Segment{Float64}(length.(cells) .+ 2) for _ in 1:2)..., cells) do own
    for d in 1:3
        below, above = GASPI.at(own, neighbour(d, -1)), GASPI.at(own, neighbour(d, +1))
        GASPI.write!(layer(below, d, size(below, d)), layer(own, d, 2); notify = 2d - 1)
        GASPI.write!(layer(above, d, 1), layer(own, d, size(own, d) - 1); notify = 2d)
    end
    foreach(face -> GASPI.take_notification!(own, face), 1:6)
    GASPI.wait()
end

serial = solve(zeros(BOX .+ 2), zeros(BOX .+ 2), map(n -> 1:n, BOX)) do box
    for d in 1:3
        copyto!(layer(box, d, BOX[d] + 2), layer(box, d, 2))
        copyto!(layer(box, d, 1), layer(box, d, BOX[d] + 1))
    end
end
wrong = GASPI.allreduce(+, count(block .!= serial[cells...]))
if rank == 0
    println("halo: $(join(BOX, " x ")) cells in $(join(counts, " x ")) blocks, $STEPS steps")
    println("halo: ", wrong == 0 ? "every cell matches" : "$wrong cells differ from", " the serial result")
end
wrong == 0 || exit(1)
