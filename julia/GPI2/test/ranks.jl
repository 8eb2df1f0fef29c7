using GPI2: GASPI
using Test

GASPI.init()
const rank, ranks = GASPI.rank(), GASPI.nranks()
const next, previous = mod(rank + 1, ranks), mod(rank - 1, ranks)

@testset "rank $rank" begin
    segment = GASPI.Segment([rank, -1])
    GASPI.write!(GASPI.at(segment, next)[2], view(segment, 1:1); notify = 0)
    GASPI.take_notification!(segment, 0)
    GASPI.wait()
    @test segment == [rank, previous]
    @test GASPI.allreduce(+, 1) == ranks
    @test GASPI.broadcast_object("from rank $rank", 0) == "from rank 0"
end
