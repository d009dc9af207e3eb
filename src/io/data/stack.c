/* Samples that were stored one by one, as the rows of one array: either arrays of one file, or the
 * arrays of one name in a folder's .npy and .npz files. */
#include <string.h>

#include "base/memory.h"
#include "io/data/folder.h"

struct stack {
    GPtrArray *members;
    char **names;
};

/* Past the cache of blocks, or each member would keep its sample in memory. */
static int load_whole(const struct qs_array *member, bool with_data, struct qs_sample *row,
                      struct qs_error *err)
{
    size_t rows = qs_array_rows(member);

    *row = (struct qs_sample){.element = member->element, .shape = member->shape};
    if (member->shape.rank == QS_MAX_RANK)
        return qs_error_set(err, "its rank is past the limit of %d", QS_MAX_RANK - 1);
    if (qs_shape_count(&member->shape) == 0)
        return qs_error_set(err, "its shape %s is empty", qs_shape_text(&member->shape).text);
    if (!with_data)
        return 0;
    row->data = qs_alloc(rows, qs_array_row_bytes(member), err);
    return row->data ? member->load(member, 0, rows, row->data, err) : -1;
}

static struct qs_shape stacked_shape(const struct qs_array *first, size_t count)
{
    struct qs_shape shape = {MIN(first->shape.rank + 1, QS_MAX_RANK), {count}};

    memcpy(shape.dim + 1, first->shape.dim, (size_t)(shape.rank - 1) * sizeof *shape.dim);
    return shape;
}

static int load_member(const struct qs_array *array, size_t number, bool with_data,
                       struct qs_sample *row, struct qs_error *err)
{
    const struct stack *stack = array->context;

    return load_whole(stack->members->pdata[number], with_data, row, err);
}

static void free_stack(void *context)
{
    struct stack *stack = context;

    for (size_t i = 0; i < stack->members->len; i++)
        qs_array_free(stack->members->pdata[i]);
    g_ptr_array_unref(stack->members);
    g_free((void *)stack->names);
    g_free(stack);
}

static int compare_members(const void *a, const void *b)
{
    return qs_compare_numbered((*(struct qs_array *const *)a)->name,
                               (*(struct qs_array *const *)b)->name);
}

/* In one pass, as there may be 100,000. */
static void take_out(GPtrArray *arrays, GHashTable *members)
{
    size_t count;
    g_autofree void **all = g_ptr_array_steal(arrays, &count);

    for (size_t i = 0; i < count; i++)
        if (!g_hash_table_contains(members, all[i]))
            g_ptr_array_add(arrays, all[i]);
}

struct qs_array *qs_stack_arrays(struct qs_collection *collection, GPtrArray *pool,
                                 GPtrArray *members, const char *name)
{
    g_autoptr(GHashTable) taken = g_hash_table_new(nullptr, nullptr);
    struct stack *stack = g_new(struct stack, 1);

    *stack = (struct stack){g_ptr_array_ref(members), g_new(char *, members->len)};
    g_ptr_array_sort(members, compare_members);
    for (size_t i = 0; i < members->len; i++) {
        stack->names[i] = ((struct qs_array *)members->pdata[i])->name;
        g_hash_table_add(taken, members->pdata[i]);
    }
    take_out(collection->arrays, taken);
    take_out(pool, taken);

    const struct qs_array *first = members->pdata[0];
    struct qs_array *array = qs_array_new(&(struct qs_array){
        .name = (char *)name,
        .element = first->element,
        .shape = stacked_shape(first, members->len),
        .load_row = load_member,
        .row_names = stack->names,
        .context = stack,
        .free_context = free_stack,
    });
    g_ptr_array_add(collection->arrays, array);
    return array;
}

/* The array of a .npy file has the file's name, which differs from one sample to the next. */
static const char *member_name(const struct qs_collection *file, const struct qs_array *member)
{
    return g_str_has_suffix(file->file, ".npz") ? member->name : "sample";
}

static struct qs_collection *open_file(const struct qs_folder *folder, size_t number,
                                       struct qs_error *err)
{
    g_autofree char *path = qs_folder_path(folder, number, err);
    g_autoptr(qs_collection) file = path ? qs_collection_open_file(path, err) : nullptr;

    if (file && file->arrays->len == 0) {
        qs_error_set(err, "%s",
                     file->refusals->len ? (char *)file->refusals->pdata[0] : "it has no arrays");
        return nullptr;
    }
    return g_steal_pointer(&file);
}

static int load_file(const struct qs_array *array, size_t number, bool with_data,
                     struct qs_sample *row, struct qs_error *err)
{
    g_autoptr(qs_collection) file = open_file(array->context, number, err);

    if (!file)
        return -1;
    for (size_t i = 0; i < file->arrays->len; i++)
        if (strcmp(member_name(file, file->arrays->pdata[i]), array->name) == 0)
            return load_whole(file->arrays->pdata[i], with_data, row, err);
    return qs_error_set(err, "it has no such array, as %s has", array->row_names[0]);
}

int qs_collect_files(struct qs_collection *collection, struct qs_error *err)
{
    const GPtrArray *files = collection->folder->files;
    g_autoptr(qs_collection) first = open_file(collection->folder, 0, err);

    if (!first)
        return qs_error_prefix(err, "%s", (char *)files->pdata[0]);
    for (size_t i = 0; i < first->arrays->len; i++) {
        const struct qs_array *member = first->arrays->pdata[i];

        g_ptr_array_add(collection->arrays, qs_array_new(&(struct qs_array){
                                                .name = (char *)member_name(first, member),
                                                .element = member->element,
                                                .shape = stacked_shape(member, files->len),
                                                .load_row = load_file,
                                                .row_names = (char *const *)files->pdata,
                                                .context = collection->folder,
                                            }));
    }
    g_ptr_array_extend_and_steal(collection->refusals, g_ptr_array_ref(first->refusals));
    return 0;
}
