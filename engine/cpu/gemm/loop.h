/* The form of all work on the CPU: loops, whose items threads share out in pieces. A thread does a
 * piece slice by slice, and may leave the rest of it to another after any. */
#ifndef ENGINE_CPU_GEMM_LOOP_H
#define ENGINE_CPU_GEMM_LOOP_H

#include <stdbool.h>
#include <stdint.h>

/* Each thread's workspace. Every method limits its tiles to fit. */
#define WORKSPACE_BYTES (12 << 20)

struct loop_piece {
    int64_t begin, end; /* the items that are left */
    int64_t first, col; /* how far the first of them has got; zeros before it begins */
    char *workspace;    /* page-aligned */
    /* What the next slice needs of the workspace. If IS_RESUMED, nothing else of it is left. */
    int64_t kept_offset, kept_bytes;
    bool is_resumed;
};

struct cpu_loop {
    /* Do the next slice of PIECE: at most a few milliseconds' work. */
    void (*slice)(const void *context, struct loop_piece *piece);
    const void *context;
    int64_t count, grain;
};

static inline void piece_end_item(struct loop_piece *piece)
{
    piece->begin++;
    piece->first = piece->col = piece->kept_bytes = 0;
}

#endif
