/* Rows of an array, through a small cache of decoded blocks. */
#include "io/data/array.h"

#include <pthread.h>
#include <string.h>

#include "base/memory.h"
#include "base/random.h"

constexpr size_t CACHE_BYTES = (size_t)1 << 20;
constexpr size_t COMPRESSED_CACHE_BYTES = (size_t)16 << 20;
constexpr uint64_t CHOICE_SEED = 1;
constexpr int MIN_BLOCKS = 2;
constexpr int MAX_BLOCKS = 64;

struct block {
    size_t index;
    char *data;
    enum {
        EMPTY,
        LOADING,
        READY,
    } state;
    int users;
    uint64_t last_use;
};

struct qs_block_cache {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    uint64_t clock;
    size_t count;
    struct block blocks[MAX_BLOCKS];
};

size_t qs_array_rows(const struct qs_array *array)
{
    return array->shape.rank > 0 ? array->shape.dim[0] : 1;
}

size_t qs_array_row_bytes(const struct qs_array *array)
{
    return qs_size_multiply(qs_shape_product(&array->shape, 1, array->shape.rank),
                            qs_elements[array->element].size);
}

void qs_sample_clear(struct qs_sample *row)
{
    g_clear_pointer(&row->data, g_free);
}

size_t qs_sample_bytes(const struct qs_sample *row)
{
    return qs_size_multiply(qs_shape_count(&row->shape), qs_elements[row->element].size);
}

size_t qs_chosen_sample(size_t index, size_t count, size_t total)
{
    uint64_t state = qs_random_stream(CHOICE_SEED, index);

    return qs_stratified(index, count, total, &state);
}

int qs_compare_numbered(const char *a, const char *b)
{
    for (const char *x = a, *y = b; *x || *y;) {
        char *x_end = (char *)x + 1, *y_end = (char *)y + 1;
        bool digits = g_ascii_isdigit(*x) && g_ascii_isdigit(*y);
        uint64_t first = digits ? g_ascii_strtoull(x, &x_end, 10) : (unsigned char)*x;
        uint64_t second = digits ? g_ascii_strtoull(y, &y_end, 10) : (unsigned char)*y;

        if (first != second)
            return first < second ? -1 : 1;
        x = x_end;
        y = y_end;
    }
    return strcmp(a, b);
}

struct qs_array *qs_array_new(const struct qs_array *description)
{
    struct qs_array *array = g_memdup2(description, sizeof *array);
    size_t block_bytes = qs_size_multiply(array->block_rows, qs_array_row_bytes(array));
    size_t room = array->compressed ? COMPRESSED_CACHE_BYTES : CACHE_BYTES;

    array->name = g_strdup(description->name);
    if (block_bytes > 0) {
        array->cache = g_new0(struct qs_block_cache, 1);
        array->cache->count = CLAMP(room / block_bytes, MIN_BLOCKS, MAX_BLOCKS);
        pthread_mutex_init(&array->cache->lock, nullptr);
        pthread_cond_init(&array->cache->changed, nullptr);
    }
    return array;
}

void qs_array_free(struct qs_array *array)
{
    if (!array)
        return;
    if (array->cache) {
        for (size_t i = 0; i < array->cache->count; i++)
            g_free(array->cache->blocks[i].data);
        pthread_mutex_destroy(&array->cache->lock);
        pthread_cond_destroy(&array->cache->changed);
        g_free(array->cache);
    }
    if (array->free_context)
        array->free_context(array->context);
    g_free(array->name);
    g_free(array);
}

/* The block that holds `index`, or else the idle one that was used longest ago, or else nullptr. */
static struct block *choose_block(struct qs_block_cache *cache, size_t index)
{
    struct block *oldest = nullptr;

    for (struct block *block = cache->blocks; block < cache->blocks + cache->count; block++) {
        if (block->state != EMPTY && block->index == index)
            return block;
        if (block->users == 0 && (!oldest || block->last_use < oldest->last_use))
            oldest = block;
    }
    return oldest;
}

/* A block in state LOADING is the caller's to fill. */
static struct block *take_block(struct qs_block_cache *cache, size_t index)
{
    struct block *block;

    pthread_mutex_lock(&cache->lock);
    while (!(block = choose_block(cache, index)) || block->state == LOADING)
        pthread_cond_wait(&cache->changed, &cache->lock);
    if (block->state == EMPTY || block->index != index) {
        block->state = LOADING;
        block->index = index;
    }
    block->users++;
    block->last_use = ++cache->clock;
    pthread_mutex_unlock(&cache->lock);
    return block;
}

static void return_block(struct qs_block_cache *cache, struct block *block, bool filled)
{
    pthread_mutex_lock(&cache->lock);
    if (block->state == LOADING)
        block->state = filled ? READY : EMPTY;
    block->users--;
    pthread_cond_broadcast(&cache->changed);
    pthread_mutex_unlock(&cache->lock);
}

static int fill_block(const struct qs_array *array, struct block *block, struct qs_error *err)
{
    size_t first = block->index * array->block_rows;
    size_t rows = qs_array_rows(array);

    if (!block->data)
        block->data = qs_alloc(MIN(array->block_rows, rows), qs_array_row_bytes(array), err);
    if (!block->data)
        return -1;
    return array->load(array, first, MIN(array->block_rows, rows - first), block->data, err);
}

int qs_array_read(const struct qs_array *array, size_t first, size_t count, void *to,
                  struct qs_error *err)
{
    size_t row_bytes = qs_array_row_bytes(array);

    if (!array->cache)
        return row_bytes && count ? array->load(array, first, count, to, err) : 0;
    for (size_t done = 0; done < count;) {
        size_t offset = (first + done) % array->block_rows;
        size_t rows = MIN(count - done, array->block_rows - offset);
        struct block *block = take_block(array->cache, (first + done) / array->block_rows);
        bool filled = block->state == READY || fill_block(array, block, err) == 0;

        if (filled)
            memcpy((char *)to + done * row_bytes, block->data + offset * row_bytes,
                   rows * row_bytes);
        return_block(array->cache, block, filled);
        if (!filled)
            return -1;
        done += rows;
    }
    return 0;
}

int qs_array_row(const struct qs_array *array, size_t number, bool with_data, struct qs_sample *row,
                 struct qs_error *err)
{
    if (array->load_row)
        return array->load_row(array, number, with_data, row, err) < 0
                   ? qs_error_prefix(err, "%s", array->row_names[number])
                   : 0;
    *row =
        (struct qs_sample){.element = array->element, .shape.rank = MAX(array->shape.rank - 1, 0)};
    memcpy(row->shape.dim, array->shape.dim + 1, (size_t)row->shape.rank * sizeof(size_t));
    if (!with_data)
        return 0;
    row->data = qs_alloc(1, qs_array_row_bytes(array), err);
    return row->data ? qs_array_read(array, number, 1, row->data, err) : -1;
}
