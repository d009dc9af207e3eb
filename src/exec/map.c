#include "exec/map.h"

#include "base/memory.h"
#include "cluster/collectives.h"

struct schedule {
    const struct qs_map *map;
    struct qs_share own;
    size_t per_task;
};

static int work(void *context, int, size_t task, struct qs_error *err)
{
    const struct schedule *s = context;
    size_t first = s->own.first + task * s->per_task;

    return s->map->work(s->map->context,
                        (struct qs_span){first, MIN(first + s->per_task, s->own.end)}, err);
}

int qs_map_run(const struct qs_map *map, const struct qs_job *job, struct qs_error *err)
{
    struct qs_share own = qs_cluster_share(map->count);
    size_t count = own.end - own.first;
    /* An even number of spans, so that two threads finish together. */
    size_t spans = qs_round_up(MAX(qs_divide_up(count, map->per_task), 1), 2);
    struct schedule schedule = {map, own, MAX(qs_divide_up(count, spans), 1)};
    struct qs_tasks tasks = {qs_divide_up(count, schedule.per_task), work, .context = &schedule,
                             .from = map->progress, .to = map->progress};

    if (map->work && qs_job_run(job, &tasks, err) < 0)
        return -1;
    for (size_t i = 0; i < G_N_ELEMENTS(map->results) && map->results[i].data; i++)
        if (qs_cluster_gather(map->results[i].data, map->count, map->results[i].size, err) < 0)
            return -1;
    return 0;
}
