// ---- C[M,N] = A[M,K] x B[K,N] + bias[N], in tiles of M0 x N0 and passes of depth K0.

#define LINE 16  // floats in a cache line

// Floats from an element of A or B to the one in the next row, column or step of the sum.
#define A_ROW (TRANS_A ? 1 : K)
#define A_STEP (TRANS_A ? M : 1)
#define B_COLUMN (TRANS_B ? K : 1)
#define B_STEP (TRANS_B ? 1 : N)

// One thread's task. The pointers are those of its first row and column.
struct tile {
    const float *a, *b, *bias;
    float *c, *scratch;
    int64_t rows, columns;
    int b_is_packed;
    const struct tile *following;  // the one this thread is likely to take next, or NULL
};

// `ahead` floats past p may lie outside the array, so the address is worked out as an integer.
#define FETCH(p, ahead, level) \
    __builtin_prefetch((const void *)((uintptr_t)(p) + sizeof(float) * (ahead)), 0, 4 - (level))

// `count` floats: a whole vector, or what is left of a row.
INLINE vec load(const float *p, int64_t count) {
    return count >= LANES ? vload(p) : vload_first(p, count);
}

// For an operand that is used several times. On x86, GCC would load it anew for each use.
INLINE vec load_once(const float *p, int64_t count) {
    vec v = load(p, count);
#if defined(__AVX512F__) || (defined(__AVX__) && LANES <= 8)
    __asm__("" : "+v"(v));
#endif
    return v;
}

INLINE void store(float *p, vec v, int64_t count) {
    if (count >= LANES) vstore(p, v);
    else vstore_first(p, v, count);
}

INLINE void copy(float *to, const float *from, int64_t count) {
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) vstore(to + i, vload(from + i));
    if (i < count) vstore_first(to + i, vload_first(from + i, count - i), count - i);
}
