#include "exec/cache.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

struct slot {
    GArray *parked;
    size_t bytes; /* that it holds in memory */
    bool spilled; /* then the tensors have no data, and lie one after another in the file */
    size_t offset, room;
};

struct qs_cache {
    struct slot *slots;
    size_t slot_count;
    pthread_mutex_t lock; /* for what follows */
    size_t budget, used;
    int file;
    size_t file_size;
};

struct qs_cache *qs_cache_new(size_t slot_count, size_t budget)
{
    struct qs_cache *cache = g_new(struct qs_cache, 1);

    *cache = (struct qs_cache){.slots = g_new0(struct slot, slot_count),
                               .slot_count = slot_count,
                               .budget = budget,
                               .file = -1};
    pthread_mutex_init(&cache->lock, nullptr);
    for (size_t i = 0; i < slot_count; i++)
        cache->slots[i].parked = g_array_new(false, false, sizeof(struct qs_parked));
    return cache;
}

static struct qs_tensor *tensor_at(const struct slot *slot, guint index)
{
    return &g_array_index(slot->parked, struct qs_parked, index).tensor;
}

void qs_cache_free(struct qs_cache *cache)
{
    if (!cache)
        return;
    for (struct slot *slot = cache->slots; slot < cache->slots + cache->slot_count; slot++) {
        for (guint i = 0; i < slot->parked->len; i++)
            g_free(tensor_at(slot, i)->data);
        g_array_unref(slot->parked);
    }
    if (cache->file >= 0)
        close(cache->file);
    pthread_mutex_destroy(&cache->lock);
    g_free(cache->slots);
    g_free(cache);
}

/* /tmp is often in memory, which is what has run out. */
static const char *spill_folder(void)
{
    const char *folder = getenv("TMPDIR");

    return folder && *folder ? folder : "/var/tmp";
}

static int spill_failed(struct qs_error *err)
{
    return qs_error_set(err,
                        "the activations exceed the memory limit and cannot spill to %s: %s; raise "
                        "--memory, lower --samples or set TMPDIR",
                        spill_folder(), g_strerror(errno));
}

/* Decides where the slot's tensors go. The lock is held. */
static int find_room(struct qs_cache *cache, struct slot *slot, size_t bytes, struct qs_error *err)
{
    slot->spilled = cache->used + bytes > cache->budget;
    slot->bytes = slot->spilled ? 0 : bytes;
    cache->used += slot->bytes;
    if (slot->spilled && cache->file < 0) {
        g_autofree char *path = g_build_filename(spill_folder(), "quantscope-XXXXXX", nullptr);

        cache->file = g_mkstemp(path);
        if (cache->file < 0)
            return spill_failed(err);
        unlink(path);
    }
    if (slot->spilled && bytes > slot->room) {
        slot->offset = cache->file_size;
        slot->room = bytes;
        cache->file_size += bytes;
    }
    return 0;
}

static int transfer(int file, struct qs_tensor *tensor, size_t *offset, bool writing,
                    struct qs_error *err)
{
    char *data = tensor->data;

    for (size_t left = qs_tensor_bytes(tensor); left;) {
        ssize_t done = writing ? pwrite(file, data, left, (off_t)*offset)
                               : pread(file, data, left, (off_t)*offset);

        if (done <= 0)
            return spill_failed(err);
        data += done;
        *offset += (size_t)done;
        left -= (size_t)done;
    }
    return 0;
}

int qs_cache_store(struct qs_cache *cache, size_t index, struct qs_machine *machine,
                   struct qs_error *err)
{
    struct slot *slot = &cache->slots[index];
    size_t bytes = 0;

    qs_machine_park(machine, slot->parked);
    for (guint i = 0; i < slot->parked->len; i++)
        bytes += g_array_index(slot->parked, struct qs_parked, i).capacity;
    pthread_mutex_lock(&cache->lock);
    int rc = find_room(cache, slot, bytes, err);
    pthread_mutex_unlock(&cache->lock);

    size_t offset = slot->offset;
    for (guint i = 0; rc == 0 && slot->spilled && i < slot->parked->len; i++) {
        rc = transfer(cache->file, tensor_at(slot, i), &offset, true, err);
        g_clear_pointer(&tensor_at(slot, i)->data, g_free);
    }
    return rc;
}

int qs_cache_load(struct qs_cache *cache, size_t index, struct qs_machine *machine,
                  struct qs_error *err)
{
    struct slot *slot = &cache->slots[index];
    size_t offset = slot->offset;

    if (!slot->spilled) {
        pthread_mutex_lock(&cache->lock);
        cache->used -= slot->bytes;
        pthread_mutex_unlock(&cache->lock);
        qs_machine_unpark(machine, slot->parked);
        return 0;
    }
    qs_machine_clear(machine);
    for (guint i = 0; i < slot->parked->len; i++) {
        const struct qs_parked *parked = &g_array_index(slot->parked, struct qs_parked, i);
        struct qs_tensor *tensor = qs_machine_define(machine, parked->value, &parked->tensor, err);

        if (!tensor || transfer(cache->file, tensor, &offset, false, err) < 0)
            return -1;
    }
    g_array_set_size(slot->parked, 0);
    return 0;
}
