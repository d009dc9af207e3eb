/* Keras has channels last and ONNX first. Tensors stay moved from one convolution to the next, and
 * constants are rearranged to suit them. */
#include <string.h>

#include "io/keras/builder.h"

int qs_build_reshape(struct qs_keras_builder *b, int x, const int64_t *dims, size_t count)
{
    return qs_build_node(b, "Reshape", QS_INPUTS(x, qs_build_ints(b, dims, count)), nullptr);
}

/* True if only axes of length 1 change places, and a Reshape can say so. */
static bool keeps_memory_order(const struct qs_shape *shape, const int64_t *order, size_t count,
                               int64_t *dims)
{
    int64_t last = -1;

    if (count != (size_t)shape->rank || count == 0 || order[0] != 0)
        return false;
    dims[0] = 0;
    for (size_t i = 1; i < count; i++) {
        if (order[i] < 1 || order[i] >= shape->rank || shape->dim[order[i]] == QS_DYNAMIC)
            return false;
        dims[i] = (int64_t)shape->dim[order[i]];
        if (dims[i] != 1 && order[i] < last)
            return false;
        last = dims[i] == 1 ? last : order[i];
    }
    return true;
}

int qs_build_transpose(struct qs_keras_builder *b, int x, const int64_t *order, size_t count)
{
    struct qs_shape shape = qs_build_shape(b, x);
    int64_t dims[QS_MAX_RANK];

    if (keeps_memory_order(&shape, order, count, dims))
        return qs_build_reshape(b, x, dims, count);
    return qs_build_node(b, "Transpose", &x, 1,
                         json_pack("{so}", "perm", qs_json_ints(order, count)));
}

int qs_build_unsqueeze(struct qs_keras_builder *b, int x, int64_t axis)
{
    return qs_build_node(b, "Unsqueeze", QS_INPUTS(x, qs_build_ints(b, &axis, 1)), nullptr);
}

int qs_build_slice(struct qs_keras_builder *b, int x, int64_t axis, int64_t start, int64_t end)
{
    int starts = qs_build_ints(b, &start, 1);
    int ends = qs_build_ints(b, &end, 1);

    return qs_build_node(b, "Slice", QS_INPUTS(x, starts, ends, qs_build_ints(b, &axis, 1)),
                         nullptr);
}

int qs_build_cast(struct qs_keras_builder *b, int x, enum qs_dtype dtype)
{
    if (x == QS_NONE || qs_build_dtype(b, x) == dtype)
        return x;
    return qs_build_map(b, "Cast", &x, 1, json_pack("{si}", "to", (int)qs_type_of(dtype)));
}

int qs_build_arranged(struct qs_keras_builder *b, int x, struct qs_arrangement arrangement)
{
    arrangement.moved = arrangement.moved && qs_build_rank(b, x) >= 3;
    if (qs_build_value(b, x))
        qs_build_value(b, x)->arrangement = arrangement;
    return x;
}

bool qs_build_is_moved(const struct qs_keras_builder *b, int x)
{
    return qs_build_value(b, x) && qs_build_value(b, x)->arrangement.moved;
}

static int64_t flat_channels(const struct qs_keras_builder *b, int x)
{
    return qs_build_value(b, x) ? (int64_t)qs_build_value(b, x)->arrangement.flat_channels : 0;
}

static int in_other_layout(struct qs_keras_builder *b, int x)
{
    bool moved = qs_build_is_moved(b, x);
    int rank = qs_build_rank(b, x);
    int64_t order[QS_MAX_RANK] = {};
    int other_layout = qs_build_value(b, x)->other_layout;

    if (other_layout != QS_NONE)
        return other_layout;
    for (int axis = 1; axis < rank; axis++)
        order[axis] = moved ? axis + 1 : axis - 1;
    order[moved ? rank - 1 : 1] = moved ? 1 : rank - 1;
    other_layout = qs_build_transpose(b, x, order, (size_t)rank);
    if (b->failed)
        return QS_NONE;
    qs_build_value(b, other_layout)->other_layout = x;
    qs_build_value(b, x)->other_layout = other_layout;
    return qs_build_arranged(b, other_layout, (struct qs_arrangement){.moved = !moved});
}

