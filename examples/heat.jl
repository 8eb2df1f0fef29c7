# The heat equation on a plate, with halo exchange, checked against the serial result.
#
#     gaspi_run -n 4 julia heat.jl
#
# Each rank owns a band of columns, between two halo columns that its neighbours write.

using GPI2: GASPI

const ROWS, COLUMNS_PER_RANK, STEPS = 128, 32, 100

"Heats a chessboard of squares inside the border of `band`, whose columns follow the plate's first `skipped`."
function heat_up!(band, skipped)
    for column in 2:size(band, 2)-1, row in 2:size(band, 1)-1
        band[row, column] = iseven(row ÷ 13 + (skipped + column) ÷ 17) ? 100 : 0
    end
    return band
end

function update!(next, old, columns)
    for j in columns, i in 2:size(old, 1)-1
        next[i, j] = (old[i, j] + old[i-1, j] + old[i+1, j] + old[i, j-1] + old[i, j+1]) / 5
    end
end

function solve_serially(columns)
    old, next = heat_up!(zeros(ROWS + 2, columns + 2), 0), zeros(ROWS + 2, columns + 2)
    for _ in 1:STEPS
        update!(next, old, 2:columns+1)
        old, next = next, old
    end
    return old
end

function solve(rank, ranks)
    first, last = 2, COLUMNS_PER_RANK + 1
    # Steps take turns on two segments, so a neighbour that is one step ahead overwrites nothing.
    old, next = (GASPI.Segment{Float64}(ROWS + 2, COLUMNS_PER_RANK + 2) for _ in 1:2)
    heat_up!(old, rank * COLUMNS_PER_RANK)
    has_left, has_right = rank > 0, rank < ranks - 1
    for _ in 1:STEPS
        @views has_left && GASPI.write!(GASPI.at(old, rank - 1)[:, end], old[:, first]; notify = 0)
        @views has_right && GASPI.write!(GASPI.at(old, rank + 1)[:, 1], old[:, last]; notify = 1)
        update!(next, old, first+1:last-1)
        for _ in 1:has_left+has_right
            GASPI.take_notification!(old, 0:1)
        end
        update!(next, old, (first, last))
        GASPI.wait()
        old, next = next, old
    end
    return old[:, first:last]
end

wrong = GASPI.job() do
    rank, ranks = GASPI.rank(), GASPI.nranks()
    band = solve(rank, ranks)
    serial = solve_serially(ranks * COLUMNS_PER_RANK)[:, rank*COLUMNS_PER_RANK .+ (2:COLUMNS_PER_RANK+1)]
    wrong = GASPI.allreduce(+, count(band .!= serial))
    if rank == 0
        println("heat: $ROWS x $(ranks * COLUMNS_PER_RANK) cells, $STEPS steps on $ranks rank", ranks == 1 ? "" : "s")
        println("heat: ", wrong == 0 ? "every cell matches" : "$wrong cells differ from", " the serial result")
    end
    wrong
end
exit(wrong == 0 ? 0 : 1)
