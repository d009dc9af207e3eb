/* The one copy between strided views. */
#include <string.h>

#include "base/vector.h"
#include "quantscope/tensor.h"

constexpr int TILE = 16;

/* Strides in bytes. */
struct axis {
    size_t length;
    ptrdiff_t to, from;
};

/* Orders the axes from the destination's innermost outwards, joining those that run on in both
 * views. Gives their number; the rest of `axes` has length 1. */
static int arrange(struct axis axes[QS_MAX_RANK], const ptrdiff_t *to_strides,
                   const ptrdiff_t *from_strides, const struct qs_shape *shape, size_t size)
{
    struct axis sorted[QS_MAX_RANK];
    int sorted_count = 0;
    int count = 0;

    for (int i = 0; i < shape->rank; i++) {
        struct axis axis = {shape->dim[i], to_strides[i] * (ptrdiff_t)size,
                            from_strides[i] * (ptrdiff_t)size};
        int place = sorted_count;

        if (axis.length == 1)
            continue;
        for (; place > 0 && sorted[place - 1].to > axis.to; place--)
            sorted[place] = sorted[place - 1];
        sorted[place] = axis;
        sorted_count++;
    }
    for (int i = 0; i < sorted_count; i++) {
        struct axis *last = &axes[MAX(count - 1, 0)];

        if (count && sorted[i].to == last->to * (ptrdiff_t)last->length &&
            sorted[i].from == last->from * (ptrdiff_t)last->length)
            last->length *= sorted[i].length;
        else
            axes[count++] = sorted[i];
    }
    for (int i = count; i < QS_MAX_RANK; i++)
        axes[i] = (struct axis){1, 0, 0};
    return count;
}

/* In strips along `inner`, so that a transposition uses all of each cache line that it reads. */
QS_INLINE void copy_elements(char *to, const char *from, struct axis inner, struct axis outer,
                             size_t size)
{
    size_t strip = inner.from ? TILE : inner.length;

    for (size_t first = 0; first < inner.length; first += strip) {
        ptrdiff_t end = (ptrdiff_t)MIN(first + strip, inner.length);

        for (ptrdiff_t j = 0; j < (ptrdiff_t)outer.length; j++)
            for (ptrdiff_t i = (ptrdiff_t)first; i < end; i++)
                memcpy(to + j * outer.to + i * inner.to, from + j * outer.from + i * inner.from,
                       size);
    }
}

static void copy_plane(char *to, const char *from, struct axis inner, struct axis outer,
                       size_t size)
{
    if (inner.to == (ptrdiff_t)size && inner.from == (ptrdiff_t)size)
        for (ptrdiff_t j = 0; j < (ptrdiff_t)outer.length; j++)
            memcpy(to + j * outer.to, from + j * outer.from, inner.length * size);
    else if (size == 4) /* constant sizes turn each memcpy into one move */
        copy_elements(to, from, inner, outer, 4);
    else if (size == 8)
        copy_elements(to, from, inner, outer, 8);
    else if (size == 2)
        copy_elements(to, from, inner, outer, 2);
    else
        copy_elements(to, from, inner, outer, 1);
}

void qs_strided_copy(void *to, const ptrdiff_t *to_strides, const void *from,
                     const ptrdiff_t *from_strides, const struct qs_shape *shape, size_t size)
{
    struct axis axes[QS_MAX_RANK];
    size_t index[QS_MAX_RANK] = {};
    ptrdiff_t to_offset = 0;
    ptrdiff_t from_offset = 0;
    int axis;

    if (qs_shape_count(shape) == 0)
        return;
    int count = arrange(axes, to_strides, from_strides, shape, size);
    /* The plane is the innermost axis of each view. */
    for (axis = 2; axis < count; axis++) {
        if (axes[axis].from == (ptrdiff_t)size) {
            struct axis second = axes[1];

            axes[1] = axes[axis];
            axes[axis] = second;
        }
    }
    do {
        copy_plane((char *)to + to_offset, (const char *)from + from_offset, axes[0], axes[1],
                   size);
        for (axis = 2; axis < count; axis++) {
            to_offset += axes[axis].to;
            from_offset += axes[axis].from;
            if (++index[axis] < axes[axis].length)
                break;
            to_offset -= axes[axis].to * (ptrdiff_t)axes[axis].length;
            from_offset -= axes[axis].from * (ptrdiff_t)axes[axis].length;
            index[axis] = 0;
        }
    } while (axis < count);
}
