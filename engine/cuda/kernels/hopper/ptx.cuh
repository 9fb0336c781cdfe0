/* Hopper's barriers, clusters and tensor copies (TMA). Shared addresses are 32-bit offsets. */
#ifndef ENGINE_CUDA_KERNELS_HOPPER_PTX_CUH
#define ENGINE_CUDA_KERNELS_HOPPER_PTX_CUH

#include <cuda.h>

#include "engine/cuda/kernels/launch.cuh"

constexpr int WARPGROUP = 4 * WARP;
/* Tiles in shared memory are lines of this many bytes, their 16-byte chunks XORed with line % 8. */
constexpr int SWIZZLE_BYTES = 128, SWIZZLE_REPEAT = 8 * SWIZZLE_BYTES;

/* True in one lane of a converged warp, always the same one. */
static DEVICE bool elect_one()
{
    uint32_t elected;
    asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
                 : "=r"(elected));
    return elected;
}

static DEVICE void barrier_init(uint32_t barrier, int arrivals)
{
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals));
}

/* Arrive, and make the phase wait for BYTES more from tensor copies. */
static DEVICE void barrier_expect(uint32_t barrier, int bytes)
{
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
                 : "memory");
}

static DEVICE void barrier_arrive(uint32_t barrier)
{
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

/* Arrive once all that this thread has begun by cp.async has landed. */
static DEVICE void barrier_arrive_after_copies(uint32_t barrier)
{
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(barrier) : "memory");
}

/* Arrive on BARRIER in the cluster's block of that RANK. */
static DEVICE void barrier_arrive(uint32_t barrier, int rank)
{
    asm volatile("{ .reg .b32 there; mapa.shared::cluster.u32 there, %0, %1;"
                 "mbarrier.arrive.shared::cluster.b64 _, [there]; }" ::"r"(barrier),
                 "r"(rank)
                 : "memory");
}

static DEVICE bool barrier_has_passed(uint32_t barrier, int parity)
{
    uint32_t passed;
    asm volatile("{ .reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], %2;"
                 "selp.u32 %0, 1, 0, p; }"
                 : "=r"(passed)
                 : "r"(barrier), "r"(parity)
                 : "memory");
    return passed;
}

/* Each try sleeps for a while. A pipeline that has stuck faults instead of hanging the card: by a
 * store to address 0, since with a trap in the kernel ptxas disregards setmaxnreg's larger budget.
 */
static DEVICE void barrier_wait(uint32_t barrier, int parity)
{
    asm volatile("{ .reg .pred passed, stuck; .reg .u32 tries; mov.u32 tries, 0;"
                 "mbarrier.try_wait.parity.shared::cta.b64 passed, [%0], %1;"
                 "@passed bra done;"
                 "again: add.u32 tries, tries, 1; setp.eq.u32 stuck, tries, 1 << 24;"
                 "@stuck st.global.u32 [%2], tries;"
                 "mbarrier.try_wait.parity.shared::cta.b64 passed, [%0], %1;"
                 "@!passed bra again; done: }" ::"r"(barrier),
                 "r"(parity), "l"(0UL)
                 : "memory");
}

/* Make initialised barriers visible to the whole cluster, and wait for all of it. */
static DEVICE void cluster_publish_barriers()
{
    asm volatile("fence.mbarrier_init.release.cluster;"
                 "barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;" ::
                     : "memory");
}

/* One of two consumer warpgroups signals and goes on, and the other, the WAITER, waits. */
static DEVICE void consumers_signal(int waiter)
{
    asm volatile("bar.arrive %0, %1;" ::"r"(1 + waiter), "n"(2 * WARPGROUP));
}

static DEVICE void consumers_wait(int waiter)
{
    asm volatile("bar.sync %0, %1;" ::"r"(1 + waiter), "n"(2 * WARPGROUP));
}

