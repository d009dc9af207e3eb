/* Seeded random numbers that are the same on every machine and in every release (SplitMix64). */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* The state is any number; start it with the seed. */
static inline uint64_t qs_random_next(uint64_t *state)
{
    uint64_t z = *state += 0x9e3779b97f4a7c15U;

    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9U;
    z = (z ^ (z >> 27)) * 0x94d049bb133111ebU;
    return z ^ (z >> 31);
}

/* The state of an independent stream, so that each task can have its own. */
static inline uint64_t qs_random_stream(uint64_t seed, uint64_t stream)
{
    uint64_t state = qs_random_next(&seed) ^ stream;

    return qs_random_next(&state);
}

/* A hash that has taken in one more number. */
static inline uint64_t qs_mix(uint64_t hash, double value)
{
    uint64_t bits;

    memcpy(&bits, &value, sizeof bits);
    return qs_random_stream(hash, bits);
}

/* In [0, 1). */
static inline double qs_random_uniform(uint64_t *state)
{
    return (double)(qs_random_next(state) >> 11) * 0x1p-53;
}

/* A number from the index-th of `parts` even parts of [0, total), where parts <= total. */
static inline size_t qs_stratified(size_t index, size_t parts, size_t total, uint64_t *state)
{
    size_t first = index * total / parts;
    size_t length = (index + 1) * total / parts - first;

    return first + (size_t)((qs_random_next(state) >> 32) * length >> 32);
}