int qs_build_unflattened(struct qs_keras_builder *b, int x)
{
    int64_t channels = flat_channels(b, x);

    if (!channels)
        return x;
    x = qs_build_reshape(b, x, QS_LIST(int64_t, 0, channels, -1));
    x = qs_build_transpose(b, x, QS_LIST(int64_t, 0, 2, 1));
    return qs_build_reshape(b, x, QS_LIST(int64_t, 0, -1));
}

int qs_build_plain(struct qs_keras_builder *b, int x)
{
    return qs_build_is_moved(b, x) ? in_other_layout(b, x) : qs_build_unflattened(b, x);
}

int qs_build_moved(struct qs_keras_builder *b, int x)
{
    if (qs_build_rank(b, x) < 3)
        return qs_build_plain(b, x);
    return qs_build_is_moved(b, x) ? x : in_other_layout(b, x);
}

int qs_build_axis(struct qs_keras_builder *b, int x, int64_t axis)
{
    int rank = qs_build_rank(b, x);

    if (axis < -rank || axis >= rank) {
        qs_build_fail(b, "a tensor of rank %d has no axis %" G_GINT64_FORMAT, rank, axis);
        return 0;
    }
    axis += axis < 0 ? rank : 0;
    if (!qs_build_is_moved(b, x) || axis == 0)
        return (int)axis;
    return axis == rank - 1 ? 1 : (int)axis + 1;
}

int qs_build_match_columns(struct qs_keras_builder *b, int x, int rows)
{
    struct qs_shape shape = qs_build_shape(b, rows);
    int64_t channels = flat_channels(b, x);
    int64_t width = shape.rank == 2 ? (int64_t)shape.dim[1] : 1;

    if (!channels)
        return rows;
    rows = qs_build_reshape(b, rows, QS_LIST(int64_t, -1, channels, width));
    rows = qs_build_transpose(b, rows, QS_LIST(int64_t, 1, 0, 2));
    return qs_build_reshape(b, rows, (int64_t[]){-1, width}, shape.rank == 2 ? 2 : 1);
}

void qs_build_align(struct qs_keras_builder *b, int *operands, size_t count)
{
    bool moved = false;
    int rank = 0;

    for (size_t i = 0; i < count; i++)
        rank = MAX(rank, qs_build_rank(b, operands[i]));
    for (size_t i = 0; i < count; i++)
        moved =
            moved || (qs_build_is_moved(b, operands[i]) && qs_build_rank(b, operands[i]) == rank);
    for (size_t i = 0; i < count; i++) {
        int x = operands[i];

        if (!moved || qs_build_rank(b, x) < rank)
            x = qs_build_plain(b, x);
        while (moved && qs_build_rank(b, x) > 0 && qs_build_rank(b, x) < rank)
            x = qs_build_unsqueeze(b, x, 0);
        operands[i] = moved ? qs_build_moved(b, x) : x;
    }
}

static enum qs_dtype common_type(const struct qs_keras_builder *b, const char *op, int x, int y)
{
    enum qs_dtype first = qs_build_dtype(b, x);
    enum qs_dtype second = qs_build_dtype(b, y);

    if (strcmp(op, "And") == 0 || strcmp(op, "Or") == 0)
        return QS_BOOL;
    return first == QS_FLOAT || second == QS_FLOAT ? QS_FLOAT : QS_INT64;
}

int qs_build_binary(struct qs_keras_builder *b, const char *op, int x, int y)
{
    enum qs_dtype dtype = common_type(b, op, x, y);
    int operands[] = {qs_build_cast(b, x, dtype), QS_NONE};

    operands[1] = qs_build_cast(b, y, dtype);
    if (qs_build_rank(b, y) == 0)
        return qs_build_map(b, op, operands, 2, nullptr);
    qs_build_align(b, operands, 2);
    int result = qs_build_node(b, op, operands, 2, nullptr);
    return qs_build_arranged(b, result,
                             (struct qs_arrangement){.moved = qs_build_is_moved(b, operands[1])});
}
