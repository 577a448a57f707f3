/* Transposes a matrix in tiles, checks the result, and prints the time. */
#define _POSIX_C_SOURCE 199309L
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

/* A trial gives its tiles as flags, and a real build in the header that tiletune writes. */
#ifndef TILETUNE_TILE_ROWS
#include "tiletune.h"
#endif

#define RUNS 7

static size_t N;

static size_t smaller(size_t a, size_t b) { return a < b ? a : b; }

static void transpose(const float *restrict a, float *restrict b) {
    for (size_t top = 0; top < N; top += TILETUNE_TILE_ROWS) {
        for (size_t left = 0; left < N; left += TILETUNE_TILE_COLS) {
            size_t bottom = smaller(top + TILETUNE_TILE_ROWS, N);
            size_t right = smaller(left + TILETUNE_TILE_COLS, N);
#if defined TILETUNE_INNER_IS_COLS || defined INNER_cols
            for (size_t i = top; i < bottom; i++)
                for (size_t j = left; j < right; j++) b[j * N + i] = a[i * N + j];
#else
            for (size_t j = left; j < right; j++)
                for (size_t i = top; i < bottom; i++) b[j * N + i] = a[i * N + j];
#endif
        }
    }
}

static double now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

int main(int count, char **arguments) {
    N = count == 2 ? strtoul(arguments[1], NULL, 10) : 0;
    if (!N) {
        fputs("usage: transpose N\n", stderr);
        return 1;
    }
    float *a = malloc(N * N * sizeof *a), *b = calloc(N * N, sizeof *b);
    if (!a || !b) {
        fputs("out of memory\n", stderr);
        return 1;
    }
    for (size_t i = 0; i < N * N; i++) a[i] = (float)(i % 1000003 + 1);

    double best_us = 0;
    for (int run = 0; run < RUNS; run++) {
        double start_us = now_us();
        transpose(a, b);
        double time_us = now_us() - start_us;
        if (run == 0 || time_us < best_us) best_us = time_us;
    }

    /* A non-zero exit fails the trial, so a wrong kernel cannot win. */
    for (size_t i = 0; i < N; i++)
        for (size_t j = 0; j < N; j++)
            if (b[j * N + i] != a[i * N + j]) {
                fprintf(stderr, "wrong output at row %zu, column %zu\n", j, i);
                return 1;
            }
    printf("time_us=%.3f\n", best_us);
    free(a);
    free(b);
    return 0;
}