template <int REGISTERS>
static DEVICE void registers_shrink()
{
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

template <int REGISTERS>
static DEVICE void registers_grow()
{
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

/* The corner of a box in a tensor map: along a line, which line, the batch, and the piece of an
 * f32. */
struct Box {
    int along, line, inner, outer, piece;
};

static DEVICE void tma_prefetch_map(const CUtensorMap *map)
{
    asm volatile("prefetch.tensormap [%0];" ::"l"(map));
}

/* With no cache hint: any hint makes a box that many blocks read markedly slower. */
static DEVICE void tma_load(uint32_t to, const CUtensorMap *map, Box box, uint32_t barrier)
{
    asm volatile("cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3, %4, %5, %6}], [%7];" ::"r"(to),
                 "l"(map), "r"(box.along), "r"(box.line), "r"(box.inner), "r"(box.outer),
                 "r"(box.piece), "r"(barrier)
                 : "memory");
}

static DEVICE void tma_prefetch(const CUtensorMap *map, Box box)
{
    asm volatile(
        "cp.async.bulk.prefetch.tensor.5d.L2.global [%0, {%1, %2, %3, %4, %5}];" ::"l"(map),
        "r"(box.along), "r"(box.line), "r"(box.inner), "r"(box.outer), "r"(box.piece));
}

/* Like tma_load, to the same addresses in each of the cluster's blocks that has a bit in RANKS. */
static DEVICE void tma_multicast(uint32_t to, const CUtensorMap *map, Box box, uint32_t barrier,
                                 uint32_t ranks)
{
    asm volatile("cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 ".multicast::cluster [%0], [%1, {%2, %3, %4, %5, %6}], [%7], %8;" ::"r"(to),
                 "l"(map), "r"(box.along), "r"(box.line), "r"(box.inner), "r"(box.outer),
                 "r"(box.piece), "r"(barrier), "h"((uint16_t)ranks)
                 : "memory");
}

struct Pixel {
    int across, down, image;
};

/* In im2col mode: from CHANNEL on, what lies (ACROSS, DOWN) from each window's start, for the run
 * of windows whose first starts at START. */
static DEVICE void tma_load_windows(uint32_t to, const CUtensorMap *map, int channel, Pixel start,
                                    int across, int down, uint32_t barrier)
{
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.im2col"
        ".mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8};" ::"r"(to),
        "l"(map), "r"(channel), "r"(start.across), "r"(start.down), "r"(start.image), "r"(barrier),
        "h"((uint16_t)across), "h"((uint16_t)down)
        : "memory");
}

/* Let tensor copies see what this thread wrote to shared memory. */
static DEVICE void tma_fence()
{
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

static DEVICE void tma_store(const CUtensorMap *map, Box box, uint32_t from)
{
    asm volatile("cp.async.bulk.tensor.5d.global.shared::cta.bulk_group"
                 " [%0, {%1, %2, %3, %4, %5}], [%6]; cp.async.bulk.commit_group;" ::"l"(map),
                 "r"(box.along), "r"(box.line), "r"(box.inner), "r"(box.outer), "r"(box.piece),
                 "r"(from)
                 : "memory");
}

/* Wait until at most PENDING of this thread's stores are still reading shared memory. */
template <int PENDING>
static DEVICE void tma_await_stores()
{
    asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory");
}

/* Where byte OFFSET of a box lies when its lines, of LINE_BYTES, are swizzled. */
template <int LINE_BYTES = SWIZZLE_BYTES>
static DEVICE uint32_t swizzled(uint32_t offset)
{
    return offset ^ (offset >> 3 & (LINE_BYTES - 16));
}

/* Store four 8x8 matrices of 16-bit elements. Lane i says where line i % 8 of matrix i / 8 goes:
 * a row or, with TRANSPOSE, a column. */
template <bool TRANSPOSE>
static DEVICE void store_matrices(uint32_t line, const uint32_t *pairs)
{
#define STMATRIX(SUFFIX)                                                                           \
    asm volatile("stmatrix.sync.aligned.m8n8.x4" SUFFIX                                            \
                 ".shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(line),                                \
                 "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])                        \
                 : "memory")
    if constexpr (TRANSPOSE)
        STMATRIX(".trans");
    else
        STMATRIX("");
}

#endif
